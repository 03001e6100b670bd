"""A stored policy is fed as it was trained, whatever a new policy would get."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from policy_fixtures.cases import CASES, STORED, actions, settings
from toys import same_weights, train

import rollscope as rs

STORED_ACTIONS = json.loads((STORED / "actions.json").read_text())


def expected_actions(case):
    # Products round differently from one processor to another.
    return pytest.approx(STORED_ACTIONS[case], abs=1e-6)


def copy_of(case):
    return shutil.copytree(STORED / case, Path(case))


@pytest.mark.parametrize("case", CASES)
def test_a_policy_of_format_1_acts_as_it_did(case):
    policy = rs.load_policy(copy_of(case), module=CASES[case].model.get("module"))

    assert actions(policy) == expected_actions(case)


@pytest.mark.parametrize("case", CASES)
def test_an_episode_of_format_1_replays(case):
    run = copy_of(case)
    worst_return = min(episode["return"] for episode in rs.load_run(run).episodes)

    assert rs.replay(run, "worst").total_reward == worst_return


@pytest.mark.parametrize("case", CASES)
def test_a_policy_of_format_1_resumes_and_keeps_its_wiring_in_the_new_format(case):
    with rs.Trainer.resume(copy_of(case), ppo={"lr": 0.0}) as trainer:
        saved = trainer.save("saved")
        result = trainer.train()

    assert actions(rs.load_policy(saved)) == expected_actions(case)
    assert result["iteration"] == 3
    assert result["learn/default/kl"] < 1e-6


@pytest.mark.parametrize(
    ("case", "workers"), [*((case, 0) for case in CASES), pytest.param("stack", 1, marks=pytest.mark.slow)]
)
def test_a_running_trainer_takes_over_a_policy_of_format_1(case, workers):
    with rs.Trainer(settings(case, "new").replace(ppo={"lr": 0.0}, rollout={"workers": workers})) as trainer:
        trainer.train()
        trainer.load(copy_of(case))
        saved = trainer.save("saved")
        result = trainer.train()

    assert actions(rs.load_policy(saved)) == expected_actions(case)
    # So sampling has taken it over too.
    assert result["learn/default/kl"] < 1e-6


@pytest.mark.parametrize("case", CASES)
def test_a_new_policy_comes_back_from_its_checkpoint_as_it_was(case):
    with rs.Trainer(settings(case, "run")) as trainer:
        trainer.train()
        trainer.train()
        weights = trainer.get_weights()
        in_training = SimpleNamespace(actor=trainer.actor, observation_space=CASES[case].observation_space)
        expected = actions(in_training)

    loaded = rs.load_policy("run")

    assert actions(loaded) == expected
    assert same_weights(loaded.get_weights(), weights)


def test_an_episode_replays_whatever_its_policy_left_out():
    result = train(settings("stack", "run").replace(model={"inputs": {"a": "ignore", "b": "raw"}}))[0]

    assert rs.replay("run", "worst").total_reward == result["train/return/min"]

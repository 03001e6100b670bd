"""A stored policy is fed as it was trained, whatever a new policy would get."""

import json
import shutil
from pathlib import Path

import pytest
from policy_fixtures.cases import CASES, STORED, actions, settings
from toys import same_weights, train

import rollscope as rs

# Products round differently from one processor to another.
EXPECTED = {
    case: pytest.approx(taken, abs=1e-6) for case, taken in json.loads((STORED / "actions.json").read_text()).items()
}


def copy_of(case):
    return shutil.copytree(STORED / case, Path(case))


@pytest.mark.parametrize("case", CASES)
def test_a_policy_of_format_1_acts_as_it_did_and_its_episodes_replay(case):
    run = copy_of(case)
    worst = min(episode["return"] for episode in rs.load_run(run).episodes)

    assert actions(rs.load_policy(run, module=CASES[case][2].get("module"))) == EXPECTED[case]
    assert rs.replay(run, "worst").total_reward == worst


@pytest.mark.parametrize("case", CASES)
def test_a_policy_of_format_1_resumes_and_keeps_its_wiring_in_the_new_format(case):
    run = copy_of(case)

    with rs.Trainer.resume(run, ppo={"lr": 0.0}) as trainer:
        saved = trainer.save("saved")
        result = trainer.train()

    assert actions(rs.load_policy(saved)) == EXPECTED[case]
    assert result["iteration"] == 3 and result["learn/default/kl"] < 1e-8


@pytest.mark.parametrize(("case", "workers"), [*((case, 0) for case in CASES), ("stack", 1)])
def test_a_running_trainer_takes_over_a_policy_of_format_1(case, workers):
    config = settings(case, "new").replace(ppo={"lr": 0.0}, rollout={"workers": workers})
    with rs.Trainer(config) as trainer:
        trainer.train()
        trainer.load(copy_of(case))
        saved = trainer.save("saved")
        result = trainer.train()

    assert actions(rs.load_policy(saved)) == EXPECTED[case]
    # So sampling has taken it over too.
    assert result["learn/default/kl"] < 1e-8


@pytest.mark.parametrize("case", CASES)
def test_a_new_policy_comes_back_from_its_checkpoint_as_it_was(case):
    with rs.Trainer(settings(case, "run")) as trainer:
        trainer.train()
        trainer.train()
        weights = trainer.get_weights()
        in_training = type("Live", (), {"actor": trainer.actor, "observation_space": CASES[case][0]})
        expected = actions(in_training)

    loaded = rs.load_policy("run")
    assert actions(loaded) == expected and same_weights(loaded.get_weights(), weights)


def test_an_episode_replays_whatever_its_policy_left_out():
    result = train(settings("stack", "run").replace(model={"inputs": {"a": "ignore", "b": "raw"}}))[0]

    assert rs.replay("run", "worst").total_reward == result["train/return/min"]

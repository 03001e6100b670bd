"""Healthy runs raise no alarm, and unusual ones are examined or listed as not tested."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from diagnosis.planted import Aim, Endless, Pole, Signs, Slots, diagnosed, kinds, reasons, trained
from games import Highest, tic_tac_toe
from gymnasium import spaces
from toys import OneLegal
from unity.support import build

import rollscope as rs
from rollscope.config.toml_file import read_settings

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


class Counted(Endless):
    steps_taken = 0

    def step(self, action):
        Counted.steps_taken += 1
        return super().step(action)


class PaidLate(Endless):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + 1 if self.steps % 300 == 0 else 0.0, *rest


class OnlyOne(Signs):
    open_copies = 0

    def __init__(self):
        assert OnlyOne.open_copies == 0
        OnlyOne.open_copies += 1
        super().__init__()

    def close(self):
        OnlyOne.open_copies -= 1


class Brittle(Signs):
    is_broken = False

    def step(self, action):
        if Brittle.is_broken:
            raise RuntimeError("the licence has run out at https://bob:hunter2@sim.example")
        return super().step(action)


class Lamp(gymnasium.ObservationWrapper):
    """Shows the sign as a picture, which is bright on one side."""

    def __init__(self):
        super().__init__(Signs())
        self.observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)

    def observation(self, obs):
        picture = np.zeros((8, 8, 1), np.uint8)
        picture[:, 4 * int(obs["signal"][0] > 0) :][:, :4] = 255
        return picture


class Unpay(rs.Callback):
    def on_env_created(self, env):
        env.pay = 0.0


def vector_of_signs():
    return gymnasium.vector.SyncVectorEnv([Signs] * 8)


def files(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in Path(folder).rglob("*")}


def solved(**settings):
    with rs.Trainer(rs.Config(run_dir="run", progress=False, **settings)) as trainer:
        return trainer.fit()["train/return/recent"]


def test_solved_cartpole_raises_no_alarm():
    assert solved(env="CartPole-v1", stop={"env_steps": 60_000}) > 475

    diagnosis = diagnosed(budget=30_000)

    assert diagnosis.findings == []
    assert [use.name for use in diagnosis.inputs] == ["obs[0]", "obs[1]", "obs[2]", "obs[3]"]


def test_solved_pendulum_raises_no_alarm():
    settings = read_settings(ROOT / "examples" / "pendulum.toml") | {"stop": {"env_steps": 80_000}}
    assert solved(**settings) > -200

    assert diagnosed(budget=20_000).findings == []


OFF_POLICY = {"warmup_steps": 200, "minibatch": 32, "gamma": 0.5}
HEALTHY = {
    "a bandit with a steady observation": {"env": Slots},
    "an env that ignores seeds": {"env": Pole, "env_config": {"seeded": False}, "iterations": 30},
    "a picture": {"env": Lamp, "ppo": {"epochs": 4, "gamma": 0.0}, "iterations": 8},
    "a task of memory": {
        "env": f"{ROOT}/examples/recall.py:Recall",
        "model": {"recurrent": True, "memory": 16, "previous": ["action"]},
        "ppo": {"lr": 1e-2, "epochs": 4},
        "iterations": 14,
    },
    "a vector env": {"env": vector_of_signs, "rollout": {"envs": 1}},
    "an env of which only one can exist": {"env": OnlyOne, "rollout": {"envs": 1}},
    "dqn": {
        "env": Signs,
        "algorithm": "dqn",
        "model": {"hidden": [32]},
        "dqn": OFF_POLICY | {"lr": 3e-3, "epsilon": [[0, 1], [1000, 0.05]]},
        "iterations": 30,
    },
    "sac": {"env": Aim, "algorithm": "sac", "model": {"hidden": [32]}, "sac": OFF_POLICY, "iterations": 20},
}


@pytest.mark.parametrize("settings", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_run_is_found_better_than_random_and_raises_no_alarm(settings):
    diagnosis = diagnosed(trained(**settings), budget=6000)

    assert diagnosis.findings == []
    assert any("is better than random" in note for note in diagnosis.notes)
    assert not reasons(diagnosis).keys() & {"no_reward", "actions_ignored", "observation_blind", "greedy_worse"}


@pytest.mark.parametrize(
    ("settings", "budget"),
    [
        ({"env": Highest, "iterations": 4}, 300),
        ({"env": tic_tac_toe, "self_play": {"every": 3}, "iterations": 15}, 6000),
    ],
    ids=["seen to sum to zero", "self-play with turns and masks"],
)
def test_a_game_is_scored_for_one_side(settings, budget):
    diagnosis = diagnosed(trained(**settings), budget=budget)

    assert set(kinds(diagnosis)) <= {"unused_input"}
    assert any("one side against random rivals" in note for note in diagnosis.notes)
    assert any("is better than random" in note for note in diagnosis.notes)
    assert "against each other" in reasons(diagnosis)["still_improving"]


def test_a_unity_game_is_examined():
    run = trained(rs.Unity(build()), iterations=1, rollout={"envs": 1, "batch_steps": 64})

    diagnosis = diagnosed(run, budget=600)

    assert not {*kinds(diagnosis), *reasons(diagnosis)} & {"no_reward", "actions_ignored", "observation_blind"}


def test_an_env_that_leaves_no_choice_is_not_said_to_ignore_actions():
    diagnosis = diagnosed(trained(OneLegal, iterations=1), budget=2000)

    assert "two actions to choose from" in reasons(diagnosis)["actions_ignored"]


def test_the_budget_holds_in_an_env_that_never_ends_and_every_step_is_counted(monkeypatch):
    run = trained(Counted, iterations=4)

    for budget in (0, 199, 200, 333, 1000):
        monkeypatch.setattr(Counted, "steps_taken", 0)
        diagnosis = rs.diagnose(run, budget=budget)

        assert diagnosis.env_steps == Counted.steps_taken <= budget
        assert diagnosis.findings == []
    assert "first 20 steps" in diagnosis.notes[-1]


def test_a_budget_that_is_too_small_is_told_what_would_do():
    diagnosis = rs.diagnose(trained(Signs, iterations=1), budget=99)

    assert "need a budget of 100 or more" in reasons(diagnosis)["no_reward"]


def test_a_reward_that_comes_after_episodes_are_cut_off_is_not_called_missing():
    diagnosis = diagnosed(trained(PaidLate, iterations=1), budget=4000)

    assert diagnosis.findings == []
    assert "rewards come later" in reasons(diagnosis)["no_better_than_random"]


def test_a_run_that_is_going_and_has_no_checkpoint_has_its_env_examined_and_is_not_written_to():
    config = rs.Config(env=Pole, env_config={"fault": "zeros"}, run_dir="run", progress=False)
    with rs.Trainer(config.replace(rollout={"batch_steps": 512})) as trainer:
        trainer.train()
        shutil.rmtree("run/checkpoints")
        before = files("run")

        diagnosis = diagnosed(budget=4000)

        assert files("run") == before
    assert kinds(diagnosis) == ["observation_blind"]
    assert reasons(diagnosis)["greedy_worse"] == "the run has no checkpoint"


def test_a_diagnosis_repeats_and_writes_nothing_and_another_seed_gives_other_episodes():
    run = trained(Signs, iterations=3, step_log={"every": 1})
    before = files(".")

    first, again, other = diagnosed(run, budget=1000), diagnosed(run, budget=1000), diagnosed(run, budget=1000, seed=1)

    assert first == again != other
    assert files(".") == before


def test_a_named_checkpoint_is_judged_by_the_logs_up_to_it_and_can_stand_alone():
    run = trained(Signs, env_config={"pay": 0.0}, iterations=4, checkpoint={"every": 1, "keep": 4})
    early = shutil.copytree(f"{run}/checkpoints/000001", "alone")

    assert kinds(rs.diagnose(run, budget=0)) == ["no_reward"]
    assert kinds(rs.diagnose(f"{run}/checkpoints/000001", budget=0)) == []
    assert kinds(diagnosed(early, budget=1000))[0] == "no_reward"


def test_an_env_that_may_be_a_robot_is_not_played_unless_the_user_says_so(monkeypatch):
    run = trained(Counted, iterations=1, rollout={"envs": 1}, evaluation={"envs": "training"})
    monkeypatch.setattr(Counted, "steps_taken", 0)

    assert "may be a robot" in reasons(rs.diagnose(run))["actions_ignored"]
    assert Counted.steps_taken == 0
    assert diagnosed(run, budget=500, evaluation={"envs": "separate"}).env_steps > 0


def test_an_env_that_fails_leaves_the_findings_of_the_logs(monkeypatch):
    run = trained(Brittle, iterations=3, ppo={"value_weight": 0})
    monkeypatch.setattr(Brittle, "is_broken", True)

    diagnosis = rs.diagnose(run)

    assert kinds(diagnosis)[0] == "value_not_learnt"
    assert "the licence has run out" in reasons(diagnosis)["no_reward"]
    assert "hunter2" not in str(diagnosis.to_dict())


def test_an_env_that_cannot_be_found_by_name_is_asked_for():
    run = trained(lambda: Signs(), iterations=1)

    assert "rs.diagnose(run, env=...)" in reasons(rs.diagnose(run))["no_reward"]
    assert diagnosed(run, budget=500, env=Signs).env_steps > 0


def test_the_callbacks_of_the_run_set_the_env_up():
    assert kinds(diagnosed(trained(Signs, iterations=1, callbacks=[Unpay]), budget=1000))[0] == "no_reward"


@pytest.mark.parametrize("fixture", ["format-1", "format-2"])
def test_a_run_of_an_earlier_release_is_examined(fixture):
    run = shutil.copytree(ROOT / "tests" / "fixtures" / fixture, "run")

    diagnosis = diagnosed(run, budget=2000)

    assert diagnosis.findings == []
    assert any("is better than random" in note for note in diagnosis.notes)

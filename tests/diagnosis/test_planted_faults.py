"""Each kind of fault is planted in a small env or a setting, and must be ranked first."""

import gymnasium
import numpy as np
import pytest
from diagnosis.planted import Aim, Crew, Lure, Pole, Signs, TwoDoors, diagnosed, kinds, reasons, trained
from gymnasium import spaces

import rollscope as rs

pytestmark = pytest.mark.slow


class Stuck(gymnasium.Env):
    """A corridor with a prize at its end, whose step() forgets to move."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 0.0, False, self.steps == 20, {}


class Echo(Signs):
    """Shows the last action, and pays at random."""

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return {"signal": np.float32([action])}, float(obs["signal"][0]), terminated, truncated, info


class EasyInTraining(Signs):
    def __init__(self, context):
        super().__init__(flipped=context.evaluation)


def pole(fault=None, seeded=True, **settings):
    return {"env": Pole, "env_config": {"fault": fault, "seeded": seeded}, **settings}


SMALL_DQN = {"algorithm": "dqn", "model": {"hidden": [32]}, "iterations": 50}
FAULTS = {
    "every reward is 0": ("no_reward", pole("unpaid", iterations=3)),
    "a bandit that never pays": ("no_reward", {"env": Signs, "env_config": {"pay": 0.0}, "iterations": 3}),
    "a goal that is never reached": ("no_reward", {"env": "MountainCar-v0", "iterations": 1}),
    "the env draws its own action": ("actions_ignored", pole("deaf", iterations=3)),
    "step() does nothing": ("actions_ignored", {"env": Stuck, "iterations": 3}),
    "actions never change the reward": ("actions_ignored", {"env": Echo, "iterations": 3}),
    "the observation is zeros": ("observation_blind", pole("zeros", iterations=3)),
    "it is zeros, with no seeds": ("observation_blind", pole("zeros", seeded=False, iterations=3)),
    "it is that of the reset": ("observation_blind", pole("stale", iterations=3)),
    "it is noise": ("observation_blind", pole("noise")),
    "a huge rate": ("updates_too_large", pole(ppo={"lr": 0.3})),
    "a huge rate with no limit": ("updates_too_large", pole(ppo={"lr": 0.3, "kl_limit": None})),
    "a huge rate of DQN": ("updates_too_large", pole(**SMALL_DQN, dqn={"warmup_steps": 200, "lr": 1.0})),
    "a small reward lures the policy": ("entropy_collapse", {"env": Lure, "iterations": 20}),
    "a tiny first deviation": ("entropy_collapse", {"env": Aim, "model": {"log_std": -5}, "iterations": 4}),
    "the value has no weight": ("value_not_learnt", pole(ppo={"value_weight": 0})),
    "the reward is mostly noise": ("value_not_learnt", pole("noisy_reward")),
    "two states look alike": ("greedy_worse", {"env": TwoDoors, "evaluation": {"every": 4}}),
    "narrow actions are not scaled": (
        "actions_saturated",
        {"env": Aim, "env_config": {"bound": 0.02, "reach": 0.01}, "model": {"scale_actions": False}, "iterations": 2},
    ),
    "evaluation has another task": ("train_eval_gap", {"env": Signs, "evaluation": {"env_config": {"flipped": True}}}),
    "the env knows when it is trained on": ("train_eval_gap", {"env": EasyInTraining}),
    "a rate of nearly 0": ("no_better_than_random", pole(ppo={"lr": 1e-9})),
    "too short a run": ("still_improving", pole(iterations=5, rollout={"batch_steps": 2048}, ppo={"lr": 1e-3})),
    "an input is noise": ("unused_input", {"env": Signs, "env_config": {"decoy": True}}),
    "an input is tiny and not rescaled": (
        "unused_input",
        {"env": Signs, "env_config": {"decoy": True, "scale": 1e-5}, "model": {"normalize_obs": False}},
    ),
    "a needed input is ignored": (
        "unused_input",
        {"env": Signs, "env_config": {"decoy": True}, "model": {"inputs": {"signal": "ignore"}}},
    ),
}


@pytest.mark.parametrize(("kind", "settings"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_ranked_first(kind, settings):
    diagnosis = diagnosed(trained(**settings), budget=5000)

    assert kinds(diagnosis)[:1] == [kind]


def test_ignored_actions_are_nearly_always_found_in_an_env_that_does_not_repeat():
    run = trained(**pole("deaf", seeded=False, iterations=3))

    # Here the test is statistical, and chance can look like an effect.
    first_kinds = [kinds(diagnosed(run, budget=3000))[:1] for _ in range(5)]

    assert first_kinds.count(["actions_ignored"]) >= 4


def test_the_score_lost_to_each_input_is_what_chance_would_lose():
    diagnosis = diagnosed(trained(Signs, env_config={"decoy": True}))

    lost = {use.name: use.score_lost for use in diagnosis.inputs}
    # Nearly all of 10 signs are named, and with another step's signal half are.
    assert lost["obs['signal']"] == pytest.approx(4.7, abs=0.7)
    assert lost["obs['decoy']"] == pytest.approx(0, abs=0.25)
    assert "decoy" in diagnosis.findings[0].summary
    assert "signal" not in diagnosis.findings[0].summary


def test_a_fault_of_one_policy_names_it_and_spares_the_other():
    diagnosis = diagnosed(trained(Crew, env_config={"deaf": True}))

    assert [(finding.kind, finding.policy) for finding in diagnosis.findings] == [("actions_ignored", "mate")]
    assert [use.policy for use in diagnosis.inputs] == ["pilot"]


def test_a_fault_of_the_env_hides_its_symptoms_and_says_so():
    run = trained(**pole("deaf"))

    diagnosis = diagnosed(run, budget=5000)

    assert kinds(rs.diagnose(run, budget=0)) == ["no_better_than_random"]
    assert kinds(diagnosis) == ["actions_ignored"]
    assert "env's fault" in reasons(diagnosis)["no_better_than_random"]


def test_a_gap_that_greedy_play_explains_is_not_reported_twice():
    run = trained(TwoDoors, evaluation={"every": 4})

    assert kinds(rs.diagnose(run, budget=0)) == ["train_eval_gap"]
    assert kinds(diagnosed(run)) == ["greedy_worse"]
    assert kinds(diagnosed(run, evaluation={"sample": True})) == ["train_eval_gap"]


def test_a_policy_that_its_entropy_bonus_keeps_random_is_told_so():
    diagnosis = diagnosed(trained(Signs, ppo={"entropy": 20}))

    assert kinds(diagnosis)[-1:] == ["no_better_than_random"]
    assert "ppo.entropy" in diagnosis.findings[-1].advice

"""The `wrappers` setting."""

import functools
from pathlib import Path

import pytest
from envs.support import two_counters
from gymnasium import wrappers
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper
from toys import Counter, config, lines, told, train

import rollscope as rs
from rollscope.cli import main
from rollscope.envs.adapters.base import Adapter
from rollscope.evaluation.env_check import check

WRAPPER_FILE = """
import gymnasium

class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount=1):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount

def double(reward):
    return 2 * reward
"""
SETTINGS = """
env = "CartPole-v1"
env_config = {max_episode_steps = 3}
wrappers = [
    {class = "wrapped.py:Bonus", amount = 4},
    {class = "gymnasium.wrappers:TransformReward", func = "wrapped.py:double"},
    "wrapped.py:Bonus",
    {class = "gymnasium.wrappers:ReshapeObservation", shape = [2, 2]},
]
run_dir = "run"
rollout = {envs = 1, batch_steps = 6}
stop = {iterations = 1}
"""


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--rollout.workers", "1"], ["--rollout.remote-envs"]], ids=str)
def test_wrappers_apply_innermost_first_in_training_resuming_evaluation_and_replay(flags):
    Path("wrapped.py").write_text(WRAPPER_FILE)
    Path("settings.toml").write_text(SETTINGS)

    assert main(["train", "--config", "settings.toml", *flags]) == 0
    assert main(["resume", "run", "--stop.iterations", "2"]) == 0

    # Each of three steps pays 1. The wrappers add 4, double that, and add 1.
    expected = 3 * ((1 + 4) * 2 + 1)
    assert [line["return"] for line in lines("run/episodes.jsonl")] == [expected] * 4
    assert rs.evaluate("run", episodes=1)["eval/return/mean"] == expected
    assert rs.replay("run", "best").total_reward == expected


def three_cartpole_observations_in_one():
    stacked = functools.partial(wrappers.FrameStackObservation, stack_size=3)
    return config("CartPole-v1", wrappers=[stacked, wrappers.FlattenObservation])


def test_make_env_gives_the_wrapped_env():
    with rs.Trainer(three_cartpole_observations_in_one()) as trainer:
        obs, _ = trainer.make_env().reset()

    assert obs.shape == (12,)


def test_check_sees_the_wrapped_env():
    findings = check(three_cartpole_observations_in_one())

    assert any("(12,)" in finding.text for finding in findings)


class PaysOne(BaseParallelWrapper):
    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return obs, dict.fromkeys(rewards, 1.0), *rest


@pytest.mark.parametrize(
    ("env", "wrapper", "expected"),
    [
        (two_counters, {"class": wrappers.vector.ClipReward, "max_reward": 2}, 1 + 2 * 4),
        (functools.partial(simple_spread_v4.parallel_env, max_cycles=5), PaysOne, 3 * 5),
    ],
)
def test_vector_and_multi_agent_envs_take_wrappers_of_their_own_kind(env, wrapper, expected):
    (result,) = train(config(env, wrappers=[wrapper], evaluation={"every": 1, "episodes": 1}))

    assert result["train/return/mean"] == expected
    assert result["eval/return/mean"] == expected


class OwnAdapter(Counter):
    def __rollscope_adapter__(self):
        return Adapter(self)


@pytest.mark.parametrize(
    ("env", "wrapper", "message"),
    [
        (two_counters, wrappers.FlattenObservation, "Use gymnasium.wrappers.vector:FlattenObservation"),
        (Counter, wrappers.vector.FlattenObservation, "FlattenObservation, which wraps vector envs"),
        (simple_spread_v4.parallel_env, wrappers.FlattenObservation, "FlattenObservation.*has many agents"),
        (simple_spread_v4.parallel_env, BaseWrapper, "BaseWrapper, which wraps a PettingZoo AECEnv"),
        (OwnAdapter, wrappers.FlattenObservation, "OwnAdapter is driven by its own adapter"),
        (Counter, "FlattenObservation", "Write gymnasium.wrappers:FlattenObservation"),
        (Counter, {"class": wrappers.TimeLimit, "max_steps": 3}, "Did you mean 'max_episode_steps'"),
        (Counter, wrappers.TimeLimit, "TimeLimit cannot be called on an env.*max_episode_steps"),
        (Counter, {"stack_size": 3}, "a table with `class`"),
        (Counter, wrappers.FlattenObservation(Counter()), "Give a class or a function"),
        (Counter, lambda env: None, "must return the wrapped env"),
    ],
)
def test_a_wrapper_that_cannot_be_used_is_refused_by_name(env, wrapper, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(env, wrappers=[wrapper]))


def picky(env):
    raise ValueError("no")


def test_a_wrapper_that_fails_is_named():
    with pytest.raises(ValueError, match="no") as raised:
        rs.Trainer(config(Counter, wrappers=[picky]))

    assert "Raised by picky" in told(raised.value)


def test_the_env_is_closed_when_its_wrapper_fails():
    closed = []

    class Closing(Counter):
        def close(self):
            closed.append(self)

    with pytest.raises(ValueError, match="no"):
        rs.Trainer(config(Closing, wrappers=[picky]))

    assert len(closed) == 1

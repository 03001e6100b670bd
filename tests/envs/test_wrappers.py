"""The `wrappers` setting, and wrappers that carry running statistics."""

import functools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers.utils import RunningMeanStd
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper
from toys import Collect, Counter, config, lines, told, train

import rollscope as rs
from rollscope.cli import main
from rollscope.envs.adapters.base import Adapter, Context
from rollscope.envs.factory import EnvFactory
from rollscope.evaluation.env_check import check
from rollscope.rllib.envs.factory import EnvMaker

MINE = """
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


@pytest.mark.parametrize("flags", [[], ["--rollout.workers", "1"], ["--rollout.remote-envs"]], ids=str)
def test_wrappers_apply_innermost_first_in_training_resuming_evaluation_and_replay(flags):
    Path("wrapped.py").write_text(MINE)
    Path("settings.toml").write_text(SETTINGS)

    assert main(["train", "--config", "settings.toml", *flags]) == 0
    assert main(["resume", "run", "--stop.iterations", "2"]) == 0

    expected = 3 * ((1 + 4) * 2 + 1)
    assert [line["return"] for line in lines("run/episodes.jsonl")] == [expected] * 4
    assert rs.evaluate("run", episodes=1)["eval/return/mean"] == expected
    assert rs.replay("run", "best").total_reward == expected


def test_check_and_make_env_see_the_wrapped_env():
    stacked = functools.partial(wrappers.FrameStackObservation, stack_size=3)
    settings = config("CartPole-v1", wrappers=[stacked, wrappers.FlattenObservation])

    with rs.Trainer(settings) as trainer:
        assert trainer.make_env().reset()[0].shape == (12,)
    assert any("(12,)" in finding.text for finding in check(settings))


def two_counters(kind=SyncVectorEnv, wrapper=lambda env: env):
    return kind([lambda: wrapper(Counter())] * 2)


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
    result = train(config(env, wrappers=[wrapper], evaluation={"every": 1, "episodes": 1}))[0]

    assert result["train/return/mean"] == result["eval/return/mean"] == expected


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


def test_a_wrapper_that_fails_is_named_and_its_env_is_closed():
    closed = []

    class Closing(Counter):
        def close(self):
            closed.append(self)

    def picky(env):
        raise ValueError("no")

    with pytest.raises(ValueError, match="no") as raised:
        rs.Trainer(config(Closing, wrappers=[picky]))

    assert "Raised by picky" in told(raised.value) and len(closed) == 1


class Whitened(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self._mean, self._var, self._count = 0.0, 1.0, 0


class ScaledByAgent(BaseParallelWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.statistics = {agent: RunningMeanStd() for agent in env.possible_agents}


@pytest.mark.parametrize(
    ("env", "given", "name"),
    [
        (lambda: wrappers.TimeLimit(wrappers.NormalizeObservation(Counter()), 9), [], "NormalizeObservation"),
        (Counter, ["gymnasium.wrappers:NormalizeReward"], "NormalizeReward"),
        (two_counters, [wrappers.vector.NormalizeObservation], "NormalizeObservation"),
        (two_counters, [wrappers.vector.NormalizeReward], "NormalizeReward"),
        (lambda: two_counters(SyncVectorEnv, wrappers.NormalizeObservation), [], "NormalizeObservation"),
        (lambda: two_counters(AsyncVectorEnv, wrappers.NormalizeReward), [], "NormalizeReward"),
        (Counter, [Whitened], "Whitened"),
        (simple_spread_v4.parallel_env, [ScaledByAgent], "ScaledByAgent"),
    ],
)
def test_running_statistics_are_refused_at_start_up(env, given, name):
    with pytest.raises(rs.ConfigError, match=f"wrapped in {name}, whose running statistics.*Remove"):
        rs.Trainer(config(env, wrappers=given))


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.obs_rms.mean[:], env.obs_rms.var[:] = 1.0, 4.0
    env.update_running_mean = False
    return env


class Standardised(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean, self.std, self.step_count = 1.0, 2.0, 0

    def observation(self, obs):
        return (obs - self.mean) / self.std


@pytest.mark.parametrize(
    "env",
    [
        lambda: wrappers.RecordEpisodeStatistics(frozen(Counter())),
        lambda: two_counters(AsyncVectorEnv, frozen),
        lambda: Standardised(Counter()),
    ],
)
def test_fixed_statistics_are_used_as_they_are(env):
    seen = Collect()
    train(config(env, seen))

    assert np.ravel(seen.episodes[0].history().obs) == pytest.approx([-0.5, 0, 0.5, 1, 1.5, 2])


def test_an_envs_own_parameters_are_not_taken_for_running_statistics():
    class Simulator:
        reset = step = None

    class Stockroom(Counter):
        def __init__(self):
            super().__init__()
            self.simulator = Simulator()
            self.demand_mean, self.demand_std, self.count = 5.0, 1.0, 0

    assert train(config(Stockroom))[0]["train/return/mean"] == 15


def test_an_rllib_programs_env_keeps_its_running_statistics():
    single = EnvFactory(EnvMaker(lambda settings: wrappers.NormalizeObservation(Counter()), {}))
    vector = EnvFactory(EnvMaker(lambda settings: wrappers.vector.NormalizeObservation(two_counters()), {}))

    adapter = single.adapt(single.make(Context()))
    adapter.reset(0)
    copies = vector.make(Context())
    copies.reset()

    assert (round(adapter.env.obs_rms.count), round(copies.obs_rms.count)) == (1, 2)

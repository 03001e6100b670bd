"""Wrappers that normalise by running statistics are refused, and those with fixed statistics are not."""

import gymnasium
import numpy as np
import pytest
from envs.support import two_counters
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers.utils import RunningMeanStd
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper
from toys import Collect, Counter, config, train

import rollscope as rs
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory
from rollscope.rllib.envs.factory import EnvMaker


class Whitened(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self._mean = 0.0
        self._var = 1.0
        self._count = 0


class ScaledByAgent(BaseParallelWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.statistics = {agent: RunningMeanStd() for agent in env.possible_agents}


@pytest.mark.parametrize(
    ("env", "wrapper_entries", "name"),
    [
        (lambda: wrappers.TimeLimit(wrappers.NormalizeObservation(Counter()), 9), [], "NormalizeObservation"),
        (Counter, ["gymnasium.wrappers:NormalizeReward"], "NormalizeReward"),
        (two_counters, [wrappers.vector.NormalizeObservation], "NormalizeObservation"),
        (two_counters, [wrappers.vector.NormalizeReward], "NormalizeReward"),
        (lambda: two_counters(SyncVectorEnv, wrappers.NormalizeObservation), [], "NormalizeObservation"),
        pytest.param(
            lambda: two_counters(AsyncVectorEnv, wrappers.NormalizeReward),
            [],
            "NormalizeReward",
            marks=pytest.mark.slow,
        ),
        (Counter, [Whitened], "Whitened"),
        (simple_spread_v4.parallel_env, [ScaledByAgent], "ScaledByAgent"),
    ],
)
def test_running_statistics_are_refused_at_start_up(env, wrapper_entries, name):
    with pytest.raises(rs.ConfigError, match=f"wrapped in {name}, whose running statistics.*Remove"):
        rs.Trainer(config(env, wrappers=wrapper_entries))


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.obs_rms.mean[:] = 1.0
    env.obs_rms.var[:] = 4.0
    env.update_running_mean = False
    return env


class Standardised(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean = 1.0
        self.std = 2.0
        self.step_count = 0

    def observation(self, obs):
        return (obs - self.mean) / self.std


@pytest.mark.parametrize(
    "env",
    [
        lambda: wrappers.RecordEpisodeStatistics(frozen(Counter())),
        pytest.param(lambda: two_counters(AsyncVectorEnv, frozen), marks=pytest.mark.slow),
        lambda: Standardised(Counter()),
    ],
)
def test_fixed_statistics_are_used_as_they_are(env):
    seen = Collect()
    train(config(env, seen))

    assert np.ravel(seen.episodes[0].history().obs) == pytest.approx([-0.5, 0, 0.5, 1, 1.5, 2])


def test_an_envs_own_parameters_are_not_taken_for_running_statistics():
    class Simulator:
        reset = None
        step = None

    class Stockroom(Counter):
        def __init__(self):
            super().__init__()
            self.simulator = Simulator()
            self.demand_mean = 5.0
            self.demand_std = 1.0
            self.count = 0

    (result,) = train(config(Stockroom))

    assert result["train/return/mean"] == 15


def factory_as_in_rllib(make):
    return EnvFactory(EnvMaker(lambda settings: make(), {}))


def test_an_rllib_programs_env_keeps_its_running_statistics():
    factory = factory_as_in_rllib(lambda: wrappers.NormalizeObservation(Counter()))
    adapter = factory.adapt(factory.make(Context()))

    adapter.reset(0)

    assert round(adapter.env.obs_rms.count) == 1


def test_an_rllib_programs_vector_env_keeps_its_running_statistics():
    factory = factory_as_in_rllib(lambda: wrappers.vector.NormalizeObservation(two_counters()))
    vector_env = factory.make(Context())

    vector_env.reset()

    assert round(vector_env.obs_rms.count) == 2

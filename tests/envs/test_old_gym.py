"""Envs that are written for the old gym."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from toys import BOX, TWO, Collect, config, frames, python, train, vector


def old_space(name, **attributes):
    """A space as the old gym has it: the same name and attributes, and no relation to Gymnasium's class."""
    return type(name, (), attributes)()


class OldEnv:
    """First observes a random number, pays 1 a step, and reaches its time limit after three steps."""

    metadata = {"render.modes": ["human", "rgb_array"]}
    observation_space = old_space(
        "Dict", spaces={"x": old_space("Box", low=BOX.low, high=BOX.high, shape=(1,), dtype=np.float32)}
    )
    action_space = old_space("Discrete", n=2)

    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        self.t = 0
        return {"x": vector(self.rng.normal())}

    def step(self, action):
        self.t += 1
        done = self.t == 3
        return {"x": vector(self.t)}, 1.0, done, {"TimeLimit.truncated": done}

    def render(self, mode="human"):
        assert mode == "rgb_array"
        return np.full((16, 16, 3), 40 * self.t, np.uint8)


class OldAgents(OldEnv):
    """Nothing but its first observation shows that it has many agents."""

    def reset(self):
        return dict.fromkeys("ab", super().reset())

    def step(self, actions):
        return self.by_agent(*super().step(actions))

    def by_agent(self, obs, reward, done, info):
        return dict.fromkeys("ab", obs), dict.fromkeys("ab", reward), {"__all__": done}, dict.fromkeys("ab", info)


class TakesAnyKeyword(OldEnv):
    def reset(self, **ignored):
        return super().reset()


class PassesKeywordsOn:
    """A wrapper that hands the seed to an env whose `reset` takes none."""

    def __init__(self):
        self.inner = OldEnv()
        self.observation_space = self.inner.observation_space
        self.action_space = self.inner.action_space
        self.seed = self.inner.seed
        self.step = self.inner.step

    def reset(self, **arguments):
        return self.inner.reset(**arguments)


@pytest.mark.parametrize(("env", "agents"), [(OldEnv, 1), (OldAgents, 2)])
def test_an_old_env_trains_and_its_time_limit_is_a_truncation(env, agents):
    seen = Collect()

    (result,) = train(config(env, seen, steps=6))

    assert result["train/return/mean"] == 3 * agents
    assert len(seen.episodes[0].agents) == agents
    assert seen.episodes[0].truncated


@pytest.mark.parametrize("env", [OldEnv, OldAgents, TakesAnyKeyword, PassesKeywordsOn])
def test_an_old_env_gets_the_episodes_seed(env):
    seen = Collect()

    train(config(env, seen))

    episode = seen.episodes[0]
    first_obs = episode.history(episode.agents[0]).obs[0]
    assert first_obs["x"] == vector(np.random.default_rng(episode.seed).normal())


@pytest.mark.parametrize("env", [OldEnv, OldAgents])
def test_an_old_env_is_rendered_by_mode(env):
    (result,) = train(config(env, steps=6, video={"every": 1}))

    assert len(frames(result.media[0].path)) == 4


def test_an_old_envs_pair_of_observations_is_not_taken_for_obs_and_info():
    class Pair(OldEnv):
        observation_space = gymnasium.spaces.Tuple([BOX, gymnasium.spaces.Dict(x=TWO)])

        def reset(self):
            return vector(5), {"x": 1}

        def step(self, action):
            return self.reset(), 0.0, True, {}

    seen = Collect()

    train(config(Pair, seen, steps=1))

    assert seen.batches[0].obs[1]["x"].tolist() == [1]


# Under NumPy 2, the real gym's generator cannot be copied, and its envs use names that NumPy has dropped.
GYM_SEEDING_MODULE = """
import numpy as np

class RandomNumberGenerator(np.random.Generator):
    def __reduce__(self):
        raise ValueError("not a known BitGenerator")
"""
PROGRAM_FOR_NUMPY_1 = """
import copy, gymnasium, numpy as np, rollscope as rs
from gym.utils.seeding import RandomNumberGenerator

def make():
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformReward(env, lambda reward: np.float_(np.bool8(reward)))

rs.Trainer(rs.Config(env=make, rollout={"batch_steps": 32}, progress=False)).train()
generator = RandomNumberGenerator(np.random.PCG64(1))
copied = copy.deepcopy(generator)
print(type(copied).__name__, copied.random() == generator.random())
"""


@pytest.mark.slow
def test_an_imported_gym_is_mended_for_numpy_2():
    Path("gym/utils").mkdir(parents=True)
    Path("gym/utils/seeding.py").write_text(GYM_SEEDING_MODULE)

    done = python("-c", PROGRAM_FOR_NUMPY_1)

    assert done.stdout == "RandomNumberGenerator True\n", done.stderr

"""Telling which kind of env the user has given."""

import gymnasium
import pytest
from gymnasium.vector import VectorEnv
from toys import BOX, TWO, Counter, config, train, vector

import rollscope as rs


class ByAgent(gymnasium.Env):
    """A dict-style env whose spaces are Dicts keyed by agent. Its one step pays 3 in all."""

    observation_space = gymnasium.spaces.Dict(a=BOX, b=BOX)
    action_space = gymnasium.spaces.Dict(a=TWO, b=TWO)

    def reset(self, *, seed=None, options=None):
        return {"a": vector(0), "b": vector(1)}, {}

    def step(self, actions):
        return {}, {"a": 1, "b": 2}, {"__all__": True}, {}, {}


class Subclassed(ByAgent):
    def step(self, actions):
        return super().step(actions)


def wrapped():
    return gymnasium.Wrapper(ByAgent())


class DrivesManyAsOne(Counter):
    """A single-agent env that drives a dict-style one."""

    def step(self, action):
        _, rewards, terminated, _, _ = ByAgent().step({"a": action, "b": action})
        return vector(0), sum(rewards.values()), terminated["__all__"], False, {}


@pytest.mark.parametrize(("env", "agents"), [(Subclassed, 2), (wrapped, 2), (DrivesManyAsOne, 1)])
def test_dicts_keyed_by_agent_are_told_from_one_agents_dicts(env, agents):
    (result,) = train(config(env, steps=10))

    assert result["train/return/mean"] == 3
    assert result["agent_steps"] == 10 * agents


def foreign_vector(name, base, inner):
    """A vector env as SB3, the old gym and SuperSuit have them: the spaces of one copy, and their own base class."""
    members = {"observation_space": BOX, "action_space": TWO, "num_envs": 1, "reset": list, "step": list}
    env = type(name, (base,), members)()
    env.inner = inner
    return env


def of_stable_baselines():
    base = type("VecEnv", (), {})
    return foreign_vector("VecNormalize", base, foreign_vector("DummyVecEnv", base, [Counter()]))


def of_old_gym():
    base = type("VectorEnv", (), {})
    return foreign_vector("SyncVectorEnv", base, [Counter()])


def of_supersuit():
    return foreign_vector("MarkovVectorEnv", VectorEnv, None)


@pytest.mark.parametrize(
    ("env", "names"),
    [
        (of_stable_baselines, "VecNormalize, DummyVecEnv"),
        (of_old_gym, "SyncVectorEnv"),
        (of_supersuit, "MarkovVectorEnv"),
    ],
)
def test_another_librarys_vector_env_is_refused_with_advice_to_pass_one_env(env, names):
    with pytest.raises(rs.ConfigError, match=rf"\({names}\).*Pass one env"):
        rs.Trainer(config(env))

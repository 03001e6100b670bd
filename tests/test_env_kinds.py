"""Old gym envs and vector envs."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from toys import BOX, TWO, Collect, Counter, Walk, config, frames, train, vector

import rollscope as rs


def old_space(name, **attributes):
    """A space as the old gym has it: the same name and attributes, and no relation to Gymnasium's class."""
    return type(name, (), attributes)()


class OldEnv:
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
        return {"x": vector(self.t)}, 1.0, self.t == 3, {"TimeLimit.truncated": self.t == 3}

    def render(self, mode="human"):
        assert mode == "rgb_array"
        return np.zeros((16, 16, 3), np.uint8)


class OldAgents(OldEnv):
    """Nothing but its first observation shows that it has many agents."""

    def reset(self):
        return dict.fromkeys("ab", super().reset())

    def step(self, actions):
        return self.by_agent(*super().step(actions))

    def by_agent(self, obs, reward, done, info):
        return dict.fromkeys("ab", obs), dict.fromkeys("ab", reward), {"__all__": done}, dict.fromkeys("ab", info)


@pytest.mark.parametrize(("env", "agents"), [(OldEnv, 1), (OldAgents, 2)])
def test_an_old_gym_env_trains_is_seeded_and_renders(env, agents):
    seen = Collect()
    result = train(config(env, seen, steps=6, video={"every": 1}))[0]

    episode = seen.episodes[0]
    assert (result["train/return/mean"], episode.truncated, len(episode.agents)) == (3 * agents, True, agents)
    assert episode.history(episode.agents[0]).obs[0]["x"] == vector(np.random.default_rng(episode.seed).normal())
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


def vectorised(kind, mode, lengths, env=Counter):
    return lambda: kind([lambda length=length: env(length) for length in lengths], autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_no_autoreset_mode_gives_a_false_transition(kind, mode):
    seen = Collect()
    result = train(config(vectorised(kind, mode, [3, 3]), seen, steps=12))[0]

    (batch,) = seen.batches
    assert (len(batch), result["episodes"], result["train/length/min"], result["train/return/max"]) == (12, 4, 3, 6)
    assert (batch.next_obs == batch.obs + 1).all()
    assert all([info["t"] for info in episode.history().infos] == [0, 1, 2, 3] for episode in seen.episodes)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("steps", [1, 7])
def test_copies_with_episodes_of_different_lengths_stay_whole(mode, whole, steps):
    seen = Collect()
    env = vectorised(SyncVectorEnv, mode, [1, 2, 5])
    results = train(config(env, seen, steps=steps, rollout={"whole_episodes": whole}), 12)

    assert {episode.env_index for episode in seen.episodes} == {0, 1, 2}
    for episode in seen.episodes:
        assert np.asarray(episode.history().obs).ravel().tolist() == list(range([2, 3, 6][episode.env_index]))
    assert sum(map(len, seen.batches)) == results[-1]["env_steps"]
    assert len({episode.id for episode in seen.episodes}) == len(seen.episodes)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_is_evaluated_on_the_same_seeds_as_a_single_one(mode):
    settings = {"evaluation": {"every": 1, "episodes": 4, "baselines": {"left": lambda obs: 0}}}
    many = train(config(vectorised(SyncVectorEnv, mode, [6, 2], Walk), **settings))[0]
    one = train(config(Walk, run_dir="one", **settings))[0]

    assert many["eval/vs/left/paired"] and many["eval/vs/left/return/mean"] == one["eval/vs/left/return/mean"]


def test_a_native_vector_env_learns():
    settings = rs.Config(env=lambda: gymnasium.make_vec("CartPole-v1", 16), stop={"iterations": 8}, progress=False)
    with rs.Trainer(settings) as trainer:
        assert trainer.fit()["train/return/recent"] > 80


def test_an_old_env_that_takes_any_keyword_or_hides_behind_a_wrapper_is_seeded():
    class Lenient(OldEnv):
        def reset(self, **ignored):
            return super().reset()

    class Wrapper:
        def __init__(self):
            self.inner = inner = OldEnv()
            self.observation_space, self.action_space = inner.observation_space, inner.action_space
            self.seed, self.step = inner.seed, inner.step

        def reset(self, **arguments):
            return self.inner.reset(**arguments)

    for env in (Lenient, Wrapper):
        seen = Collect()
        train(config(env, seen, run_dir=env.__name__))

        assert seen.episodes[0].history().obs[0]["x"] == vector(np.random.default_rng(seen.episodes[0].seed).normal())


class ByAgent(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Dict(a=BOX, b=BOX), gymnasium.spaces.Dict(a=TWO, b=TWO)

    def reset(self, *, seed=None, options=None):
        return {"a": vector(0), "b": vector(1)}, {}

    def step(self, actions):
        return {}, {"a": 1, "b": 2}, {"__all__": True}, {}, {}


class Subclassed(ByAgent):
    def step(self, actions):
        return super().step(actions)


class AsOne(Counter):
    """A single-agent env that drives a dict-style one."""

    def step(self, action):
        _, rewards, terminated, _, _ = ByAgent().step({"a": action, "b": action})
        return vector(0), sum(rewards.values()), terminated["__all__"], False, {}


@pytest.mark.parametrize(("env", "agents"), [(Subclassed, 2), (lambda: gymnasium.Wrapper(ByAgent()), 2), (AsOne, 1)])
def test_dicts_keyed_by_agent_are_told_from_one_agents_dicts(env, agents):
    result = train(config(env))[0]

    assert (result["train/return/mean"], result["agent_steps"]) == (3, 10 * agents)


def test_an_imported_gym_is_mended_for_numpy_2():
    """This `gym` has the two faults that the real one shows under NumPy 2."""
    Path("gym/utils").mkdir(parents=True)
    Path("gym/utils/seeding.py").write_text(
        "import numpy as np\n"
        "class RandomNumberGenerator(np.random.Generator):\n"
        "    def __reduce__(self): raise ValueError('not a known BitGenerator')\n"
    )
    program = """
import copy, gymnasium, numpy as np, rollscope as rs
from gym.utils.seeding import RandomNumberGenerator

def make():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda pay: np.float_(np.bool8(pay)))

rs.Trainer(rs.Config(env=make, rollout={"batch_steps": 32}, progress=False)).train()
generator = RandomNumberGenerator(np.random.PCG64(1))
twin = copy.deepcopy(generator)
print(type(twin).__name__, twin.random() == generator.random())
"""

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)

    assert done.stdout == "RandomNumberGenerator True\n", done.stderr

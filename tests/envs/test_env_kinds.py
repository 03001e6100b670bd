"""Old gym envs, vector envs and turn-based envs."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from pettingzoo import AECEnv
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils import BaseParallelWrapper, turn_based_aec_to_parallel
from toys import BOX, TWO, Collect, Counter, Walk, config, frames, same_weights, train, vector, weights_after

import rollscope as rs
from rollscope.envs.adapters.base import Adapter, AdapterWrapper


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
        return np.full((16, 16, 3), 40 * self.t, np.uint8)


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


class HidesItsCopies(VectorWrapper):
    """Drops `reset_mask`, as a native vector env does, so that no copy can be reset alone."""

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((SyncVectorEnv, mode) for mode in AutoresetMode),
        (AsyncVectorEnv, AutoresetMode.NEXT_STEP),
        (lambda *args, **kwargs: HidesItsCopies(SyncVectorEnv(*args, **kwargs)), AutoresetMode.NEXT_STEP),
        (lambda *args, **kwargs: HidesItsCopies(SyncVectorEnv(*args, **kwargs)), AutoresetMode.SAME_STEP),
    ],
)
def test_a_step_limit_on_a_vector_env_keeps_batches_to_size_and_episodes_whole(kind, mode, whole):
    seen = Collect()
    rollout = {"max_episode_steps": 7, "whole_episodes": whole}
    results = train(config(vectorised(kind, mode, [2, 3, 9, 10**9]), seen, steps=30, rollout=rollout), 6)

    most = 30 + (4 * 7 if whole else 4)
    assert all(30 - 4 < len(batch) < most for batch in seen.batches)
    assert sum(map(len, seen.batches)) == results[-1]["env_steps"]
    assert {episode.env_index for episode in seen.episodes} == {0, 1, 2, 3}
    for episode in seen.episodes:
        assert np.ravel(episode.history().obs).tolist() == list(range([3, 4, 8, 8][episode.env_index]))
        assert episode.truncated == (episode.env_index > 1)


def test_a_step_limit_on_a_native_vector_env_keeps_batches_to_size():
    seen = Collect()
    rollout = {"max_episode_steps": 15}
    train(config(lambda: gymnasium.make_vec("CartPole-v1", 16), seen, steps=256, rollout=rollout), 5)

    assert all(abs(len(batch) - 256) < 16 for batch in seen.batches)
    assert max(episode.length for episode in seen.episodes) == 15
    assert all(np.abs(episode.history().obs[0]).max() <= 0.05 for episode in seen.episodes)


class Numbered(Counter):
    def step(self, action):
        return *super().step(action)[:4], {7: self.t}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    ("env", "key", "wrappers"), [(Counter, "t", ["gymnasium.wrappers.vector:DictInfoToList"]), (Numbered, 7, [])]
)
def test_vector_infos_may_be_a_list_or_have_keys_that_are_not_text(mode, env, key, wrappers):
    seen = Collect()
    train(config(vectorised(SyncVectorEnv, mode, [3, 3], env), seen, steps=12, wrappers=wrappers))

    assert [episode.history().infos[1:] for episode in seen.episodes] == [[{key: 1}, {key: 2}, {key: 3}]] * 4


def foreign(name, base, inner):
    """A vector env as SB3, the old gym and SuperSuit have them: the spaces of one copy, and their own base class."""
    members = {"observation_space": BOX, "action_space": TWO, "num_envs": 1, "reset": list, "step": list}
    env = type(name, (base,), members)()
    env.inner = inner
    return env


SB3, OLD_GYM = type("VecEnv", (), {}), type("VectorEnv", (), {})


@pytest.mark.parametrize(
    ("env", "names"),
    [
        (lambda: foreign("VecNormalize", SB3, foreign("DummyVecEnv", SB3, [Counter()])), "VecNormalize, DummyVecEnv"),
        (lambda: foreign("SyncVectorEnv", OLD_GYM, [OldEnv()]), "SyncVectorEnv"),
        (lambda: foreign("MarkovVectorEnv", VectorEnv, None), "MarkovVectorEnv"),
    ],
)
def test_another_librarys_vector_env_is_told_to_pass_one_env(env, names):
    with pytest.raises(rs.ConfigError, match=rf"\({names}\).*Pass one env"):
        rs.Trainer(config(env))


class Turns(AECEnv):
    """Two agents make three moves each. Move k pays the mover k and the other agent 10."""

    metadata, possible_agents = {}, ["a", "b"]
    observation_space = action_space = staticmethod(lambda agent: gymnasium.spaces.Discrete(7))

    def __init__(self, zeroes=True, accumulates=True, rewards="kept"):
        self.zeroes, self.accumulates, self.fate_of_rewards = zeroes, accumulates, rewards

    def observe(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["a", "b"], "a", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {"a": {}, "b": {}}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.moves += 1
        self.rewards = {agent: self.moves if agent == mover else 10 for agent in "ab"}
        if self.zeroes:
            self._cumulative_rewards[mover] = 0
        if self.accumulates:
            self._accumulate_rewards()
        if self.fate_of_rewards == "cleared":
            self._clear_rewards()
        if self.fate_of_rewards == "as_last":
            self.rewards = dict(self._cumulative_rewards)
        self.terminations = dict.fromkeys("ab", self.moves == 6)
        self.agent_selection = "ab"[self.moves % 2]


@pytest.mark.parametrize(
    "habit", [{}, {"rewards": "cleared"}, {"rewards": "as_last"}, {"zeroes": False}, {"accumulates": False}], ids=str
)
def test_an_aec_env_pays_the_same_through_last_as_through_rewards(habit):
    seen = Collect()
    train(config(Turns, seen, steps=12, env_config=habit))

    for episode in seen.episodes:
        assert episode.returns == {"a": 1 + 3 + 5 + 30, "b": 2 + 4 + 6 + 30}
        assert list(episode.history("a").rewards) == [11, 13, 15]
    assert len(seen.episodes) == 2


def test_an_aec_episode_that_is_cut_keeps_what_last_had_not_yet_shown():
    result = train(config(Turns, env_config={"rewards": "cleared"}, rollout={"max_episode_steps": 3}))[0]

    assert result["train/return/mean"] == 1 + 2 + 3 + 30


def test_turn_based_aec_to_parallel_plays_as_the_game_inside_it():
    def make():
        return turn_based_aec_to_parallel(tictactoe.env())

    converted = weights_after(config(make, steps=30))

    assert same_weights(converted, weights_after(config(tictactoe.env, steps=30, run_dir="plain")))
    with pytest.raises(rs.ConfigError, match="Pass the AEC env itself"):
        rs.Trainer(config(make, wrappers=[BaseParallelWrapper], run_dir="wrapped"))


def test_an_adapter_wrapper_passes_on_that_a_scene_never_ends():
    class Endless(Adapter):
        def never_ends(self):
            return True

    assert AdapterWrapper(AdapterWrapper(Endless(None))).never_ends()
    assert not AdapterWrapper(Adapter(None)).never_ends()

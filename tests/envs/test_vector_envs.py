"""Gymnasium's vector envs, in each autoreset mode."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from toys import Collect, Counter, Walk, config, train

import rollscope as rs


def vectorised(vector_class, mode, lengths, env=Counter):
    """A function that makes a vector env, with one copy for each episode length."""
    makers = [functools.partial(env, length) for length in lengths]
    return lambda: vector_class(makers, autoreset_mode=mode)


def native_cartpoles():
    return gymnasium.make_vec("CartPole-v1", 16)


def observed(episode):
    return np.ravel(episode.history().obs).tolist()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector_class", [SyncVectorEnv, pytest.param(AsyncVectorEnv, marks=pytest.mark.slow)])
def test_no_autoreset_mode_gives_a_false_transition(vector_class, mode):
    seen = Collect()

    (result,) = train(config(vectorised(vector_class, mode, [3, 3]), seen, steps=12))

    (batch,) = seen.batches
    assert len(batch) == 12
    assert (batch.next_obs == batch.obs + 1).all()
    assert result["episodes"] == 4
    assert result["train/length/min"] == 3
    assert result["train/return/max"] == 1 + 2 + 3
    for episode in seen.episodes:
        assert [info["t"] for info in episode.history().infos] == [0, 1, 2, 3]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("whole_episodes", [False, True])
@pytest.mark.parametrize("steps", [1, 7])
def test_copies_with_episodes_of_different_lengths_stay_whole(mode, whole_episodes, steps):
    seen = Collect()
    lengths = [1, 2, 5]
    env = vectorised(SyncVectorEnv, mode, lengths)

    results = train(config(env, seen, steps=steps, rollout={"whole_episodes": whole_episodes}), iterations=12)

    assert {episode.env_index for episode in seen.episodes} == {0, 1, 2}
    for episode in seen.episodes:
        assert observed(episode) == list(range(lengths[episode.env_index] + 1))
    assert sum(len(batch) for batch in seen.batches) == results[-1]["env_steps"]
    assert len({episode.id for episode in seen.episodes}) == len(seen.episodes)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_is_evaluated_on_the_same_seeds_as_a_single_one(mode):
    evaluation = {"every": 1, "episodes": 4, "baselines": {"left": lambda obs: 0}}

    (of_vector,) = train(config(vectorised(SyncVectorEnv, mode, [6, 2], Walk), evaluation=evaluation))
    (of_single,) = train(config(Walk, run_dir="single", evaluation=evaluation))

    assert of_vector["eval/vs/left/paired"]
    assert of_vector["eval/vs/left/return/mean"] == of_single["eval/vs/left/return/mean"]


@pytest.mark.slow
def test_a_native_vector_env_learns():
    settings = rs.Config(env=native_cartpoles, stop={"iterations": 8}, progress=False)

    with rs.Trainer(settings) as trainer:
        assert trainer.fit()["train/return/recent"] > 80


class DropsResetMask(VectorWrapper):
    """Drops `reset_mask`, as a native vector env does, so that no copy can be reset alone."""

    def __init__(self, makers, autoreset_mode):
        super().__init__(SyncVectorEnv(makers, autoreset_mode=autoreset_mode))

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize("whole_episodes", [False, True])
@pytest.mark.parametrize(
    ("vector_class", "mode"),
    [
        (SyncVectorEnv, AutoresetMode.NEXT_STEP),
        (SyncVectorEnv, AutoresetMode.SAME_STEP),
        (SyncVectorEnv, AutoresetMode.DISABLED),
        pytest.param(AsyncVectorEnv, AutoresetMode.NEXT_STEP, marks=pytest.mark.slow),
        (DropsResetMask, AutoresetMode.NEXT_STEP),
        (DropsResetMask, AutoresetMode.SAME_STEP),
    ],
)
def test_a_step_limit_keeps_batches_to_size_and_episodes_whole(vector_class, mode, whole_episodes):
    seen = Collect()
    lengths = [2, 3, 9, 10**9]
    limit = 7
    rollout = {"max_episode_steps": limit, "whole_episodes": whole_episodes}

    results = train(config(vectorised(vector_class, mode, lengths), seen, steps=30, rollout=rollout), iterations=6)

    copies = len(lengths)
    overrun = copies * limit if whole_episodes else copies
    assert all(30 - copies < len(batch) < 30 + overrun for batch in seen.batches)
    assert sum(len(batch) for batch in seen.batches) == results[-1]["env_steps"]
    assert {episode.env_index for episode in seen.episodes} == {0, 1, 2, 3}
    for episode in seen.episodes:
        own_length = lengths[episode.env_index]
        assert observed(episode) == list(range(min(own_length, limit) + 1))
        assert episode.truncated == (own_length > limit)


def test_a_step_limit_on_a_native_vector_env_keeps_batches_to_size():
    seen = Collect()

    train(config(native_cartpoles, seen, steps=256, rollout={"max_episode_steps": 15}), iterations=5)

    assert all(abs(len(batch) - 256) < 16 for batch in seen.batches)
    assert max(episode.length for episode in seen.episodes) == 15
    # CartPole starts within 0.05 of zero, so no episode began midway through another.
    assert all(np.abs(episode.history().obs[0]).max() <= 0.05 for episode in seen.episodes)


class NumberAsInfoKey(Counter):
    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated, truncated, {7: self.t}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    ("env", "key", "wrappers"), [(Counter, "t", ["gymnasium.wrappers.vector:DictInfoToList"]), (NumberAsInfoKey, 7, [])]
)
def test_infos_may_be_a_list_or_have_keys_that_are_not_text(mode, env, key, wrappers):
    seen = Collect()

    train(config(vectorised(SyncVectorEnv, mode, [3, 3], env), seen, steps=12, wrappers=wrappers))

    assert len(seen.episodes) == 4
    for episode in seen.episodes:
        assert episode.history().infos[1:] == [{key: 1}, {key: 2}, {key: 3}]

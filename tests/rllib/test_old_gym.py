"""The old gym's interface and its wrappers."""

import pickle
from pathlib import Path

import gymnasium
import pytest
from rllib.kit import output_of, result_of, small

from rollscope.rllib.envs import old_gym, old_gym_wrappers


def test_old_wrappers_train_and_their_time_limit_truncates():
    class Doubled(old_gym.RewardWrapper):
        def reset(self):
            return self.env.reset()

        def reward(self, reward):
            return 2 * reward

    flags = []
    config = small(lambda _: old_gym.TimeLimit(Doubled(old_gym.make("CartPole-v1")), 3), new=False)

    result = result_of(config.callbacks(on_sample_end=lambda samples, **_: flags.extend(samples["truncateds"])))

    assert result["env_runners"]["episode_reward_mean"] == 6
    assert flags == [False, False, True] * 2


def test_a_classic_env_has_the_old_interface_and_steps_as_gymnasiums_does():
    old = old_gym_wrappers.CartPoleEnv()
    new = gymnasium.make("CartPole-v1")
    old.seed(3)
    first = new.reset(seed=3)[0].tolist()

    stacked = old_gym_wrappers.FlattenObservation(old_gym_wrappers.FrameStack(old, 2))
    assert stacked.reset().tolist() == first * 2
    obs, reward, done, _ = stacked.step(1)
    assert (obs.tolist(), reward, done) == (first + new.step(1)[0].tolist(), 1, False)
    assert stacked.observation_space.contains(obs)


@pytest.mark.parametrize("name", ["CartPole-v1", "LunarLander-v3"])
def test_a_made_env_has_the_old_interface_at_every_depth(name):
    env = old_gym.make(name)
    new = gymnasium.make(name)
    expected = [new.reset(seed=3)[0].tolist(), new.step(1)[0].tolist()]

    for layer in (env, env.env, env.unwrapped, pickle.loads(pickle.dumps(env))):
        layer.seed(3)
        first = layer.reset()
        second, _, done, _ = layer.step(1)
        assert [first.tolist(), second.tolist(), done] == [*expected, False]
    assert env.spec.max_episode_steps == env._max_episode_steps == new.spec.max_episode_steps


def test_a_made_envs_state_can_be_read_and_set_inside_its_time_limit():
    env = old_gym.make("CartPole-v1", max_episode_steps=1)
    env.reset()

    env.env.state = (1.0, 0.0, 0.0, 0.0)

    obs, _, done, info = env.step(0)
    assert (obs[0], env.state[0], done, info) == (1, 1, True, {"TimeLimit.truncated": True})


@pytest.mark.slow
def test_a_program_can_use_the_names_that_numpy_has_dropped():
    Path("old.py").write_text(
        "import json, numpy as np\n"
        "print(json.dumps({'type': np.ones(1, np.float).dtype.name, 'size': np.int(np.product((2, 3))),"
        "'top': np.Inf}))"
    )

    assert output_of("old.py") == {"type": "float64", "size": 6, "top": float("inf")}

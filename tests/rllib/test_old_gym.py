"""The old gym's interface and its Monitor."""

import copy
import json
import pickle
from pathlib import Path

import gymnasium
import pytest
from rllib.kit import Steps, output_of, result_of, small
from toys import frames

import rollscope as rs
from rollscope.rllib import Monitor
from rollscope.rllib.envs import old_gym, old_gym_wrappers


def test_monitor_films_the_chosen_episodes_and_keeps_their_figures():
    env = Monitor(Steps({}), "films", video_callable=lambda episode: episode == 1)
    for _ in range(3):
        env.reset()
        for _ in range(3):
            env.step(0)
    env.close()

    (film,) = Path("films").glob("*.mp4")
    (figures,) = Path("films").glob("*.json")
    assert film.name.endswith("video000001.mp4") and len(frames(film)) == 4 and env.length == 3
    assert json.loads(figures.read_text()) == {"episode_rewards": [6, 6, 6], "episode_lengths": [3, 3, 3]}
    with pytest.raises(rs.ConfigError, match="force=True"):
        Monitor(Steps({}), "films")
    Monitor(Steps({}), "films", force=True)
    assert not film.exists()


def test_monitor_of_a_pygame_env_can_be_copied_after_it_has_drawn():
    env = Monitor(old_gym.make("CartPole-v1"), "films")
    env.reset()

    twin = copy.deepcopy(env)

    assert twin.step(1)[0].tolist() == env.step(1)[0].tolist()
    for each in (env, twin):
        each._close_video_recorder()
    assert [len(frames(film)) for film in Path("films").glob("*.mp4")] == [2, 2]


def test_env_that_cannot_draw_costs_only_the_video():
    class Dark(Steps):
        def render(self):
            return None

    with pytest.warns(rs.RollscopeWarning, match="No video was made"):
        assert Monitor(Dark({}), "films").reset()[1] == {"t": 0}


def test_old_wrappers_train_and_their_time_limit_truncates():
    class Doubled(old_gym.RewardWrapper):
        def reset(self):
            return self.env.reset()

        def reward(self, reward):
            return 2 * reward

    flags = []
    config = small(lambda _: old_gym.TimeLimit(Doubled(old_gym.make("CartPole-v1")), 3), new=False)

    result = result_of(config.callbacks(on_sample_end=lambda samples, **_: flags.extend(samples["truncateds"])))

    assert result["env_runners"]["episode_reward_mean"] == 6 and flags == [False, False, True] * 2


def test_a_classic_env_has_the_old_interface_and_steps_as_gymnasiums_does():
    old, new = old_gym_wrappers.CartPoleEnv(), gymnasium.make("CartPole-v1")
    old.seed(3)
    first = new.reset(seed=3)[0].tolist()

    stacked = old_gym_wrappers.FlattenObservation(old_gym_wrappers.FrameStack(old, 2))
    assert stacked.reset().tolist() == first * 2
    obs, reward, done, _ = stacked.step(1)
    assert (obs.tolist(), reward, done) == (first + new.step(1)[0].tolist(), 1, False)
    assert stacked.observation_space.contains(obs)


def test_record_video_and_the_video_recorder_write_their_files():
    env = old_gym_wrappers.RecordVideo(old_gym_wrappers.CartPoleEnv(), "films", name_prefix="pole")
    recorder = old_gym_wrappers.VideoRecorder(env, "own.mp4")
    env.reset()
    for _ in range(3):
        env.step(0)
        recorder.capture_frame()
    recorder.close()
    env.close()

    assert (len(frames("films/pole-episode-0.mp4")), len(frames("own.mp4"))) == (4, 3)


@pytest.mark.parametrize("name", ["CartPole-v1", "LunarLander-v3"])
def test_a_made_env_has_the_old_interface_at_every_depth(name):
    env, new = old_gym.make(name), gymnasium.make(name)
    expected = [new.reset(seed=3)[0].tolist(), new.step(1)[0].tolist()]

    for layer in (env, env.env, env.unwrapped, pickle.loads(pickle.dumps(env))):
        layer.seed(3)
        first, (second, _, done, _) = layer.reset(), layer.step(1)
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


def test_monitor_films_an_env_that_was_made_with_no_render_mode():
    env = Monitor(gymnasium.make("CartPole-v1"), "films")
    env.reset()
    env.step(0)
    env.close()

    assert [len(frames(film)) for film in Path("films").glob("*.mp4")] == [2]

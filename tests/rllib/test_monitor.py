"""The old gym's `Monitor` and its other ways to record videos."""

import copy
import json
from pathlib import Path

import gymnasium
import pytest
from rllib.kit import Steps
from toys import frames

import rollscope as rs
from rollscope.rllib import Monitor
from rollscope.rllib.envs import old_gym, old_gym_wrappers


@pytest.fixture
def closed_monitor():
    """A monitor that has seen three episodes, and recorded the second."""
    env = Monitor(Steps({}), "videos", video_callable=lambda episode: episode == 1)
    for _ in range(3):
        env.reset()
        for _ in range(3):
            env.step(0)
    env.close()
    return env


def test_monitor_records_the_chosen_episodes(closed_monitor):
    (video,) = Path("videos").glob("*.mp4")

    assert video.name.endswith("video000001.mp4")
    assert len(frames(video)) == 4


def test_monitor_writes_the_stats_of_all_episodes(closed_monitor):
    (stats,) = Path("videos").glob("*.json")

    assert json.loads(stats.read_text()) == {"episode_rewards": [6, 6, 6], "episode_lengths": [3, 3, 3]}


def test_monitor_passes_on_the_envs_attributes(closed_monitor):
    assert closed_monitor.length == 3


def test_folder_of_an_earlier_monitor_is_refused(closed_monitor):
    with pytest.raises(rs.ConfigError, match="force=True"):
        Monitor(Steps({}), "videos")


def test_force_deletes_an_earlier_monitors_files(closed_monitor):
    Monitor(Steps({}), "videos", force=True)

    assert list(Path("videos").iterdir()) == []


def test_monitor_of_a_pygame_env_can_be_copied_after_it_has_drawn():
    env = Monitor(old_gym.make("CartPole-v1"), "videos")
    env.reset()

    duplicate = copy.deepcopy(env)

    assert duplicate.step(1)[0].tolist() == env.step(1)[0].tolist()
    env._close_video_recorder()
    duplicate._close_video_recorder()
    assert [len(frames(video)) for video in Path("videos").glob("*.mp4")] == [2, 2]


def test_env_that_cannot_draw_costs_only_the_video():
    class Dark(Steps):
        def render(self):
            return None

    with pytest.warns(rs.RollscopeWarning, match="No video was made"):
        assert Monitor(Dark({}), "videos").reset()[1] == {"t": 0}


def test_monitor_records_an_env_that_was_made_with_no_render_mode():
    env = Monitor(gymnasium.make("CartPole-v1"), "videos")
    env.reset()
    env.step(0)
    env.close()

    assert [len(frames(video)) for video in Path("videos").glob("*.mp4")] == [2]


def test_record_video_writes_the_first_frame_and_one_for_each_step():
    env = old_gym_wrappers.RecordVideo(old_gym_wrappers.CartPoleEnv(), "videos", name_prefix="pole")
    env.reset()
    for _ in range(3):
        env.step(0)
    env.close()

    assert len(frames("videos/pole-episode-0.mp4")) == 4


def test_video_recorder_writes_the_frames_that_it_captured():
    env = old_gym_wrappers.CartPoleEnv()
    recorder = old_gym_wrappers.VideoRecorder(env, "own.mp4")
    env.reset()
    for _ in range(3):
        env.step(0)
        recorder.capture_frame()
    recorder.close()

    assert len(frames("own.mp4")) == 3

"""The `video` settings: which episodes are recorded, and what their videos show."""

import ctypes.util
from pathlib import Path

import numpy as np
import pytest
from toys import Counter, config, frames, lines, train

import rollscope as rs


def saved_videos():
    return sorted(Path("run/videos").glob("*"))


class LogsRenders(Counter):
    """Notes each call to render() in a file, which works from any process."""

    def render(self):
        use = "evaluation" if self.context.evaluation else "training"
        with open("renders", "a") as file:
            print(f"{use} env {self.context.env_index}", file=file)
        return super().render()


def logged_renders():
    return Path("renders").read_text().splitlines()


def env_that_renders(picture_at_step):
    class Painter(Counter):
        def render(self):
            return picture_at_step(self.t)

    return Painter


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("evaluation", "source", "rendered_env"),
    [
        ({}, "evaluation", "evaluation env 2"),
        ({"every": 1, "episodes": 3}, "evaluation", "evaluation env 2"),
        ({}, "training", "training env 0"),
    ],
    ids=["unscored", "scored", "training"],
)
def test_a_video_every_3_of_9_iterations_gives_3_whole_files_and_nothing_else_is_rendered(
    workers, evaluation, source, rendered_env
):
    video = {"every": 3, "source": source}
    settings = config(LogsRenders, envs=2, steps=18, rollout={"workers": workers}, video=video, evaluation=evaluation)

    results = train(settings, 9)

    assert [len(result.media) for result in results] == [0, 0, 1] * 3
    assert [path.suffix for path in saved_videos()] == [".mp4"] * 3
    for path in saved_videos():
        assert [frame.mean() for frame in frames(path)] == pytest.approx([0, 40, 80, 120, 160, 200], abs=3)
    assert logged_renders() == [rendered_env] * 18
    assert ("eval/return/mean" in results[-1]) == bool(evaluation)


@pytest.mark.slow
def test_a_training_video_spans_iterations_on_the_chosen_worker():
    video = {"every": 2, "source": "training", "workers": [2], "episodes": 2}

    results = train(config(LogsRenders, envs=4, steps=12, rollout={"workers": 2}, video=video), 4)

    assert [len(result.media) for result in results] == [0, 0, 0, 2]
    assert set(logged_renders()) == {"training env 2", "training env 3"}


@pytest.mark.parametrize(
    ("picture", "video", "shape"),
    [
        (lambda t: np.full((75, 101, 3), 128, np.uint8), {}, (76, 102, 3)),
        (lambda t: np.full((3, 40, 60), 0.5), {"scale": 0.5}, (20, 30, 3)),
        (lambda t: np.full((20 * (t + 1), 30 * (t + 1)), 128), {"format": "webm"}, (20, 30, 3)),
    ],
    ids=["odd_size", "channels_first", "growing"],
)
def test_odd_frames_are_fitted_and_a_video_of_one_colour_is_reported(picture, video, shape):
    with pytest.warns(rs.RollscopeWarning, match=r"all one colour, RGB \(128, 128, 128\)"):
        (result,) = train(config(env_that_renders(picture), video={"every": 1, **video}))

    (file,) = result.media
    decoded = frames(file.path)
    assert [frame.shape for frame in decoded] == [shape] * 6
    assert [frame.mean() for frame in decoded] == pytest.approx([128] * 6, abs=4)


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (lambda t: None, "returned None"),
        (lambda t: np.zeros((8, 8)) + 1 / (2 - t), "ZeroDivisionError"),
        (str, "shape"),
    ],
)
def test_a_failing_render_costs_the_video_with_one_warning(picture, message):
    settings = config(env_that_renders(picture), video={"every": 1}, evaluation={"baselines": {"random": "random"}})

    with pytest.warns(rs.RollscopeWarning, match=message) as warned:
        results = train(settings, 3)

    assert len(warned) == 1
    assert len(results) == 3
    assert not saved_videos()


def test_a_failed_write_costs_the_video_with_one_warning():
    # A file stands where the folder should be.
    Path("run").mkdir()
    Path("run/videos").touch()

    with pytest.warns(rs.RollscopeWarning, match="was not saved") as warned:
        train(config(Counter, video={"every": 1}), 3)

    assert len(warned) == 1
    assert len(lines("run/metrics.jsonl")) == 3


def test_paired_episodes_go_side_by_side_and_the_shorter_holds_its_last_frame():
    class EndsEarlyOnAction1(Counter):
        def step(self, action):
            self.length = 2 if action else 5
            return super().step(action)

    with rs.Trainer(config(EndsEarlyOnAction1, evaluation={"baselines": {"quit": lambda obs: 1}})) as trainer:
        trainer.set_weights("default", {"policy_head.bias": [9.0, 0.0]})
        (file,) = trainer.evaluate(episodes=1, video=True).media

    trained_brightness = []
    baseline_brightness = []
    for frame in frames(file.path):
        left, right = np.array_split(frame, 2, axis=1)
        # The captions and the gap between the halves are cut away.
        trained_brightness.append(left[40:, 8:-8].mean())
        baseline_brightness.append(right[40:, 8:-8].mean())
    assert trained_brightness == pytest.approx([0, 40, 80, 120, 160, 200], abs=5)
    assert baseline_brightness == pytest.approx([0, 40, 80, 80, 80, 80], abs=5)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Hopper-v5", "mpe2.simple_spread_v4:parallel_env"])
def test_real_envs_render_with_no_display_and_no_setting(env):
    if env == "Hopper-v5" and not ctypes.util.find_library("EGL"):
        pytest.skip("MuJoCo needs EGL to render")

    (result,) = train(config(env, video={"every": 1, "scale": 0.25}, rollout={"max_episode_steps": 3}))

    (file,) = result.media
    decoded = frames(file.path)
    assert len(decoded) == 4
    assert decoded[0].std() > 5

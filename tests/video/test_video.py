"""Video as a setting, from callbacks, and by replay."""

import ctypes.util
import io
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from toys import Counter, Scripted, Walk, config, frames, lines, tensorboard, train

import rollscope as rs


def videos(pattern="*.mp4"):
    return sorted(Path("run/videos").glob(pattern))


class Tally(Counter):
    def render(self):
        with open("renders", "a") as file:
            print(self.context.evaluation, self.context.env_index, file=file)
        return super().render()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("settings", "source"),
    [({}, "evaluation"), ({"evaluation": {"every": 1, "episodes": 3}}, "evaluation"), ({}, "training")],
    ids=str,
)
def test_a_video_every_3_of_9_iterations_gives_3_whole_files_and_nothing_else_is_rendered(workers, settings, source):
    video = {"every": 3, "source": source}
    results = train(config(Tally, envs=2, steps=18, rollout={"workers": workers}, video=video, **settings), 9)

    assert [len(result.media) for result in results] == [0, 0, 1] * 3 and len(videos()) == 3
    for path in videos():
        assert [frame.mean() for frame in frames(path)] == pytest.approx(range(0, 201, 40), abs=3)
    assert Path("renders").read_text().splitlines() == ["False 0" if source == "training" else "True 2"] * 18
    assert ("eval/return/mean" in results[-1]) == bool(settings)


def test_a_training_video_spans_iterations_on_the_chosen_worker():
    video = {"every": 2, "source": "training", "workers": [2], "episodes": 2}
    results = train(config(Tally, envs=4, steps=12, rollout={"workers": 2}, video=video), 4)

    assert [len(result.media) for result in results] == [0, 0, 0, 2]
    assert set(Path("renders").read_text().splitlines()) == {"False 2", "False 3"}


def rendering(picture):
    return type("Painter", (Counter,), {"render": lambda self: picture(self.t)})


@pytest.mark.parametrize(
    ("picture", "video", "shape"),
    [
        (lambda t: np.full((75, 101, 3), 128, np.uint8), {}, (76, 102, 3)),
        (lambda t: np.full((3, 40, 60), 0.5), {"scale": 0.5}, (20, 30, 3)),
        (lambda t: np.full((20 * (t + 1), 30 * (t + 1)), 128), {"format": "webm"}, (20, 30, 3)),
    ],
)
def test_odd_frames_are_fitted_and_a_video_of_one_colour_is_reported(picture, video, shape):
    with pytest.warns(rs.RollscopeWarning, match=r"all one colour, RGB \(128, 128, 128\)"):
        (file,) = train(config(rendering(picture), video={"every": 1, **video}))[0].media

    assert [(frame.shape, round(frame.mean() / 8)) for frame in frames(file.path)] == [(shape, 16)] * 6


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (lambda t: None, "returned None"),
        (lambda t: np.zeros((8, 8)) + 1 / (2 - t), "ZeroDivisionError"),
        (str, "shape"),
    ],
)
def test_a_failing_render_costs_the_video_with_one_warning(picture, message):
    with pytest.warns(rs.RollscopeWarning, match=message) as warned:
        results = train(config(rendering(picture), video={"every": 1}, evaluation={"baselines": {"r": "random"}}), 3)

    assert len(warned) == 1 and len(results) == 3 and not videos("*")


def test_a_failed_write_costs_the_video_with_one_warning():
    Path("run").mkdir()
    Path("run/videos").touch()

    with pytest.warns(rs.RollscopeWarning, match="was not saved") as warned:
        train(config(Counter, video={"every": 1}), 3)

    assert len(warned) == 1 and len(lines("run/metrics.jsonl")) == 3


def test_paired_episodes_go_side_by_side_and_the_shorter_holds_its_last_frame():
    class Quitter(Counter):
        def step(self, action):
            self.length = 2 if action else 5
            return super().step(action)

    with rs.Trainer(config(Quitter, evaluation={"baselines": {"quit": lambda obs: 1}})) as trainer:
        trainer.set_weights("default", {"policy_head.bias": [9.0, 0.0]})
        (file,) = trainer.evaluate(episodes=1, video=True).media

    halves = [[half[40:, 8:-8].mean() for half in np.array_split(frame, 2, axis=1)] for frame in frames(file.path)]
    np.testing.assert_allclose(halves, [[40 * t, 40 * min(t, 2)] for t in range(6)], atol=5)


@pytest.mark.parametrize("env", ["CartPole-v1", "Hopper-v5", "mpe2.simple_spread_v4:parallel_env"])
def test_real_envs_render_with_no_display_and_no_setting(env):
    if env == "Hopper-v5" and not ctypes.util.find_library("EGL"):
        pytest.skip("MuJoCo needs EGL to render")

    (file,) = train(config(env, video={"every": 1, "scale": 0.25}, rollout={"max_episode_steps": 3}))[0].media

    assert len(frames(file.path)) == 4 and frames(file.path)[0].std() > 5


def test_a_callbacks_video_from_a_worker_reaches_tensorboard_and_a_stuck_or_failing_logger():
    class Film(rs.Callback):
        def on_sample_end(self, batch, metrics):
            metrics.video("../clip", (np.full((16, 16, 3), 60 * t, np.uint8) for t in range(4)))

    got, release = [], threading.Event()

    class Sink(rs.Logger):
        def log(self, result):
            release.wait()
            got.extend((file.env_steps, len(frames(file.path))) for file in result.media)
            raise OSError("offline")

    settings = config(Counter, Film(), steps=1500, rollout={"workers": 1}, loggers=[Sink()])
    with pytest.warns(rs.RollscopeWarning, match="Sink failed in log.*offline"), rs.Trainer(settings) as trainer:
        trainer.train()
        trainer.train()
        release.set()

    assert got == [(1500, 4), (3000, 4)] and len(videos()) == 2
    shown = tensorboard().Images("train/../clip")[1]
    assert (shown.step, Image.open(io.BytesIO(shown.encoded_image_string)).n_frames) == (3000, 4)


@pytest.mark.parametrize(("env", "workers"), [("CartPole-v1", 2), ("Pendulum-v1", 0), (Walk, 0)], ids=str)
def test_the_worst_and_best_episodes_replay_to_their_logged_returns(env, workers):
    rollout = {"workers": workers, "max_episode_steps": 25}
    train(config(env, envs=2, steps=14, rollout=rollout, evaluation={"every": 4, "episodes": 1}), 8)

    episodes = lines("run/episodes.jsonl")
    for name, pick in (("worst", min), ("best", max)):
        played = rs.replay("run", name, video={"scale": 0.2})
        assert played.total_reward == pick(line["return"] for line in episodes)
        assert len(frames(played.video)) == played.length + 1
    assert rs.replay("run", "eval-8-0").total_reward == episodes[-1]["return"]


def test_every_episode_of_a_multi_agent_env_replays_if_all_are_kept():
    class Visible(Scripted):
        def render(self):
            return np.eye(8)

    script = [(["a", "b"], {}, [], []), ([], {"a": 1}, ["b"], []), (["b", "c"], {}, [], []), (["a"], {}, ["c"], [])]
    script += [([], {"c": 2}, [], ["__all__"])]
    train(config(Visible, steps=3, env_config={"script": script}, replay={"keep": "all"}), 6)

    assert [rs.replay("run", line["id"], env=Visible).total_reward for line in lines("run/episodes.jsonl")] == [3] * 4


def test_a_replay_is_refused_if_the_env_does_not_repeat_or_the_episode_was_not_kept():
    class Unseeded(Walk):
        def draw(self):
            return np.random.default_rng().normal()

    train(config(Unseeded, steps=60))
    dropped = next(line["id"] for line in lines("run/episodes.jsonl") if not line["replayable"])

    with pytest.raises(rs.EnvError, match="does not repeat"):
        rs.replay("run", "worst", env=Unseeded)
    with pytest.raises(rs.ConfigError, match="were not kept"):
        rs.replay("run", dropped)
    assert not videos()


def test_the_replay_of_a_discarded_episode_is_moved_aside():
    with rs.Trainer(config(Counter, steps=5)) as trainer:
        trainer.train()
        saved = trainer.save("first")
        trainer.train()
        kept, discarded = (rs.replay("run", f"train-{number}").video for number in (0, 1))
        trainer.load(saved)
        trainer.train()

    assert kept.exists() and not discarded.exists()
    assert len(list(Path("run/discarded/videos").glob("*-replay-train-1.mp4"))) == 1

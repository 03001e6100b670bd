"""Rendering with no display: it works, and it changes neither the episodes nor the process."""

import ctypes.util
import os
import random
import sys

import gymnasium
import numpy as np
import pytest
from toys import Collect, Counter, Walk, config, frames, train, vector

import rollscope as rs
from rollscope.evaluation.env_check import check

needs_egl = pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="MuJoCo needs EGL to render")
DRIVERS = ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER", "MPLBACKEND", "MUJOCO_GL", "PYOPENGL_PLATFORM")
SMALL_MUJOCO = {"max_episode_steps": 2, "width": 32, "height": 32}


@pytest.fixture(autouse=True)
def no_drivers_set(monkeypatch):
    for name in (*DRIVERS, "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


def record_video(env, **settings):
    """Train for one iteration, and return the path of its video."""
    (result,) = train(config(env, video={"every": 1}, **settings))
    (video,) = result.media
    return video.path


def observations_with_and_without_video(env, source="evaluation", **settings):
    """Return all that training observed without video, the same with video, and the video's last frame."""

    def run(every):
        seen = Collect()
        video = {"every": every, "source": source}
        results = train(config(env, seen, run_dir=f"run{every}", video=video, **settings), iterations=3)
        return np.concatenate([batch.obs for batch in seen.batches]), results[-1].media

    without_video, _ = run(every=0)
    with_video, media = run(every=1)
    return without_video, with_video, frames(media[0].path)[-1]


@pytest.mark.slow
def test_video_does_not_blind_a_highway_agent_that_sees_pixels():
    pixels = {"type": "GrayscaleObservation", "observation_shape": (64, 32), "stack_size": 1, "weights": [0.3] * 3}
    env_config = {"config": {"observation": pixels, "vehicles_count": 1, "duration": 2}}

    without_video, with_video, frame = observations_with_and_without_video(
        "highway-fast-v0", steps=2, env_config=env_config
    )

    assert np.array_equal(without_video, with_video)
    assert with_video[-1].mean() > 30
    assert frame.std() > 5


def seeded_pendulum(render_mode):
    env = gymnasium.make("InvertedPendulum-v5", render_mode=render_mode, **SMALL_MUJOCO)
    # The camera is aimed at the first picture, which the wrapper takes after a reset with no seed.
    env.reset(seed=0)
    return env


@pytest.mark.slow
@needs_egl
@pytest.mark.parametrize("source", ["evaluation", "training"])
def test_video_does_not_blind_a_mujoco_agent_that_sees_pixels(source):
    settings = {"env_config": {"render_mode": "rgb_array"}, "wrappers": ["gymnasium.wrappers:AddRenderObservation"]}

    without_video, with_video, frame = observations_with_and_without_video(
        seeded_pendulum, source, envs=2, steps=4, **settings
    )

    assert np.array_equal(without_video, with_video)
    assert with_video[-1].std() > 5
    assert frame.std() > 5


class Sparkling(Walk):
    """Draws its pictures from the generators that its episodes come from."""

    def draw(self):
        return self.np_random.normal() + np.random.normal() + random.random()

    def render(self):
        return np.eye(8) * abs(self.draw())


def test_random_draws_in_render_shift_no_observation():
    without_video, with_video, _ = observations_with_and_without_video(Sparkling, "training", steps=6)

    assert np.array_equal(without_video, with_video)


def test_a_render_mode_that_observations_come_from_is_kept():
    class Depth(Counter):
        def __init__(self, render_mode=None):
            super().__init__()
            self.render_mode = render_mode

        def step(self, action):
            _, reward, terminated, truncated, info = super().step(action)
            obs = vector(self.render_mode == "depth_array")
            return obs, reward, terminated, truncated, info

    settings = {"steps": 5, "env_config": {"render_mode": "depth_array"}}
    without_video, with_video, _ = observations_with_and_without_video(Depth, "training", **settings)

    assert np.array_equal(without_video, with_video)
    assert with_video.max() == 1


class OwnRenderer(gymnasium.Wrapper):
    def render(self):
        import mujoco

        with mujoco.Renderer(self.unwrapped.model, 32, 32) as renderer:
            renderer.update_scene(self.unwrapped.data)
            return renderer.render()


@pytest.mark.slow
@needs_egl
@pytest.mark.parametrize(
    ("env", "wrappers"), [("gymnasium_robotics:PointMaze_UMaze-v3", []), ("InvertedPendulum-v5", [OwnRenderer])]
)
def test_mujoco_is_recorded_wherever_the_env_keeps_it_and_no_variable_stays_set(env, wrappers):
    pictures = frames(record_video(env, env_config=SMALL_MUJOCO, wrappers=wrappers))

    assert len(pictures) == 3
    assert pictures[-1].std() > 5
    assert not os.environ.keys() & DRIVERS


@pytest.mark.slow
@needs_egl
def test_a_mujoco_env_from_make_env_renders_by_itself():
    with rs.Trainer(config("InvertedPendulum-v5", env_config=SMALL_MUJOCO)) as trainer:
        env = trainer.make_env(render=True)
    env.reset()
    picture = env.render()
    env.close()

    assert picture.std() > 5
    assert not os.environ.keys() & DRIVERS


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems always have a display.")
def test_drivers_are_set_only_while_an_env_draws_and_the_users_own_are_kept(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "svg")
    seen = set()

    class Watcher(Walk):
        def step(self, action):
            seen.add(("step", os.environ.get("SDL_VIDEODRIVER"), os.environ["MPLBACKEND"]))
            return super().step(action)

        def render(self):
            seen.add(("render", os.environ.get("SDL_VIDEODRIVER"), os.environ["MPLBACKEND"]))
            return super().render()

    before = dict(os.environ)
    train(config(Watcher, video={"every": 1}))
    rs.replay("run", env=Watcher)
    list(check(config(Watcher)))

    assert dict(os.environ) == before
    assert seen == {("step", None, "svg"), ("render", "offscreen", "svg")}


def listing_frames():
    return gymnasium.make("CartPole-v1", render_mode="rgb_array_list", max_episode_steps=5)


@pytest.mark.slow
@pytest.mark.parametrize("env", [listing_frames, lambda: gymnasium.vector.SyncVectorEnv([listing_frames])])
def test_a_list_of_frames_gives_one_frame_a_step(env):
    pictures = frames(record_video(env))

    assert [picture.shape for picture in pictures] == [(400, 600, 3)] * 6


@pytest.mark.parametrize(
    ("stated", "used"), [(np.float32(12.5), 12.5), (np.int64(4), 4), ("20", 20), (0, 30), (float("nan"), 30)]
)
def test_any_number_serves_as_render_fps(stated, used):
    import av

    env = type("Paced", (Counter,), {"metadata": {"render_fps": stated}})

    with av.open(str(record_video(env))) as video:
        assert video.streams.video[0].average_rate == used

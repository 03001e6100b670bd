"""The old gym's common wrappers, its video recorder, and the classic envs that programs subclass."""

import os
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import classic_control

from rollscope.envs.adapters.base import Adapter
from rollscope.rllib.envs.monitor import Monitor, Recorder
from rollscope.rllib.envs.old_gym import ObservationWrapper, OldInterface


class FlattenObservation(ObservationWrapper):
    """Makes each observation one vector."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.flatten_space(env.observation_space)

    def observation(self, observation: Any) -> Any:
        return gymnasium.spaces.flatten(self.env.observation_space, observation)


class FrameStack(ObservationWrapper):
    """Stacks the latest observations on a new first axis. After a reset, all are the first."""

    def __init__(self, env: Any, num_stack: int, lz4_compress: bool = False) -> None:
        super().__init__(env)
        self.frames: deque[Any] = deque(maxlen=num_stack)
        self.num_stack = num_stack
        space = env.observation_space
        low = np.stack([space.low] * num_stack)
        high = np.stack([space.high] * num_stack)
        self.observation_space = gymnasium.spaces.Box(low, high, dtype=space.dtype)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self.frames.clear()
        return super().reset(*args, **kwargs)

    def observation(self, observation: Any) -> Any:
        copies = 1 if self.frames else self.num_stack
        self.frames.extend([np.array(observation)] * copies)
        return np.stack(self.frames)


class RecordVideo(Monitor):
    """Records the episodes that `episode_trigger` picks."""

    def __init__(
        self,
        env: Any,
        video_folder: str | os.PathLike[str],
        episode_trigger: Callable[[int], bool] | None = None,
        name_prefix: str = "rl-video",
    ) -> None:
        super().__init__(env, video_folder, episode_trigger, resume=True)
        self._name_prefix = name_prefix

    def _file_name(self, episode: int) -> str:
        return f"{self._name_prefix}-episode-{episode}.mp4"


class VideoRecorder:
    """Records one frame of an env at each `capture_frame`, and writes the file at `close`."""

    def __init__(
        self, env: Any, path: Any = None, metadata: Any = None, enabled: bool = True, base_path: Any = None
    ) -> None:
        self.env = env
        self.enabled = enabled
        self._recorder = Recorder()
        self.path = str(path or f"{base_path or 'video'}.mp4")
        if enabled:
            self._recorder.start(Path(self.path), Adapter(env).fps())

    def capture_frame(self) -> None:
        """Add the env's current picture."""
        self._recorder.capture(Adapter(self.env).render)

    def close(self) -> None:
        """Write the video."""
        self._recorder.finish()


class CartPoleEnv(OldInterface, classic_control.CartPoleEnv):
    """Gymnasium's, with the old interface."""


class PendulumEnv(OldInterface, classic_control.PendulumEnv):
    """Gymnasium's, with the old interface."""


class MountainCarEnv(OldInterface, classic_control.MountainCarEnv):
    """Gymnasium's, with the old interface."""


class AcrobotEnv(OldInterface, classic_control.AcrobotEnv):
    """Gymnasium's, with the old interface."""

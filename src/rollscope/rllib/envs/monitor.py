"""The old gym's `Monitor`, which records episodes to MP4 files."""

import copy
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollscope.envs.adapters.base import Adapter
from rollscope.errors import ConfigError
from rollscope.rllib.data.unsupported import warn
from rollscope.rllib.envs.old_gym import Wrapper
from rollscope.storage.files import write_atomically

if TYPE_CHECKING:
    from rollscope.video.codec import VideoWriter

_PREFIX = "openaigym"


def capped_cubic_video_schedule(episode_id: int) -> bool:
    """Pick episodes 0, 1, 8, 27, ... and from 1,000 on every thousandth."""
    if episode_id >= 1000:
        return episode_id % 1000 == 0
    cube_root = round(episode_id ** (1 / 3))
    return cube_root**3 == episode_id


class Recorder:
    """Records one episode at a time. If the env cannot be drawn, it warns once and the run goes on."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._writer: VideoWriter | None = None
        self._frames = 0
        self._failed = False

    def start(self, path: Path, fps: float | None) -> None:
        """Begin a video. It will get a numbered name if `path` is taken by then."""
        from rollscope.video.codec import VideoWriter

        if not self._failed:
            self.path = path
            self._writer = VideoWriter(fps)
            self._frames = 0

    def capture(self, render: Callable[[], Any]) -> None:
        """Add what `render()` returns, if a video is in progress."""
        if self._writer is None:
            return
        try:
            self._writer.add(render())
            self._frames += 1
        except Exception as error:
            self._writer.discard()
            self._writer = None
            self._failed = True
            cause = str(error).rstrip(".") or "the env has no render()"
            warn(f"No video was made: {cause}. The run goes on.")

    def finish(self) -> None:
        """Write the video in progress, if there is one."""
        writer = self._writer
        self._writer = None
        if writer is None or self.path is None or not self._frames:
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        stem = self.path.stem
        number = 1
        while self.path.exists():
            number += 1
            self.path = self.path.with_stem(f"{stem}-{number}")
        write_atomically(self.path, writer.finish())


class Monitor(Wrapper):
    """Records some of an env's episodes. A deep copy records its own video from there on.

    Args:
        env: The env to record.
        directory: The folder for the videos and the episodes' stats.
        video_callable: A function that says of an episode's number whether to record it, or one answer for all.
            By default, `capped_cubic_video_schedule`.
        force: Whether to delete an earlier Monitor's files in the folder.
        resume: Whether to keep such files, and add to them.
        write_upon_reset: Has no effect.
        uid: A part of each file's name. By default, the process id.
        mode: Has no effect.

    Raises:
        ConfigError: If the folder holds an earlier Monitor's files, and neither `force` nor `resume` is set.
    """

    def __init__(
        self,
        env: Any,
        directory: str | os.PathLike[str],
        video_callable: Callable[[int], bool] | bool | None = None,
        force: bool = False,
        resume: bool = False,
        write_upon_reset: bool = False,
        uid: str | None = None,
        mode: str | None = None,
    ) -> None:
        super().__init__(env)
        self.directory = Path(directory).expanduser().resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        earlier = list(self.directory.glob(f"{_PREFIX}.*"))
        if earlier and not (force or resume):
            raise ConfigError(f"{directory} holds an earlier Monitor's files. Pass force=True or resume=True.")
        if force:
            for path in earlier:
                path.unlink(missing_ok=True)
        self.video_callable = capped_cubic_video_schedule if video_callable is None else video_callable
        self.episode_id = 0
        self._name = str(uid or os.getpid())
        self._recorder = Recorder()
        self._is_recording = False
        self._returns: list[float] = []
        self._lengths: list[int] = []
        self._return = 0.0
        self._length = 0

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        answer = self.env.reset(*args, **kwargs)
        self._close_video_recorder()
        if callable(self.video_callable):
            self._is_recording = bool(self.video_callable(self.episode_id))
        else:
            self._is_recording = bool(self.video_callable)
        self.episode_id += 1
        self._return = 0.0
        self._length = 0
        self._start_video()
        return answer

    def _file_name(self, episode: int) -> str:
        return f"{_PREFIX}.video.{self._name}.video{episode:06d}.mp4"

    def _start_video(self) -> None:
        if self._is_recording:
            self._recorder.start(self.directory / self._file_name(self.episode_id - 1), Adapter(self.env).fps())
            self._recorder.capture(Adapter(self.env).render)

    def step(self, action: Any) -> Any:
        answer = self.env.step(action)
        # The old interface has one flag for the end, and Gymnasium's has two.
        _, reward, *flags, _ = answer
        self._return += float(sum(reward.values()) if isinstance(reward, Mapping) else reward)
        self._length += 1
        self._recorder.capture(Adapter(self.env).render)
        if any(flag.get("__all__") if isinstance(flag, Mapping) else flag for flag in flags):
            self._returns.append(self._return)
            self._lengths.append(self._length)
            self._close_video_recorder()
        return answer

    def _close_video_recorder(self) -> None:
        """Write the video in progress. Programs call this by the old gym's name."""
        self._is_recording = False
        self._recorder.finish()

    def get_episode_rewards(self) -> list[float]:
        """Return the return of each finished episode."""
        return self._returns

    def get_episode_lengths(self) -> list[int]:
        """Return the length of each finished episode."""
        return self._lengths

    def get_total_steps(self) -> int:
        """Return the steps of all finished episodes."""
        return sum(self._lengths)

    def close(self) -> None:
        """Write the last video and the episodes' stats, and close the env."""
        self._close_video_recorder()
        stats = {"episode_rewards": self._returns, "episode_lengths": self._lengths}
        if self.directory.is_dir():
            path = self.directory / f"{_PREFIX}.episode_batch.{self._name}.stats.json"
            write_atomically(path, json.dumps(stats).encode())
        super().close()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Monitor":
        duplicate = object.__new__(type(self))
        memo[id(self)] = duplicate
        # A drawing surface cannot be copied, and an env makes a new one when it finds None.
        for attribute in vars(self.unwrapped).values():
            if type(attribute).__module__.startswith(("pygame", "pyglet")):
                memo[id(attribute)] = None
        state = {name: value for name, value in vars(self).items() if name != "_recorder"}
        vars(duplicate).update(copy.deepcopy(state, memo), _recorder=Recorder(), _name=f"{self._name}-copy")
        duplicate._start_video()
        return duplicate

"""Recording whole episodes as they are played."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from rollscope.callbacks.base import Callback
from rollscope.config import VideoConfig
from rollscope.envs.timeouts import CallTimeout
from rollscope.episode import Episode, state_of
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.video.media import Video

_VIDEO_NAME = "video"


@dataclass
class Clip:
    """The video of one episode."""

    video: Video
    returns: list[float] = field(default_factory=list)
    """The episode's return so far, at each frame."""
    outcome: str | None = None
    """How a game ended, such as "won". If it is set, captions show that at the end, and no return."""

    def caption(self, step: int) -> str:
        """Return the text that goes above a frame. After the episode's end, it is that of the last frame."""
        last_step = len(self.returns) - 1
        shown_step = min(step, last_step)
        label = "ended at" if shown_step == last_step else "step"
        if self.outcome is not None:
            return f"{label} {shown_step}   {self.outcome if shown_step == last_step else ''}"
        total_reward = self.returns[shown_step]
        decimals = 1 if abs(total_reward) >= 10 else 2
        return f"{label} {shown_step}   return {total_reward:,.{decimals}f}"


class VideoRecorder(Callback):
    """Records the next episodes of the envs in `wanted`, each from its reset to its last step."""

    keep_history = False

    def __init__(self, config: VideoConfig, timeout: CallTimeout, *, deliver: bool) -> None:
        """Make a recorder that records nothing until `wanted` is set.

        Args:
            config: The `video` settings.
            timeout: The time limit for an env's `render()`.
            deliver: Whether finished videos go to the run folder. Otherwise they wait in `finished`.
        """
        self.wanted: dict[int, int] = {}
        """By env index, how many more episodes are to be recorded."""
        self.finished: list[Clip] = []
        self._config = config
        self._timeout = timeout
        self._deliver = deliver
        self._clips_in_progress: dict[int, Clip] = {}

    def on_episode_created(self, episode: Episode, env: object, metrics: HookMetrics) -> None:
        env_index = episode.env_index
        if env_index in self._clips_in_progress:
            # The env's last episode was given up before its end, so this one is recorded in its place.
            self._clips_in_progress.pop(env_index).video.discard()
        elif self.wanted.get(env_index, 0) > 0:
            self.wanted[env_index] -= 1
        else:
            return
        fps = state_of(episode).adapter.fps()
        video = Video(metrics.collector, _VIDEO_NAME, self._config, fps, episode.id)
        self._clips_in_progress[env_index] = Clip(video)

    def on_episode_start(self, episode: Episode, env: object, metrics: HookMetrics) -> None:
        self.on_episode_step(episode, env, metrics)

    def on_episode_step(self, episode: Episode, env: object, metrics: HookMetrics) -> None:
        clip = self._clips_in_progress.get(episode.env_index)
        if clip is None:
            return
        adapter = state_of(episode).adapter
        timeout = CallTimeout(None) if adapter.enforces_timeout else self._timeout
        clip.video.capture(lambda: timeout.run("render()", episode.env_index, adapter.render))
        clip.returns.append(episode.total_reward)

    def on_episode_end(self, episode: Episode) -> None:
        clip = self._clips_in_progress.pop(episode.env_index, None)
        if clip is None:
            return
        if self._deliver:
            clip.video.close()
        else:
            self.finished.append(clip)

    def close(self) -> None:
        """Discard the videos of episodes that have not ended."""
        while self._clips_in_progress:
            _, clip = self._clips_in_progress.popitem()
            clip.video.discard()


def log_side_by_side(
    clips: Mapping[str, Clip], collector: MetricCollector, config: VideoConfig, episode_id: str
) -> None:
    """Log one video that shows several clips, each under its name. A clip that ends early holds its last frame.

    If any of the clips has failed, nothing is logged.
    """
    from rollscope.video.codec import decode
    from rollscope.video.frames import side_by_side

    files = [clip.video.pop_media() for clip in clips.values()]
    decoders = [decode(file.data) for file in files if file is not None]
    if len(decoders) < len(clips):
        return
    fps = next(iter(clips.values())).video.fps
    frame_count = max(len(clip.returns) for clip in clips.values())
    # The clips were scaled when they were recorded.
    unscaled = config.replace(scale=1.0)
    with Video(collector, _VIDEO_NAME, unscaled, fps, episode_id) as video, contextlib.ExitStack() as cleanup:
        for decoder in decoders:
            cleanup.enter_context(contextlib.closing(decoder))  # type: ignore[type-var]
        frames = [next(decoder) for decoder in decoders]
        for step in range(frame_count):
            captions = [(name, clip.caption(step)) for name, clip in clips.items()]
            video.add(side_by_side(frames, captions))
            frames = [next(decoder, held) for decoder, held in zip(decoders, frames, strict=True)]

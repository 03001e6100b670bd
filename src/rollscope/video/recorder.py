"""Recording whole episodes as they are played."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from rollscope.callbacks.base import Callback
from rollscope.config import VideoConfig
from rollscope.envs.timeouts import CallTimeout
from rollscope.episode import Episode, state_of
from rollscope.metrics.collector import Media, MetricCollector
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.video.media import Video


@dataclass
class Clip:
    """One episode on film, with its return at each frame."""

    video: Video
    returns: list[float] = field(default_factory=list)


class VideoRecorder(Callback):
    """Films the next episodes that are created in some envs, from the reset to the last step."""

    keep_history = False

    def __init__(self, config: VideoConfig, guard: CallTimeout, *, deliver: bool) -> None:
        """With `deliver`, finished videos go to the run folder. Otherwise they wait in `finished`."""
        self._config, self._guard, self._deliver = config, guard, deliver
        # By env index: how many episodes are still to be filmed, and the one in progress.
        self.wanted: dict[int, int] = {}
        self._rolling: dict[int, Clip] = {}
        self.finished: list[Clip] = []

    def on_episode_created(self, episode: Episode, env: object, metrics: HookMetrics) -> None:
        index = episode.env_index
        if broken := self._rolling.pop(index, None):
            broken.video.discard()
        elif self.wanted.get(index, 0) > 0:
            self.wanted[index] -= 1
        else:
            return
        self._rolling[index] = Clip(
            Video(metrics.collector, "video", self._config, state_of(episode).adapter.fps(), episode.id)
        )

    def on_episode_step(self, episode: Episode, env: object, metrics: HookMetrics) -> None:
        if take := self._rolling.get(episode.env_index):
            adapter = state_of(episode).adapter
            guard = CallTimeout(None) if adapter.keeps_time else self._guard
            take.video.capture(lambda: guard.run("render()", episode.env_index, adapter.render))
            take.returns.append(episode.total_reward)

    on_episode_start = on_episode_step

    def on_episode_end(self, episode: Episode) -> None:
        if take := self._rolling.pop(episode.env_index, None):
            take.video.close() if self._deliver else self.finished.append(take)

    def close(self) -> None:
        """Give up the episodes that have not ended."""
        while self._rolling:
            self._rolling.popitem()[1].video.discard()


def compare(takes: Mapping[str, Clip], metrics: MetricCollector, config: VideoConfig, episode_id: str) -> None:
    """Log one video of several takes side by side. A take that ends early holds its last frame."""
    from rollscope.video.codec import decode
    from rollscope.video.frames import side_by_side

    encoded: list[Media | None] = [take.video.encode() for take in takes.values()]
    films = [decode(media.data) for media in encoded if media]
    if len(films) < len(takes):
        return
    fps = next(iter(takes.values())).video.fps
    with Video(metrics, "video", config.replace(scale=1.0), fps, episode_id) as video, contextlib.ExitStack() as stack:
        for film in films:
            stack.enter_context(contextlib.closing(film))  # type: ignore[type-var]
        frames = [next(film) for film in films]
        for step in range(max(len(take.returns) for take in takes.values())):
            captions = [(name, _caption(take.returns, step)) for name, take in takes.items()]
            video.add(side_by_side(frames, captions))
            frames = [next(film, last) for film, last in zip(films, frames, strict=True)]


def _caption(returns: list[float], step: int) -> str:
    last = len(returns) - 1
    value = returns[min(step, last)]
    return (
        f"{'ended at' if step >= last else 'step'} {min(step, last)}   return {value:,.{1 if abs(value) >= 10 else 2}f}"
    )

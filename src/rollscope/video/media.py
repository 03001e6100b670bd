"""The `metrics` object that hooks get: a pool that also takes images and videos."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from rollscope.config import VideoConfig
from rollscope.metrics.collector import Media, MetricCollector
from rollscope.metrics.hook_metrics import HookMetrics


class Video:
    """A video being recorded. A failure costs the video, with one warning, and never the run."""

    def __init__(
        self, metrics: MetricCollector, name: str, config: VideoConfig, fps: float | None, episode_id: str | None = None
    ) -> None:
        self._metrics, self._name, self._config, self._episode_id = metrics, name, config, episode_id
        self.fps = config.fps or fps
        self._writer: Any = None
        self._over = False
        self._media: Media | None = None
        self.failure: str | None = None
        # What is wrong with a finished video that shows nothing.
        self.blank: str | None = None

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.discard()
            reason = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            self.failure = reason.rstrip(".")
            self._metrics.warn(f"No video was made: {self.failure}. The run goes on.", once_as="video")

    def add(self, frame: Any) -> None:
        """Encode one frame now: an array of shape (height, width, 3), with channels first, or grey."""
        self.capture(lambda: frame)

    def capture(self, render: Any) -> None:
        """Encode what `render()` returns. It is not called once the video has failed."""
        if self._over:
            return
        with self._attempt():
            if self._writer is None:
                from rollscope.video.codec import VideoWriter

                self._writer = VideoWriter(self.fps, self._config.format, self._config.scale)
            self._writer.add(render())

    def encode(self) -> Media | None:
        """Hand the finished file over, once. None means that the video failed or is empty."""
        self.finish()
        media, self._media = self._media, None
        return media

    def finish(self) -> None:
        """End the encoder, which frees its memory."""
        if self._over or self._writer is None:
            return
        self._over = True
        if self._writer.only_colour is not None:
            self._report_blank(self._writer.only_colour)
        with self._attempt():
            self._media = Media(self._name, f".{self._config.format}", self._writer.finish(), self._episode_id)

    def _report_blank(self, colour: tuple[int, ...]) -> None:
        self.blank = (
            f"The video {self._name!r} is all one colour, RGB {colour}. Check that render() draws the scene, "
            "and that no SDL_VIDEODRIVER or MUJOCO_GL that you have set stops it."
        )
        self._metrics.warn(self.blank, once_as=f"blank {self._name}")

    def close(self) -> None:
        """Finish the video, and send it to the run folder with this iteration's result."""
        if media := self.encode():
            self._metrics.media.append(media)

    def discard(self) -> None:
        """Give the video up."""
        self._over = True
        if self._writer is not None:
            self._writer.discard()

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close() if kind is None else self.discard()


class Metrics(HookMetrics):
    """Takes values that belong to no episode, histograms, images and videos."""

    def __init__(self, config: VideoConfig) -> None:
        super().__init__()
        self._video_config = config

    def image(self, name: str, picture: Any) -> None:
        """Save a picture as a PNG in the run folder, and show it in TensorBoard."""
        from rollscope.video.frames import png

        try:
            self.collector.media.append(Media(str(name), ".png", png(picture)))
        except ValueError as error:
            self.warn(f"The image {name!r} was not saved: {error}.")

    def video(self, name: str, frames: Iterable[Any], fps: float | None = None) -> None:
        """Save frames as a video in the run folder, and show it in TensorBoard."""
        with self.open_video(name, fps) as video:
            for frame in frames:
                video.add(frame)

    def open_video(self, name: str, fps: float | None = None) -> Video:
        """Start a video that encodes each frame as it is added, so that none is held in memory."""
        config = self._video_config.replace(fps=fps) if fps else self._video_config
        return Video(self.collector, str(name), config, None)

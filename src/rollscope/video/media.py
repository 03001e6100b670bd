"""A video while it is being recorded, for a hook or for an episode."""

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from rollscope.config import VideoConfig
from rollscope.metrics.collector import Media, MetricCollector

if TYPE_CHECKING:
    from rollscope.video.codec import VideoWriter


class Video:
    """A video that is encoded one frame at a time. `metrics.open_video` returns one.

    Call `add` for each frame, and then `close`. A `with` block closes it, or discards it if the block raises.
    If a frame cannot be rendered or encoded, the video is dropped with one warning, and the run goes on.
    """

    def __init__(
        self,
        collector: MetricCollector,
        name: str,
        config: VideoConfig,
        fps: float | None,
        episode_id: str | None = None,
    ) -> None:
        """Start a video with no frames.

        Args:
            collector: Gets the finished file, and any warnings.
            name: The video's name in the run folder and in TensorBoard.
            config: The `video` settings.
            fps: The frame rate, unless the settings give one.
            episode_id: The episode that it shows, if it shows one.
        """
        self.fps = config.fps or fps
        self.failure: str | None = None
        """Why the video was dropped, if it was."""
        self.blank_warning: str | None = None
        """The warning for a finished video that is all one colour."""
        self._collector = collector
        self._name = name
        self._config = config
        self._episode_id = episode_id
        self._writer: VideoWriter | None = None
        self._has_ended = False
        self._media: Media | None = None

    def add(self, frame: Any) -> None:
        """Encode one frame.

        Args:
            frame: An array or tensor of shape (height, width, 3), or with its channels first, or grey.
                Floats may run from 0 to 1, or from 0 to 255.
        """
        self.capture(lambda: frame)

    def capture(self, render: Callable[[], Any]) -> None:
        """Encode the frame that `render()` returns. Once the video has ended or failed, it is not called."""
        if self._has_ended:
            return
        try:
            if self._writer is None:
                # PyAV is slow to import, and most runs make no video.
                from rollscope.video.codec import VideoWriter

                self._writer = VideoWriter(self.fps, self._config.format, self._config.scale)
            self._writer.add(render())
        except Exception as error:
            self._fail(error)

    def close(self) -> None:
        """Finish the video, and send it to the run folder with this iteration's result."""
        media = self.pop_media()
        if media is not None:
            self._collector.media.append(media)

    def discard(self) -> None:
        """Drop the frames so far, and ignore any more."""
        self._has_ended = True
        if self._writer is not None:
            self._writer.discard()

    def finish(self) -> None:
        """End the encoding, which frees the encoder's memory. The file waits for `pop_media` or `close`."""
        if self._has_ended or self._writer is None:
            return
        self._has_ended = True
        if self._writer.only_colour is not None:
            self._warn_of_blank(self._writer.only_colour)
        try:
            data = self._writer.finish()
        except Exception as error:
            self._fail(error)
        else:
            self._media = Media(self._name, f".{self._config.format}", data, self._episode_id)

    def pop_media(self) -> Media | None:
        """Finish the video, and return its file. None means that it failed, is empty, or was returned before."""
        self.finish()
        media = self._media
        self._media = None
        return media

    def _fail(self, error: Exception) -> None:
        self.discard()
        # The checks of a frame raise ValueError, with a message that needs no class name.
        reason = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        if isinstance(error, NotImplementedError) and not str(error):
            # Gymnasium's base class raises this.
            reason = "the env has no render(). Give it one that returns an RGB array"
        self.failure = reason.rstrip(".")
        self._collector.warn(f"No video was made: {self.failure}. The run goes on.", once_as="video")

    def _warn_of_blank(self, colour: tuple[int, ...]) -> None:
        self.blank_warning = (
            f"The video {self._name!r} is all one colour, RGB {colour}. Check that render() draws the scene, "
            "and that no SDL_VIDEODRIVER or MUJOCO_GL that you have set stops it."
        )
        self._collector.warn(self.blank_warning, once_as=f"blank {self._name}")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error_type is None:
            self.close()
        else:
            self.discard()

"""The `metrics` object that hooks get: `HookMetrics`, with images and videos added."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rollscope.config import VideoConfig
from rollscope.metrics.collector import Media
from rollscope.metrics.hook_metrics import HookMetrics

if TYPE_CHECKING:
    pass
from rollscope.video.media import Video


class Metrics(HookMetrics):
    """The `metrics` object that hooks get. Beside numbers and histograms, it takes images and videos."""

    def __init__(self, config: VideoConfig) -> None:
        super().__init__()
        self._video_config = config

    def image(self, name: str, picture: Any) -> None:
        """Save a picture as a PNG in the run folder, and show it in TensorBoard.

        Args:
            name: The image's name.
            picture: An array or tensor of shape (height, width, 3), or with its channels first, or grey.
                Floats may run from 0 to 1, or from 0 to 255. Any other shape gives a warning, and no file.
        """
        # Pillow is imported only by runs that log pictures.
        from rollscope.video.frames import png

        try:
            self.collector.media.append(Media(str(name), ".png", png(picture)))
        except ValueError as error:
            self.warn(f"The image {name!r} was not saved: {error}.")

    def video(self, name: str, frames: Iterable[Any], fps: float | None = None) -> None:
        """Save frames as a video in the run folder, and show it in TensorBoard.

        Args:
            name: The video's name.
            frames: Pictures, each as `image` takes it. The first sets the size, and the rest are fitted to it.
            fps: Frames a second. The default is the setting `video.fps`, or else 30.
        """
        with self.open_video(name, fps) as video:
            for frame in frames:
                video.add(frame)

    def open_video(self, name: str, fps: float | None = None) -> Video:
        """Start a video that encodes each frame as it is added, so that none is held in memory.

        Args:
            name: The video's name.
            fps: Frames a second. The default is the setting `video.fps`, or else 30.

        Returns:
            A video to `add` frames to. It is saved when you `close` it, or at the end of its `with` block.
        """
        config = self._video_config.replace(fps=fps) if fps else self._video_config
        return Video(self.collector, str(name), config, fps=None)

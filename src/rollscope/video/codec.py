"""Encoding and decoding videos, one frame at a time, so that memory does not grow with a video's length."""

import contextlib
import io
import itertools
import math
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer

from rollscope.video.frames import as_rgb, fit, resize

DEFAULT_FPS = 30.0

_PREVIEW_MAX_FRAMES = 150
_PREVIEW_MAX_SIDE = 400
_PREVIEW_MIN_FPS = 5
_PREVIEW_MAX_FPS = 25


class _Format(NamedTuple):
    codec: str
    codec_options: dict[str, str]
    container_options: dict[str, str]


_FORMATS = {
    # faststart puts the index first, so that browsers can play before the whole file has loaded.
    "mp4": _Format("libx264", {"preset": "veryfast", "crf": "20"}, {"movflags": "+faststart"}),
    "webm": _Format("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"}, {}),
}


class _OpenVideo(NamedTuple):
    """A video file that is being written, in a temporary folder of its own."""

    folder: tempfile.TemporaryDirectory[str]
    path: Path
    container: OutputContainer
    stream: av.VideoStream


class VideoWriter:
    """Streams frames into a temporary file. The first frame sets the size, and later ones are fitted to it."""

    def __init__(self, fps: float | None = None, format: str = "mp4", scale: float = 1.0) -> None:
        """Prepare a video. No file is made until the first frame comes.

        Args:
            fps: Frames a second. The default is `DEFAULT_FPS`.
            format: "mp4" or "webm".
            scale: The factor by which every frame is resized.
        """
        self.fps = float(fps or DEFAULT_FPS)
        self.format = format
        self.only_colour: tuple[int, ...] | None = None
        """The colour of every pixel so far, as (red, green, blue), or None once two pixels have differed."""
        self._scale = scale
        self._video: _OpenVideo | None = None

    def add(self, frame: Any) -> None:
        """Encode one more frame, given in any form that `as_rgb` takes."""
        rgb = as_rgb(frame)
        scaled = resize(rgb, self._scale)
        if self._video is None:
            self._video = self._open(height=scaled.shape[0], width=scaled.shape[1])
            self.only_colour = tuple(rgb[0, 0].tolist())
        if self.only_colour is not None and (rgb != self.only_colour).any():
            self.only_colour = None
        stream = self._video.stream
        _write_frame(self._video.container, stream, fit(scaled, stream.height, stream.width))

    def finish(self) -> bytes:
        """Return the contents of the finished file, and delete the file.

        Raises:
            ValueError: No frame was added.
        """
        if self._video is None:
            raise ValueError("it has no frames")
        try:
            _flush_encoder(self._video.container, self._video.stream)
            self._video.container.close()
            return self._video.path.read_bytes()
        finally:
            self.discard()

    def discard(self) -> None:
        """Delete whatever has been written."""
        if self._video is None:
            return
        # The encoder may be the very thing that failed.
        with contextlib.suppress(Exception):
            self._video.container.close()
        self._video.folder.cleanup()
        self._video = None

    def _open(self, height: int, width: int) -> _OpenVideo:
        video_format = _FORMATS[self.format]
        frame_rate = Fraction(self.fps).limit_denominator(1000)
        with contextlib.ExitStack() as on_failure:
            folder = tempfile.TemporaryDirectory(prefix="rollscope-video-")
            on_failure.callback(folder.cleanup)
            path = Path(folder.name, f"video.{self.format}")
            container = av.open(str(path), "w", options=dict(video_format.container_options))
            stream = container.add_stream(video_format.codec, frame_rate, dict(video_format.codec_options))
            stream = cast(av.VideoStream, stream)
            stream.pix_fmt = "yuv420p"
            # That format's chroma subsampling needs even sizes.
            stream.height = height + height % 2
            stream.width = width + width % 2
            stream.codec_context.thread_count = 1
            on_failure.pop_all()
        return _OpenVideo(folder, path, container, stream)


def _write_frame(container: OutputContainer, stream: av.VideoStream, rgb: np.ndarray) -> None:
    container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))


def _flush_encoder(container: OutputContainer, stream: av.VideoStream) -> None:
    """Write the frames that the encoder still holds back."""
    container.mux(stream.encode())


def decode(data: bytes) -> Iterator[np.ndarray]:
    """Yield the frames of a video file's contents, as uint8 RGB of shape [height, width, 3]."""
    with av.open(io.BytesIO(data), "r") as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="rgb24")


class Gif(NamedTuple):
    """The contents of a GIF file, and its size in pixels."""

    data: bytes
    height: int
    width: int


def preview_gif(path: Path) -> Gif:
    """Return a small GIF of a whole video, for TensorBoard, which plays nothing else. A long video skips frames."""
    buffer = io.BytesIO()
    with av.open(str(path)) as source, av.open(buffer, "w", format="gif") as target:
        video = source.streams.video[0]
        video_fps = video.average_rate or Fraction(DEFAULT_FPS)
        stride = max(math.ceil(_count_frames(source, video_fps) / _PREVIEW_MAX_FRAMES), 1)
        gif_fps = min(max(round(video_fps / stride), _PREVIEW_MIN_FPS), _PREVIEW_MAX_FPS)
        scale = min(1.0, _PREVIEW_MAX_SIDE / max(video.width, video.height))
        height = max(round(video.height * scale), 1)
        width = max(round(video.width * scale), 1)

        stream = cast(av.VideoStream, target.add_stream("gif", gif_fps))
        stream.height = height
        stream.width = width
        stream.pix_fmt = "rgb8"
        for frame in itertools.islice(source.decode(video), 0, None, stride):
            _write_frame(target, stream, frame.to_ndarray(width=width, height=height, format="rgb24"))
        _flush_encoder(target, stream)
    return Gif(buffer.getvalue(), height, width)


def _count_frames(container: InputContainer, fps: Fraction) -> int:
    """Return the number of frames that a video states, or else the number that its duration implies."""
    stated_count = container.streams.video[0].frames
    if stated_count:
        return stated_count
    seconds = (container.duration or 0) / av.time_base
    return round(seconds * fps)

"""Encoding and decoding, one frame at a time, so that memory does not grow with a video's length."""

import contextlib
import io
import itertools
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from rollscope.video.frames import as_rgb, fit, resize

DEFAULT_FPS = 30.0
_CODECS = {
    "mp4": ("libx264", {"preset": "veryfast", "crf": "20"}),
    "webm": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"}),
}
_PREVIEW_FRAMES, _PREVIEW_SIDE = 150, 400


class VideoWriter:
    """Streams frames into a temporary file. The first frame sets the size, and later ones are fitted to it."""

    def __init__(self, fps: float | None = None, format: str = "mp4", scale: float = 1.0) -> None:
        self.fps = float(fps or DEFAULT_FPS)
        self.format = format
        self._scale = scale
        # The colour of every pixel so far, as (red, green, blue), or None once two have differed.
        self.only_colour: tuple[int, ...] | None = None
        self._container: Any = None
        self._stream: Any = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def add(self, frame: Any) -> None:
        """Encode one more frame."""
        given = as_rgb(frame)
        picture = resize(given, self._scale)
        if self._container is None:
            self._open(*picture.shape[:2])
            self.only_colour = tuple(given[0, 0].tolist())
        if self.only_colour is not None and (given != self.only_colour).any():
            self.only_colour = None
        picture = fit(picture, self._stream.height, self._stream.width)
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))

    def _open(self, height: int, width: int) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="rollscope-video-")
        self._path = Path(self._folder.name, f"video.{self.format}")
        # faststart puts the index first, so that browsers can play before the whole file has loaded.
        options = {"movflags": "+faststart"} if self.format == "mp4" else {}
        self._container = av.open(str(self._path), "w", options=options)
        codec, settings = _CODECS[self.format]
        stream = self._stream = self._container.add_stream(codec, Fraction(self.fps).limit_denominator(1000), settings)
        # Chroma subsampling needs even sizes.
        stream.height, stream.width, stream.pix_fmt = height + height % 2, width + width % 2, "yuv420p"
        stream.codec_context.thread_count = 1

    def finish(self) -> bytes:
        """Return the finished file."""
        if self._container is None:
            raise ValueError("it has no frames")
        try:
            self._container.mux(self._stream.encode())
            self._container.close()
            return self._path.read_bytes()
        finally:
            self.discard()

    def discard(self) -> None:
        """Drop whatever has been written."""
        with contextlib.suppress(Exception):
            self._container.close()
        if self._folder:
            self._folder.cleanup()
        self._container = self._stream = self._folder = None


def decode(data: bytes) -> Iterator[np.ndarray]:
    """Yield a video's frames as RGB."""
    with av.open(io.BytesIO(data), "r") as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="rgb24")


def preview_gif(path: Path) -> tuple[bytes, int, int]:
    """Return a small GIF of a whole video, with its height and width. TensorBoard plays nothing else."""
    buffer = io.BytesIO()
    with av.open(str(path)) as source, av.open(buffer, "w", format="gif") as target:
        video = source.streams.video[0]
        rate = video.average_rate or Fraction(DEFAULT_FPS)
        count = video.frames or round((source.duration or 0) / av.time_base * rate)
        stride = max(-(-count // _PREVIEW_FRAMES), 1)
        factor = min(1.0, _PREVIEW_SIDE / max(video.width, video.height))
        stream: Any = target.add_stream("gif", max(5, min(25, round(rate / stride))))
        stream.width, stream.height = max(round(video.width * factor), 1), max(round(video.height * factor), 1)
        stream.pix_fmt = "rgb8"
        for frame in itertools.islice(source.decode(video), 0, None, stride):
            small = frame.to_ndarray(width=stream.width, height=stream.height, format="rgb24")
            target.mux(stream.encode(av.VideoFrame.from_ndarray(small, "rgb24")))
        target.mux(stream.encode())
        size = stream.height, stream.width
    return buffer.getvalue(), *size

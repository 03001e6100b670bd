"""Writing results to TensorBoard event files, with env steps as the step axis."""

import contextlib
import os
import struct
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rollscope.loggers import tensorboard_encoding as encoding
from rollscope.metrics.results import MediaFile, Result

_LARGEST_FLOAT32 = 3.4e38
# Where a PNG file holds its width and height.
_PNG_SIZE_OFFSET = 16


class TensorBoardWriter:
    """Writes one event for each result. The event file is made when the first result comes."""

    def __init__(self, folder: Path, first_step: int | None = 0) -> None:
        """Prepare to write an event file.

        Args:
            folder: The folder of the event files. Its parent must exist.
            first_step: TensorBoard drops what earlier files logged from this step on. With None, it keeps everything.
        """
        self.folder = folder
        self._first_step = first_step
        self._file: IO[bytes] | None = None

    def log(self, result: Result) -> None:
        """Write a result's scalars, histograms, images and videos."""
        values = [*_scalars(result), *_histograms(result), *_images(result)]
        if self._file is None:
            self._file = self._open_event_file()
        self._file.write(encoding.summary_event(result["env_steps"], values))
        self._file.flush()

    def close(self) -> None:
        """Close the event file."""
        if self._file is not None:
            # On a full disk, what could not be written has been reported already.
            with contextlib.suppress(OSError):
                self._file.close()

    def _open_event_file(self) -> IO[bytes]:
        self.folder.mkdir(exist_ok=True)
        path = self.folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        file = path.open("wb")
        file.write(encoding.file_version_event())
        if self._first_step is not None:
            file.write(encoding.session_start_event(self._first_step))
        return file


def _scalars(result: Result) -> Iterator[bytes]:
    for key, value in result.items():
        if isinstance(value, int | float) and abs(value) < _LARGEST_FLOAT32:
            yield encoding.scalar_value(str(key), value)


def _histograms(result: Result) -> Iterator[bytes]:
    for key, histogram in result.histograms.items():
        # A tag cannot be both a scalar and a histogram.
        tag = f"{key}_hist" if key in result else str(key)
        yield encoding.histogram_value(tag, histogram)


def _images(result: Result) -> Iterator[bytes]:
    """Yield the result's images and videos. Files that share a key are tagged `key`, `key/2`, `key/3` and so on."""
    files_by_key: Counter[str] = Counter()
    for file in result.media:
        files_by_key[file.key] += 1
        number = files_by_key[file.key]
        tag = file.key if number == 1 else f"{file.key}/{number}"
        yield _image(tag, file)


def _image(tag: str, file: MediaFile) -> bytes:
    if file.is_video:
        # Imported here, so that a run without videos never loads PyAV.
        from rollscope.video.codec import preview_gif

        gif = preview_gif(file.path)
        return encoding.image_value(tag, gif.data, gif.height, gif.width)
    png = file.path.read_bytes()
    width, height = struct.unpack_from(">II", png, _PNG_SIZE_OFFSET)
    return encoding.image_value(tag, png, height, width)

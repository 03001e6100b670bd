"""TensorBoard event files, on the env-step axis.

The few protobuf messages are encoded here. tensorboardX imports torch wherever that is installed, which takes longer
than solving CartPole, and TensorBoard's own writer brings gRPC and a web server. Field numbers are those of
TensorBoard's event.proto, summary.proto and histogram.proto, and the tests read the files back with its reader.
"""

import contextlib
import os
import struct
import time
from collections import Counter
from pathlib import Path
from typing import IO

import google_crc32c

from rollscope.metrics.collector import Histogram
from rollscope.metrics.results import MediaFile, Result

_LARGEST_FLOAT32 = 3.4e38


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _integer(field: int, number: int) -> bytes:
    return bytes([field << 3]) + _varint(number)


def _double(field: int, number: float) -> bytes:
    return struct.pack("<Bd", field << 3 | 1, number)


def _block(field: int, data: bytes) -> bytes:
    return bytes([field << 3 | 2]) + _varint(len(data)) + data


def _tagged(tag: object, content: bytes) -> bytes:
    return _block(1, _block(1, str(tag).encode(errors="replace")) + content)


def _scalar(value: float) -> bytes:
    return struct.pack("<Bf", 2 << 3 | 5, value)


def _histogram(histogram: Histogram) -> bytes:
    edges, counts = histogram.edges, histogram.counts
    totals = (edges[0], edges[-1], sum(counts), histogram.total, histogram.total_of_squares)
    limits, buckets = (struct.pack(f"<{len(counts)}d", *each) for each in (edges[1:], counts))
    return _block(5, b"".join(map(_double, range(1, 6), totals)) + _block(6, limits) + _block(7, buckets))


def _image(file: MediaFile) -> bytes:
    if file.is_video:
        from rollscope.video.codec import preview_gif

        data, height, width = preview_gif(file.path)
    else:
        data = file.path.read_bytes()
        width, height = struct.unpack(">II", data[16:24])
    return _block(4, _integer(1, height) + _integer(2, width) + _integer(3, 3) + _block(4, data))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _event(step: int, content: bytes) -> bytes:
    data = _double(1, time.time()) + _integer(2, step) + content
    size = struct.pack("<Q", len(data))
    return size + _checksum(size) + data + _checksum(data)


class TensorBoard:
    """Writes one event for each result. The file is made when the first one comes."""

    def __init__(self, folder: Path, first_step: int | None = 0) -> None:
        """What earlier files logged from `first_step` on is dropped. With None, all of it stays."""
        self.folder = folder
        self._first_step = first_step
        self._file: IO[bytes] | None = None

    def _open(self) -> IO[bytes]:
        self.folder.mkdir(exist_ok=True)
        file = (self.folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}").open("wb")
        file.write(_event(0, _block(3, b"brain.Event:2")))
        if self._first_step is not None:
            # This marks a session's start.
            file.write(_event(self._first_step, _block(7, _integer(1, 1))))
        return file

    def log(self, result: Result) -> None:
        """Write scalars, histograms, images and videos."""
        values = [
            _tagged(key, _scalar(value))
            for key, value in result.items()
            if isinstance(value, int | float) and abs(value) < _LARGEST_FLOAT32
        ]
        # A tag cannot be both a scalar and a histogram.
        values += [_tagged(f"{k}_hist" if k in result else k, _histogram(h)) for k, h in result.histograms.items()]
        seen: Counter[str] = Counter()
        for file in result.media:
            seen[file.key] += 1
            values.append(_tagged(file.key if seen[file.key] == 1 else f"{file.key}/{seen[file.key]}", _image(file)))
        self._file = self._file or self._open()
        self._file.write(_event(result["env_steps"], _block(5, b"".join(values))))
        self._file.flush()

    def close(self) -> None:
        """Close the file."""
        if self._file:
            # On a full disk, what could not be written has been reported already.
            with contextlib.suppress(OSError):
                self._file.close()

"""TensorBoard event files, on the env-step axis.

tensorboardX supplies the message classes. Its own writer is not used: it starts a thread, rewrites tags, and
computes checksums in Python, which together cost more than a tenth of a small iteration.
"""

import math
import os
import struct
import time
from collections import Counter
from pathlib import Path
from typing import IO, Any

import google_crc32c
from tensorboardX.proto import event_pb2

from rollscope.results import MediaFile, Result

_protos: Any = event_pb2


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class TensorBoard:
    """Writes one event for each result. The file is made when the first one comes."""

    def __init__(self, folder: Path, resumed_at: int | None = None) -> None:
        self._folder, self._resumed_at = folder, resumed_at
        self._file: IO[bytes] | None = None

    def _write(self, event: Any) -> None:
        assert self._file is not None
        data = event.SerializeToString()
        size = struct.pack("<Q", len(data))
        self._file.write(size + _checksum(size) + data + _checksum(data))

    def _open(self) -> None:
        self._folder.mkdir(exist_ok=True)
        now = time.time()
        self._file = (self._folder / f"events.out.tfevents.{now:.6f}.{os.getpid()}").open("wb")
        self._write(_protos.Event(wall_time=now, file_version="brain.Event:2"))
        # A start makes TensorBoard drop what earlier files logged from its step on. Readers ignore the first one.
        start = _protos.SessionLog(status=_protos.SessionLog.START)
        step = 0 if self._resumed_at is None else self._resumed_at + 1
        self._write(_protos.Event(wall_time=now, step=step, session_log=start))

    def log(self, result: Result) -> None:
        """Write scalars, histograms, images and videos."""
        if self._file is None:
            self._open()
        event = _protos.Event(wall_time=time.time(), step=result["env_steps"])
        add = event.summary.value.add
        for key, value in result.items():
            if isinstance(value, int | float) and math.isfinite(value):
                add(tag=str(key), simple_value=value)
        for key, each in result.histograms.items():
            # A tag cannot be both a scalar and a histogram.
            histogram = add(tag=f"{key}_hist" if key in result else key).histo
            histogram.min, histogram.max, histogram.num = each.edges[0], each.edges[-1], sum(each.counts)
            histogram.sum, histogram.sum_squares = each.total, each.total_of_squares
            histogram.bucket_limit.extend(each.edges[1:])
            histogram.bucket.extend(each.counts)
        seen: Counter[str] = Counter()
        for file in result.media:
            seen[file.key] += 1
            image = add(tag=file.key if seen[file.key] == 1 else f"{file.key}/{seen[file.key]}").image
            image.encoded_image_string, image.height, image.width = _picture(file)
            image.colorspace = 3
        self._write(event)
        assert self._file is not None
        self._file.flush()

    def close(self) -> None:
        """Close the file."""
        if self._file:
            self._file.close()


def _picture(file: MediaFile) -> tuple[bytes, int, int]:
    if file.is_video:
        from rollscope.recording.video import preview_gif

        return preview_gif(file.path)
    data = file.path.read_bytes()
    width, height = struct.unpack(">II", data[16:24])
    return data, height, width

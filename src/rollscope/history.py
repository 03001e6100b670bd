"""Keeping the early history of very long lives on disk, so that memory stays flat while no hook reads it."""

import io
import pickle
import tempfile
from typing import IO, Any

import numpy as np

from rollscope.utils.copying import SCALARS

# A life's observations, actions, rewards and infos.
Past = tuple[list[Any], list[Any], list[float], list[Any]]

# Shorter lives stay in memory, where history costs nothing but its size.
MIN_STEPS = 1000
MAX_BYTES_A_LIFE = 2**28
# Lives share a file, which the system deletes once none of them needs it. A new one is begun at this size.
_FILE_BYTES = 2**26
_PLAIN = SCALARS | {str, bytes, type(None), list, tuple, dict, np.ndarray}


class _Pickler(pickle.Pickler):
    """Leaves a simulator's own objects in memory, as history does not copy those."""

    def __init__(self, file: IO[bytes], kept: dict[int, Any]) -> None:
        super().__init__(file, protocol=5)
        self._kept = kept

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in _PLAIN or type(value) is pickle.PickleBuffer or isinstance(value, np.generic):
            return None
        self._kept[id(value)] = value
        return id(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, kept: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._kept = kept

    def persistent_load(self, key: int) -> Any:
        return self._kept[key]


class HistoryFiles:
    """Where one worker's lives put their history."""

    def __init__(self) -> None:
        self._file: _TemporaryFile | None = None

    def write(self, data: bytes) -> tuple["_TemporaryFile", int]:
        """Store some bytes, and return their file and their place in it."""
        if self._file is None or self._file.size > _FILE_BYTES:
            self._file = _TemporaryFile()
        return self._file, self._file.append(data)


class _TemporaryFile:
    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.TemporaryFile(prefix="rollscope-history-")  # noqa: SIM115

    def append(self, data: bytes) -> int:
        start = self._file.seek(self.size)
        self._file.write(data)
        self._file.flush()
        self.size += len(data)
        return start

    def read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


class StoredHistory:
    """The first `steps` steps of one life, which have left its lists."""

    def __init__(self) -> None:
        self.steps = 0
        self._size = 0
        self._parts: list[tuple[_TemporaryFile, int, int]] = []
        self._kept: dict[int, Any] = {}

    def take(self, past: Past, steps: int, files: HistoryFiles) -> None:
        """Move everything before the life's first `steps` steps out of `past`."""
        count = steps - self.steps
        if self._size <= MAX_BYTES_A_LIFE:
            buffer = io.BytesIO()
            _Pickler(buffer, self._kept).dump([column[:count] for column in past])
            try:
                file, start = files.write(buffer.getvalue())
            except OSError:
                # With no room on disk it stays in memory.
                return
            self._parts.append((file, start, buffer.tell()))
            self._size += buffer.tell()
        if self._size > MAX_BYTES_A_LIFE:
            self._parts, self._kept = [], {}
        for column in past:
            del column[:count]
        self.steps = steps

    def give_back(self, past: Past) -> None:
        """Put everything back at the front of `past`."""
        if self._size > MAX_BYTES_A_LIFE:
            raise LookupError(
                f"This life's history passed {MAX_BYTES_A_LIFE >> 20} MB with no hook reading it, and was dropped. "
                "To keep all of it in memory, call episode.history() once in on_episode_start."
            )
        parts = [_Unpickler(file.read(start, size), self._kept).load() for file, start, size in self._parts]
        for index, column in enumerate(past):
            column[:0] = [item for part in parts for item in part[index]]

"""What one life saw and did. The start of a very long life moves to disk while no hook reads it."""

import io
import pickle
import tempfile
from typing import IO, Any, NamedTuple

import numpy as np

from rollscope.utils.copying import SCALARS

# Shorter lives stay in memory, where history costs nothing but its size.
MIN_STEPS = 1000
# A life that has put more than this on disk loses its early history.
MAX_BYTES_A_LIFE = 2**28
# Lives share a file, which the system deletes once none of them needs it. A new one is begun at this size.
_FILE_BYTES = 2**26
_PLAIN_TYPES = SCALARS | {str, bytes, type(None), list, tuple, dict, np.ndarray, pickle.PickleBuffer}


class LifeHistory:
    """Four lists that the loop appends to. Action i was chosen on `obs[i]`, and earned `rewards[i]`.

    The lists start at the life's first step, unless `move_to_disk` has run. Call `keep_in_memory` before reading them.
    """

    __slots__ = ("_is_pinned", "_on_disk", "actions", "infos", "obs", "rewards")

    def __init__(self) -> None:
        self.obs: list[Any] = []
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.infos: list[Any] = []
        self._on_disk: _StoredSteps | None = None
        self._is_pinned = False

    def _lists(self) -> list[list[Any]]:
        return [self.obs, self.actions, self.rewards, self.infos]

    def keep_in_memory(self) -> None:
        """Bring back any steps that are on disk, and leave the whole history in memory from now on."""
        if self._on_disk is not None:
            self._on_disk.restore(self._lists())
            self._on_disk = None
        self._is_pinned = True

    def move_to_disk(self, steps: int, files: "HistoryFiles") -> None:
        """Move the life's first `steps` steps out of memory, unless they are few or a hook reads them."""
        if self._is_pinned or steps <= MIN_STEPS:
            return
        if self._on_disk is None:
            self._on_disk = _StoredSteps()
        if steps > self._on_disk.steps:
            self._on_disk.store(self._lists(), steps, files)

    def recent_infos(self, first_step: int, count: int) -> list[Any]:
        """Return `count` infos from a step of the current batch on. Those are always in memory."""
        start = first_step if self._on_disk is None else first_step - self._on_disk.steps
        return self.infos[start : start + count]


class _TemporaryFile:
    """An unnamed file that is only appended to. It closes when the last life that uses it is gone."""

    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.TemporaryFile(prefix="rollscope-history-")  # noqa: SIM115

    def append(self, data: bytes) -> int:
        """Write some bytes, and return where they start."""
        start = self._file.seek(self.size)
        self._file.write(data)
        self._file.flush()
        self.size += len(data)
        return start

    def read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

    def __del__(self) -> None:
        # The attribute is missing if the file could not be made.
        if hasattr(self, "_file"):
            self._file.close()


class _Extent(NamedTuple):
    """Where some bytes were stored."""

    file: _TemporaryFile
    start: int
    size: int


class HistoryFiles:
    """Where the lives of one worker put their history."""

    def __init__(self) -> None:
        self._file: _TemporaryFile | None = None

    def write(self, data: bytes) -> _Extent:
        """Store some bytes, and return where they are."""
        if self._file is None or self._file.size > _FILE_BYTES:
            self._file = _TemporaryFile()
        return _Extent(self._file, self._file.append(data), len(data))


class _Pickler(pickle.Pickler):
    """Leaves a simulator's own objects in memory, since history holds those themselves and not copies."""

    def __init__(self, file: IO[bytes], live_objects: dict[int, object]) -> None:
        super().__init__(file, protocol=5)
        self._live_objects = live_objects

    def persistent_id(self, value: object) -> int | None:
        if type(value) in _PLAIN_TYPES or isinstance(value, np.generic):
            return None
        self._live_objects[id(value)] = value
        return id(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, live_objects: dict[int, object]) -> None:
        super().__init__(io.BytesIO(data))
        self._live_objects = live_objects

    def persistent_load(self, key: int) -> object:
        return self._live_objects[key]


class _StoredSteps:
    """The first `steps` steps of one life, which have left its lists."""

    def __init__(self) -> None:
        self.steps = 0
        self._bytes = 0
        self._extents: list[_Extent] = []
        self._live_objects: dict[int, object] = {}

    def store(self, lists: list[list[Any]], steps: int, files: HistoryFiles) -> None:
        """Take entries off the front of each list, until the life's first `steps` steps are here."""
        count = steps - self.steps
        if self._bytes <= MAX_BYTES_A_LIFE:
            pickled = io.BytesIO()
            _Pickler(pickled, self._live_objects).dump([entries[:count] for entries in lists])
            try:
                self._extents.append(files.write(pickled.getvalue()))
            except OSError:
                # With no room on disk, the steps stay in memory.
                return
            self._bytes += pickled.tell()
        if self._bytes > MAX_BYTES_A_LIFE:
            self._extents = []
            self._live_objects = {}
        for entries in lists:
            del entries[:count]
        self.steps = steps

    def restore(self, lists: list[list[Any]]) -> None:
        """Put every stored entry back at the front of its list."""
        if self._bytes > MAX_BYTES_A_LIFE:
            raise LookupError(
                f"This life's history passed {MAX_BYTES_A_LIFE >> 20} MB with no hook reading it, and was dropped. "
                "To keep all of it in memory, call episode.history() once in on_episode_start."
            )
        earlier: list[list[Any]] = [[] for _ in lists]
        for extent in self._extents:
            stored = _Unpickler(extent.file.read(extent.start, extent.size), self._live_objects).load()
            for entries, more in zip(earlier, stored, strict=True):
                entries.extend(more)
        for entries, front in zip(lists, earlier, strict=True):
            entries[:0] = front

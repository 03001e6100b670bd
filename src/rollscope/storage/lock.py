"""A process's hold on a run folder. It is tied to the folder itself, and not to the folder's path."""

import contextlib
import os
import weakref
from pathlib import Path

import filelock
import psutil

LOCK_FILE = ".lock"


class FolderLock:
    """Locks a file in the folder, which works on Windows and over NFS, and the folder too, which nobody can replace."""

    def __init__(self, folder: Path) -> None:
        self._descriptors: list[int] = []
        self._identity = folder.stat()
        self._file_identity: os.stat_result | None = None
        self.release = weakref.finalize(self, _close_all, self._descriptors)
        _HELD.add(self)

    def acquire(self, folder: Path) -> bool:
        """Take the lock, and say whether that worked. It fails if another holder has it."""
        # Windows opens no folder, and lets nobody remove the open lock file either.
        if os.name == "posix" and not self._lock(os.open(folder, os.O_RDONLY)):
            return False
        return self._lock_file(folder)

    def _lock_file(self, folder: Path) -> bool:
        descriptor = os.open(folder / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)
        self._file_identity = os.fstat(descriptor)
        return self._lock(descriptor)

    def _lock(self, descriptor: int) -> bool:
        self._descriptors.append(descriptor)
        try:
            return filelock.lock_descriptor(descriptor, blocking=False)
        except OSError:
            # Some network file systems have no locks, or none on folders.
            return True

    def is_on(self, path: Path) -> bool:
        """Say whether a path leads to the locked folder."""
        return _is_at(path, self._identity)

    def find(self, last_seen: Path) -> Path | None:
        """Return where the locked folder is now. None means that it is gone, or that another process has taken it."""
        folder = last_seen if self.is_on(last_seen) else self._new_place()
        if folder is None:
            return None
        is_locked = _is_at(folder / LOCK_FILE, self._file_identity) or self._lock_file(folder)
        return folder if is_locked else None

    def _new_place(self) -> Path | None:
        """Ask the system for today's paths of the files that this process has open, the lock file among them."""
        with contextlib.suppress(psutil.Error):
            folders = (Path(file.path).parent for file in psutil.Process().open_files())
            return next(filter(self.is_on, folders), None)
        return None


def _is_at(path: Path, identity: os.stat_result | None) -> bool:
    try:
        return identity is not None and os.path.samestat(path.stat(), identity)
    except OSError:
        return False


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


def _release_all() -> None:
    for lock in list(_HELD):
        lock.release()


_HELD: "weakref.WeakSet[FolderLock]" = weakref.WeakSet()
# A simulator that an env forks would otherwise hold the lock after the trainer has been killed.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)

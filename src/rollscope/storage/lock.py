"""The lock that lets one process at a time train in a run folder. It stays with the folder if that is moved."""

import contextlib
import os
import weakref
from pathlib import Path

import filelock
import psutil

LOCK_FILE = ".lock"

_ALL_LOCKS: "weakref.WeakSet[FolderLock]" = weakref.WeakSet()


class FolderLock:
    """A lock on a folder itself, and not on its path.

    Two things are locked: a file in the folder, which works on Windows and over NFS, and the folder, which unlike
    the file cannot be deleted and made again under the lock.
    """

    def __init__(self, folder: Path) -> None:
        self._descriptors: list[int] = []
        # The device and the inode in a stat tell a file from any other that later takes its path.
        self._folder_stat = folder.stat()
        self._file_stat: os.stat_result | None = None
        self._close_descriptors = weakref.finalize(self, _close_all, self._descriptors)
        _ALL_LOCKS.add(self)

    def acquire(self, folder: Path) -> bool:
        """Take the lock without waiting. Return False if another holder has it."""
        # Windows opens no folder, and lets nobody remove the open lock file either.
        if os.name == "posix":
            folder_descriptor = os.open(folder, os.O_RDONLY)
            if not self._lock_descriptor(folder_descriptor):
                return False
        return self._lock_file(folder)

    def release(self) -> None:
        """Give the lock up. That also happens when this object is collected."""
        self._close_descriptors()

    def is_on(self, path: Path) -> bool:
        """Say whether a path leads to the locked folder."""
        return _leads_to(path, self._folder_stat)

    def find_folder(self, last_seen: Path) -> Path | None:
        """Return the locked folder's current path. None means that it is gone, or that another process has taken it."""
        folder = last_seen if self.is_on(last_seen) else self._find_moved_folder()
        if folder is None:
            return None
        if _leads_to(folder / LOCK_FILE, self._file_stat):
            return folder
        # The lock file was deleted or replaced, so the new one must be locked.
        return folder if self._lock_file(folder) else None

    def _find_moved_folder(self) -> Path | None:
        """Ask the system for the current paths of the files that this process has open, the lock file among them."""
        with contextlib.suppress(psutil.Error):
            for open_file in psutil.Process().open_files():
                folder = Path(open_file.path).parent
                if self.is_on(folder):
                    return folder
        return None

    def _lock_file(self, folder: Path) -> bool:
        descriptor = os.open(folder / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)
        self._file_stat = os.fstat(descriptor)
        return self._lock_descriptor(descriptor)

    def _lock_descriptor(self, descriptor: int) -> bool:
        self._descriptors.append(descriptor)
        try:
            return filelock.lock_descriptor(descriptor, blocking=False)
        except OSError:
            # Some network file systems have no locks, or none on folders.
            return True


def _leads_to(path: Path, stat: os.stat_result | None) -> bool:
    """Say whether a path leads to the very file or folder that `stat` was taken of."""
    if stat is None:
        return False
    try:
        return os.path.samestat(path.stat(), stat)
    except OSError:
        return False


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


def _release_all() -> None:
    for lock in list(_ALL_LOCKS):
        lock.release()


# A simulator that an env forks would otherwise hold the lock after the trainer has been killed.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)

"""Replacing a checkpoint's files in a folder that may hold others too, so that a kill leaves one save or the other.

The new files are gathered in a scratch folder, and one rename makes that the pending save. From then on readers use
it, until its files have been copied into place and it is removed.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rollscope.storage.checkpoints import STATE
from rollscope.storage.files import PARTIAL_FOLDER_PREFIX, atomic_folder
from rollscope.utils.busy_files import when_free

_PENDING = ".pending"


def whole_files(folder: Path) -> Path:
    """Return where the files of a folder's last whole save are."""
    return folder / _PENDING if (folder / _PENDING).is_dir() else folder


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to fill. When the block ends, its files replace their namesakes in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    _finish_pending(folder)
    for leftover in folder.glob(f"{PARTIAL_FOLDER_PREFIX}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with atomic_folder(folder / _PENDING) as gathered:
        yield gathered
        for file in _files_in(gathered):
            _flush(file)
    _finish_pending(folder)


def _finish_pending(folder: Path) -> None:
    pending = folder / _PENDING
    if not pending.is_dir():
        return
    # The native loaders know nothing of pending saves. They refuse a folder that lacks this file, so it comes last.
    with contextlib.suppress(FileNotFoundError):
        when_free((folder / STATE).unlink)
    # Not `atomic_file`: a kill would leave its partial file among the user's, where no later save looks for it.
    with tempfile.TemporaryDirectory(prefix=PARTIAL_FOLDER_PREFIX, dir=folder) as scratch:
        for file in sorted(_files_in(pending), key=lambda file: file == pending / STATE):
            copy = Path(shutil.copyfile(file, Path(scratch, "file")))
            _flush(copy)
            target = folder / file.relative_to(pending)
            target.parent.mkdir(parents=True, exist_ok=True)
            when_free(copy.replace, target)
        when_free(pending.rename, Path(scratch, "copied"))


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())

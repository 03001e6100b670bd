"""Writing to a run folder, which one trainer at a time may do."""

import contextlib
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from rollscope.config import Config
from rollscope.config.encoding import ABOUT_TABLE
from rollscope.errors import ConfigError, RollscopeError, shell_word
from rollscope.metrics.collector import Media
from rollscope.metrics.results import MediaFile
from rollscope.storage.files import mend_last_line, numbered_names, safe_name, write_atomically
from rollscope.storage.layout import (
    CHECKPOINTS,
    CONFIG,
    EPISODES,
    FORMAT,
    IMAGES,
    MEDIA,
    METRICS,
    STATUS,
    VIDEOS,
    AboutRun,
    versions,
)
from rollscope.storage.lock import LOCK_FILE, FolderLock
from rollscope.utils.busy_files import when_free
from rollscope.utils.imports import import_roots
from rollscope.utils.readable_json import json_line
from rollscope.utils.redaction import mask_secrets

# The run folders that trainers in this process hold.
_OPEN_FOLDERS: "weakref.WeakSet[RunFolder]" = weakref.WeakSet()


class FolderLost(RollscopeError):
    """The run folder was deleted or taken while the run was training."""


class RunFolder:
    """A run folder that this process has locked. It is followed if it is moved.

    Args:
        config: Gives `run_dir`. If that is not set, a new folder under `runs/` is named after the env.
        resume: Whether the folder may hold a run already.

    Attributes:
        path: The folder's absolute path when it was last seen. `locate` brings it up to date.
        shown: Its path for messages, as the user gave it.
        handed_over: Whether another trainer in this process has resumed the run, and so taken the folder.
        parent: The checkpoint whose weights started the run, if one did. `write_config` records it.

    Raises:
        ConfigError: If the folder cannot be made, is in use, or holds a run that is not being resumed.
    """

    def __init__(self, config: Config, *, resume: bool) -> None:
        self.handed_over = False
        self.parent: Mapping[str, Any] | None = None
        self._is_new = not resume
        self._is_closed = False
        self._written_settings: Mapping[str, Any] | None = None
        try:
            self.display_path = config.run_dir.expanduser() if config.run_dir else _make_default_folder(config.env)
            self.path = self.display_path.resolve()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = self._take_lock(resume)
        except OSError as error:
            raise ConfigError(f"Cannot use {error.filename} as the run folder: {error.strerror}.") from None
        _OPEN_FOLDERS.add(self)

    def _take_lock(self, resume: bool) -> FolderLock:
        holder = _holder_in_this_process(self.path)
        if holder is not None:
            if not resume:
                raise self._holds_a_run_error()
            # A notebook's next cell may resume a run whose trainer was never closed.
            holder.hand_over()

        lock = FolderLock(self.path)
        if not lock.acquire(self.path):
            lock.release()
            raise ConfigError(f"{self.display_path} holds a run that another process is training. Let it end first.")
        if not resume and ((self.path / CONFIG).exists() or self._has_results()):
            lock.release()
            raise self._holds_a_run_error()
        return lock

    def _holds_a_run_error(self) -> ConfigError:
        return ConfigError(
            f"{self.display_path} already holds a run, and is left as it is. Go on with "
            f"`rollscope resume {shell_word(self.display_path)}` or rs.Trainer.resume(config), "
            "or choose another run_dir."
        )

    def _has_results(self) -> bool:
        return any((self.path / name).exists() for name in (METRICS, EPISODES, CHECKPOINTS))

    def is_at(self, path: Path) -> bool:
        """Say whether a path leads to this folder."""
        return self._lock.is_on(path)

    def is_in_place(self) -> bool:
        """Say whether `path` still leads to this folder, and not to another that has taken its name."""
        return self.is_at(self.path)

    def locate(self) -> Path:
        """Return the folder's current path, for writing to it.

        Raises:
            FolderLost: If it was deleted, or moved where it cannot be followed.
            RollscopeError: If it has been closed or handed over.
        """
        if self.handed_over:
            raise RollscopeError("Another trainer has resumed this run. Use that one, and close this one.")
        if self._is_closed:
            raise RollscopeError("This trainer is closed. Go on with rs.Trainer.resume(trainer.run_dir).")
        current_path = self._lock.find_folder(last_seen=self.path)
        if current_path is None:
            raise FolderLost(
                f"The run folder {self.display_path} was deleted, or moved to another disk, during training."
            )
        if current_path != self.path:
            self.path = current_path
            self.display_path = current_path
        return current_path

    def write_config(self, settings: Mapping[str, Any]) -> None:
        """Write encoded settings to `config.toml`, unless this very object is there already.

        Defaults are written too, so that a later release's defaults cannot change the run.
        """
        file = self.locate() / CONFIG
        if settings is self._written_settings and file.exists():
            return
        about = AboutRun(format=FORMAT, folder=str(self.path), roots=import_roots(), versions=versions())
        if self.parent:
            about["parent"] = self.parent
        text = tomli_w.dumps({**settings, ABOUT_TABLE: about})
        with _explaining_write_errors(file):
            write_atomically(file, text.encode(errors="replace"))
        self._written_settings = settings

    def append(self, log: str, records: Iterable[object]) -> None:
        """Add records to the log with this file name, one JSON line each."""
        text = "".join(json_line(record) for record in records)
        self.append_lines(log, [text])

    def append_lines(self, log: str, texts: Iterable[str]) -> None:
        """Add texts, each of whole JSON lines, to a log. They are handed to the system, and so outlive this process."""
        path = self.locate() / log
        # Opened each time, since an editor or a sync tool may have put a new file in the old one's place.
        with _explaining_write_errors(path):
            mend_last_line(path)
            with when_free(lambda: path.open("ab")) as file:
                file.writelines(text.encode() for text in texts)

    def add_media(self, media: Media, section: str, iteration: int, env_steps: int) -> MediaFile:
        """Save a video or an image as `save_media` does, and list it in `media.jsonl`."""
        file = save_media(self.locate(), media, section, iteration, env_steps)
        record = {
            "iteration": iteration,
            "env_steps": env_steps,
            "key": file.key,
            "episode_id": file.episode_id,
            "file": file.path.relative_to(self.path).as_posix(),
        }
        self.append(MEDIA, [record])
        return file

    def close(self) -> None:
        """Release the folder."""
        self._is_closed = True
        _OPEN_FOLDERS.discard(self)
        self._lock.release()

    def hand_over(self) -> None:
        """Release the folder for another trainer in this process, which is resuming the run."""
        self.handed_over = True
        self.close()

    def remove_if_unused(self) -> None:
        """Release the folder. If a new run never logged anything there, free it for another try."""
        may_remove = self._is_new and not self._is_closed and self.is_in_place()
        self.close()
        if not may_remove or self._has_results():
            return
        (self.path / CONFIG).unlink(missing_ok=True)
        (self.path / STATUS).unlink(missing_ok=True)
        (self.path / LOCK_FILE).unlink(missing_ok=True)
        # This fails, as it should, if the folder holds files of the user's.
        with contextlib.suppress(OSError):
            self.path.rmdir()


def save_media(run: Path, media: Media, section: str, iteration: int, env_steps: int) -> MediaFile:
    """Write a video or an image into a run folder, under a name that no other has.

    Args:
        run: The run folder.
        media: The encoded video or image.
        section: The first part of its key, such as "train" or "eval".
        iteration: The iteration that it was made in, which starts the file's name.
        env_steps: The run's env steps at that time.
    """
    folder = run / (IMAGES if media.suffix == ".png" else VIDEOS)
    folder.mkdir(exist_ok=True)
    stem = f"{iteration:06d}-{safe_name(media.episode_id or media.name)}"
    for name in numbered_names(stem):
        path = folder / f"{name}{media.suffix}"
        if not path.exists():
            break
    write_atomically(path, media.data)
    return MediaFile(f"{section}/{media.name}", path, iteration, env_steps, media.episode_id)


def _holder_in_this_process(path: Path) -> RunFolder | None:
    for folder in _OPEN_FOLDERS:
        if folder.is_at(path):
            return folder
    return None


def _make_default_folder(env: object) -> Path:
    """Make a new folder under `runs/`, named after the env and the time."""
    runs = Path("runs")
    runs.mkdir(exist_ok=True)
    stem = f"{_short_name(env)}-{time.strftime('%Y%m%d-%H%M%S')}"
    for name in numbered_names(stem):
        # Making the folder is the test of whether its name is free, so two processes cannot both take it.
        with contextlib.suppress(FileExistsError):
            (runs / name).mkdir()
            break
    return runs / name


def _short_name(env: object) -> str:
    """Return `Pong-v5` for `ALE/Pong-v5`, `Mine` for `file.py:Mine`, and its own name for a class or a function."""
    if not isinstance(env, str):
        return safe_name(getattr(env, "__name__", "env"))
    without_options = mask_secrets(env).partition("?")[0]
    last_part = without_options.rpartition(":")[2].replace("\\", "/").rpartition("/")[2]
    return safe_name(last_part)


@contextlib.contextmanager
def _explaining_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise RollscopeError(
            f"Cannot write {path}: {error.strerror}. Close any program that has it open, check that you may write "
            "there, and resume the run."
        ) from None
    except OSError as error:
        raise RollscopeError(f"Cannot write {path}: {error.strerror}. Free some space, and resume the run.") from None

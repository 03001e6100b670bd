"""The run folder, as the one trainer that holds it writes to it."""

import contextlib
import itertools
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from rollscope.config import Config
from rollscope.config.encoding import ABOUT
from rollscope.errors import ConfigError, RollscopeError, shell_word
from rollscope.metrics.collector import Media
from rollscope.metrics.results import MediaFile
from rollscope.storage.files import mend_last_line, safe_name, write_atomically
from rollscope.storage.layout import CHECKPOINTS, CONFIG, EPISODES, FORMAT, IMAGES, MEDIA, METRICS, VIDEOS, versions
from rollscope.storage.lock import LOCK_FILE, FolderLock
from rollscope.utils.imports import roots
from rollscope.utils.readable_json import json_line
from rollscope.utils.redaction import masked

_OPEN: "weakref.WeakSet[RunFolder]" = weakref.WeakSet()


class FolderLost(RollscopeError):
    """The run folder was deleted or taken while the run was training."""


def save_media(run: Path, media: Media, section: str, iteration: int, env_steps: int) -> MediaFile:
    """Write a video or an image under a name that no other has."""
    folder = run / (IMAGES if media.suffix == ".png" else VIDEOS)
    folder.mkdir(exist_ok=True)
    stem = f"{iteration:06d}-{safe_name(media.episode_id or media.name)}"
    names = (f"{stem}{f'-{number}' if number > 1 else ''}{media.suffix}" for number in itertools.count(1))
    path = next(folder / name for name in names if not (folder / name).exists())
    write_atomically(path, media.data)
    return MediaFile(f"{section}/{media.name}", path, iteration, env_steps, media.episode_id)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RollscopeError(f"Cannot write {path}: {error.strerror}. Free some space, and resume the run.") from None


def _new_path(env: Any) -> Path:
    if isinstance(env, str):
        name = safe_name(masked(env).partition("?")[0].rpartition(":")[2].rpartition("/")[2])
    else:
        name = safe_name(getattr(env, "__name__", "env"))
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (path := Path("runs", stem if number == 1 else f"{stem}-{number}")).mkdir()
            break
    return path


class RunFolder:
    """A run folder that this process has locked. It is followed if it is moved."""

    def __init__(self, config: Config, *, resume: bool) -> None:
        self.handed_over = False
        self.parent: Mapping[str, Any] | None = None
        """The checkpoint whose weights started the run, if one did."""
        self._is_new = not resume
        self._is_closed = False
        self._recorded: Mapping[str, Any] | None = None
        try:
            self.shown = config.run_dir.expanduser() if config.run_dir else _new_path(config.env)
            self.path = self.shown.resolve()
            self.path.mkdir(parents=True, exist_ok=True)
            self._take_lock(resume)
        except OSError as error:
            raise ConfigError(f"Cannot use {error.filename} as the run folder: {error.strerror}.") from None
        _OPEN.add(self)

    def _take_lock(self, resume: bool) -> None:
        holder = next((each for each in _OPEN if each._lock.is_on(self.path)), None)
        if holder is not None and resume:
            # A notebook's next cell may resume a run whose trainer was never closed.
            holder.handed_over = True
            holder.close()
            holder = None
        self._lock: FolderLock = FolderLock(self.path)
        if holder is None and not self._lock.acquire(self.path):
            self._lock.release()
            raise ConfigError(f"{self.shown} holds a run that another process is training. Let it end first.")
        if holder is not None or (not resume and self._has_any(CONFIG, METRICS, EPISODES, CHECKPOINTS)):
            self._lock.release()
            raise ConfigError(
                f"{self.shown} already holds a run, and is left as it is. Go on with "
                f"`rollscope resume {shell_word(self.shown)}` or rs.Trainer.resume(config), or choose another run_dir."
            )

    def _has_any(self, *names: str) -> bool:
        return any((self.path / name).exists() for name in names)

    def is_in_place(self) -> bool:
        """Say whether `path` still leads to this folder, and not to another that has taken its name."""
        return self._lock.is_on(self.path)

    def locate(self) -> Path:
        """Return where the folder is now, for writing to it. Raises if it is no longer this trainer's."""
        if self.handed_over:
            raise RollscopeError("Another trainer has resumed this run. Use that one, and close this one.")
        if self._is_closed:
            raise RollscopeError("This trainer is closed. Go on with rs.Trainer.resume(trainer.run_dir).")
        found = self._lock.find(self.path)
        if found is None:
            raise FolderLost(f"The run folder {self.shown} was deleted, or moved to another disk, during training.")
        if found != self.path:
            self.path = self.shown = found
        return found

    def write_config(self, settings: Mapping[str, Any]) -> None:
        """Record encoded settings, defaults included, so that a later release's defaults cannot change the run."""
        file = self.locate() / CONFIG
        if settings is self._recorded and file.exists():
            return
        about = {"format": FORMAT, "folder": str(self.path), "roots": roots(), "versions": versions()}
        if self.parent:
            about["parent"] = self.parent
        with _explained(file):
            write_atomically(file, tomli_w.dumps({**settings, ABOUT: about}).encode(errors="replace"))
        self._recorded = settings

    def append(self, log: str, records: Iterable[Any]) -> None:
        """Add lines to a log, and hand them to the system, so that they outlive this process."""
        self.append_lines(log, ["".join(map(json_line, records))])

    def append_lines(self, log: str, texts: Iterable[str]) -> None:
        """Do the same with texts that are whole JSON lines already."""
        path = self.locate() / log
        # Opened each time, since an editor or a sync tool may have put a new file in the old one's place.
        with _explained(path):
            mend_last_line(path)
            with path.open("ab") as file:
                file.writelines(text.encode() for text in texts)

    def add_media(self, media: Media, section: str, iteration: int, env_steps: int) -> MediaFile:
        """Save a video or an image, and list it."""
        file = save_media(self.locate(), media, section, iteration, env_steps)
        line = {"iteration": iteration, "env_steps": env_steps, "key": file.key, "episode_id": file.episode_id}
        self.append(MEDIA, [line | {"file": file.path.relative_to(self.path).as_posix()}])
        return file

    def close(self) -> None:
        """Release the folder."""
        self._is_closed = True
        _OPEN.discard(self)
        self._lock.release()

    def remove_if_unused(self) -> None:
        """Release the folder. If a new run never logged anything there, free it for another try."""
        is_ours = self._is_new and not self._is_closed and self.is_in_place()
        self.close()
        if is_ours and not self._has_any(METRICS, EPISODES, CHECKPOINTS):
            for name in (CONFIG, LOCK_FILE):
                (self.path / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                self.path.rmdir()

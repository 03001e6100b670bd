"""The run folder: its settings, its JSON-lines logs and its media."""

import contextlib
import functools
import importlib.metadata
import itertools
import json
import os
import platform
import re
import shutil
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import tomli_w

from rollscope.config import Config
from rollscope.errors import ConfigError, suggest
from rollscope.metrics import Media
from rollscope.plain_data import json_line
from rollscope.references import add_roots, roots
from rollscope.results import MediaFile
from rollscope.storage.config_file import ABOUT, read_toml, settings_in
from rollscope.storage.relocation import Relocation

FORMAT = 2
CONFIG, CHECKPOINTS, TENSORBOARD = "config.toml", "checkpoints", "tensorboard"
METRICS, EPISODES, EVALUATIONS = "metrics.jsonl", "episodes.jsonl", "evaluations.jsonl"
REPLAYS, MEDIA, HISTOGRAMS = "replays.jsonl", "media.jsonl", "histograms.jsonl"
STEPS, REPORT = "steps.jsonl", "report.html"
_LOGS = (METRICS, EPISODES, EVALUATIONS, REPLAYS, MEDIA, HISTOGRAMS, STEPS)
# What a run did after the checkpoint that it was resumed from.
DISCARDED = "discarded"
_LOCK = ".lock"
_OPEN: "weakref.WeakValueDictionary[Path, RunFolder]" = weakref.WeakValueDictionary()
_ITERATION = re.compile(rb'"iteration": ?(\d+)')


def safe_name(name: object) -> str:
    """Return a user's text as a short part of a file name that stays in its folder on any system."""
    return re.sub(r"[^\w.-]+", "_", str(name)).strip("._-")[:48] or "_"


@functools.cache
def versions() -> dict[str, str]:
    """Return the versions that a run's results depend on."""
    found = {"python": platform.python_version()}
    for package in ("rollscope", "numpy", "gymnasium", "torch", "pettingzoo", "ray"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def newer_format(path: Path, found: object) -> str | None:
    """Return the message for a file that this release cannot read, or None if it can."""
    if isinstance(found, int) and found <= FORMAT:
        return None
    return f"{path} has format {found}, from a newer release; this one reads format {FORMAT}. Upgrade rollscope."


def stored_settings(run: Path) -> dict[str, Any]:
    """Return a run's `config.toml` as it is written. No code that it names is imported."""
    if not os.path.isfile(run / CONFIG):
        raise ConfigError(f"{run} is not a run folder: it has no {CONFIG}.{_runs_near(run)}")
    document = read_toml(run / CONFIG)
    if message := newer_format(run / CONFIG, document.get(ABOUT, {}).get("format", FORMAT)):
        raise ConfigError(message)
    return document


def _runs_near(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file() and (path.parent / CONFIG).is_file():
            return f" Give the folder, {path.parent}."
        folder = path if path.is_dir() else path.parent
        if runs := [each.parent for each in itertools.islice(folder.glob(f"*/{CONFIG}"), 1000)]:
            return f" {suggest(path, runs, limit=8)}"
    return ""


def relocated_settings(run: Path) -> dict[str, Any]:
    """Return a run's encoded settings, with its code and its baselines named where they are now."""
    document = stored_settings(run)
    about = document.pop(ABOUT, {})
    relocation = Relocation(about.get("folder"), run)
    add_roots(relocation.roots(about.get("roots", ())))
    return relocation.settings(document)


def run_settings(run: Path) -> dict[str, Any]:
    """Return the settings that a run was made with, with `run_dir` set to where it is now."""
    return settings_in(relocated_settings(run), run) | {"run_dir": run}


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield a log's records one at a time. A last line that a crash or a running writer left torn is skipped."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line.decode("utf-8-sig" if number == 1 else "utf-8"))
            except (ValueError, RecursionError):
                record = None
            if isinstance(record, dict):
                yield record
            # Reading on would meet the rest of this line, once a running writer has added it.
            if not line.endswith(b"\n"):
                return
            if not isinstance(record, dict) and line.strip():
                if file.read(1):
                    raise ConfigError(f"Line {number} of {path} is not valid JSON. Mend or remove it.")
                return


def output_path(given: str | os.PathLike[str] | None, run: Path, name: str) -> Path:
    """Return where a report or an export goes: `given`, or `name` in the folder `given` or else in the run."""
    path = run if given is None else Path(given).expanduser()
    if path.suffix in (".jsonl", ".toml") and not os.path.isdir(path):
        raise ConfigError(f"{path} is named like a run's own files, and is left as it is. Choose a name like {name}.")
    return path / name if os.path.isdir(path) else path


@contextlib.contextmanager
def text_output(path: Path) -> Iterator[IO[str]]:
    """Open a UTF-8 file that takes its place only when it is whole."""
    # A device or a pipe, such as /dev/stdout, is written to and never replaced.
    direct = os.path.exists(path) and (path.is_relative_to("/dev") or not path.is_file())
    partial = path if direct else path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
        if not direct:
            partial.replace(path)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another place with --output.") from None
    finally:
        if not direct:
            with contextlib.suppress(OSError):
                partial.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file that is either whole or absent."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def save_media(run: Path, media: Media, section: str, iteration: int, env_steps: int) -> MediaFile:
    """Write a video or an image under a name that no other has."""
    folder = run / ("images" if media.suffix == ".png" else "videos")
    folder.mkdir(exist_ok=True)
    stem = f"{iteration:06d}-{safe_name(media.episode_id or media.name)}"
    names = (f"{stem}{f'-{number}' if number > 1 else ''}{media.suffix}" for number in itertools.count(1))
    path = next(folder / name for name in names if not (folder / name).exists())
    write_atomically(path, media.data)
    return MediaFile(f"{section}/{media.name}", path, iteration, env_steps, media.episode_id)


def _new_path(env: Any) -> Path:
    name = safe_name(
        env.rpartition(":")[2].rpartition("/")[2] if isinstance(env, str) else getattr(env, "__name__", "env")
    )
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (path := Path("runs", stem if number == 1 else f"{stem}-{number}")).mkdir()
            break
    return path


class RunFolder:
    """A run folder that this process has locked, and appends to."""

    def __init__(self, config: Config, *, resume: bool) -> None:
        self._files: dict[str, IO[bytes]] = {}
        self._lock: IO[bytes] | None = None
        self._is_new, self.handed_over = not resume, False
        self._recorded: Mapping[str, Any] | None = None
        try:
            self.shown = config.run_dir.expanduser() if config.run_dir else _new_path(config.env)
            self.path = self.shown.resolve()
            self.path.mkdir(parents=True, exist_ok=True)
            if resume and self.path in _OPEN:
                _OPEN[self.path].hand_over()
            # Closing any handle on the file would give up this process's lock.
            if self.path not in _OPEN:
                self._take_lock()
        except OSError as error:
            raise ConfigError(f"Cannot use {error.filename} as the run folder: {error.strerror}.") from None
        if not resume and any((self.path / name).exists() for name in (CONFIG, METRICS, EPISODES, CHECKPOINTS)):
            self.close()
            raise ConfigError(
                f"{self.shown} already holds a run, and is left as it is. Go on with `rollscope resume {self.shown}` "
                "or rs.Trainer.resume(config), or choose another run_dir."
            )
        _OPEN[self.path] = self

    def hand_over(self) -> None:
        """Give the folder to a trainer that resumes it in this process, as a notebook's next cell may."""
        self.handed_over, self._is_new = True, False
        self.close()

    def _take_lock(self) -> None:
        if os.name != "posix":
            return
        import fcntl

        self._lock = (self.path / _LOCK).open("ab")
        try:
            # Unlike flock, this lock is not inherited by the simulators that an env forks.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            self._lock.close()
            raise ConfigError(f"{self.shown} holds a run that another process is training. Let it end first.") from None
        except OSError:
            # Some network file systems have no locks.
            return

    def write_config(self, settings: Mapping[str, Any]) -> None:
        """Record encoded settings, defaults included, so that a later release's defaults cannot change the run."""
        if settings is self._recorded:
            return
        about = {"format": FORMAT, "folder": str(self.path), "roots": roots(), "versions": versions()}
        write_atomically(self.path / CONFIG, tomli_w.dumps({**settings, ABOUT: about}).encode())
        self._recorded = settings

    def append(self, log: str, records: Iterable[Any]) -> None:
        """Add lines to a log, and hand them to the system, so that they outlive this process."""
        self.append_lines(log, ["".join(map(json_line, records))])

    def append_lines(self, log: str, texts: Iterable[str]) -> None:
        """Do the same with texts that are whole JSON lines already."""
        if log not in self._files:
            self._files[log] = (self.path / log).open("ab")
        self._files[log].writelines(text.encode() for text in texts)
        self._files[log].flush()

    def add_media(self, media: Media, section: str, iteration: int, env_steps: int) -> MediaFile:
        """Save a video or an image, and list it."""
        file = save_media(self.path, media, section, iteration, env_steps)
        line = {"iteration": iteration, "env_steps": env_steps, "key": file.key, "episode_id": file.episode_id}
        self.append(MEDIA, [line | {"file": file.path.relative_to(self.path).as_posix()}])
        return file

    def rewind(self, iteration: int) -> None:
        """Move aside whatever came after an iteration, so that no iteration is logged twice."""
        self._close_logs()
        for log in filter(Path.exists, (self.path / name for name in _LOGS)):
            self._rewind_log(log, iteration)
        for folder in ("videos", "images", CHECKPOINTS):
            for path in list((self.path / folder).glob("[0-9]*")):
                if (number := path.name.partition("-")[0]).isdigit() and int(number) > iteration:
                    self._discard(path)
        if replays := list((self.path / "videos").glob("replay-*")):
            kept = {f"replay-{safe_name(line['id'])}" for line in read_lines(self.path / REPLAYS)}
            for path in (each for each in replays if each.stem not in kept):
                self._discard(path)

    def _discard(self, path: Path) -> None:
        (aside := self.path / DISCARDED / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(aside / f"{time.time_ns()}-{path.name}")

    def _rewind_log(self, log: Path, iteration: int) -> None:
        with log.open("r+b") as file:
            offset = 0
            for line in file:
                match = _ITERATION.search(line)
                if not line.endswith(b"\n") or (match and int(match[1]) > iteration):
                    break
                offset += len(line)
            else:
                return
            (self.path / DISCARDED).mkdir(exist_ok=True)
            file.seek(offset)
            with (self.path / DISCARDED / f"{time.time_ns()}-{log.name}.txt").open("wb") as aside:
                shutil.copyfileobj(file, aside)
            file.truncate(offset)

    def _close_logs(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def close(self, *, unused: bool = False) -> None:
        """Release the folder. If the run never logged anything, free it for another try."""
        self._close_logs()
        if (
            unused
            and self._is_new
            and not any((self.path / name).exists() for name in (METRICS, EPISODES, CHECKPOINTS))
        ):
            for name in (CONFIG, _LOCK):
                (self.path / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                self.path.rmdir()
        if _OPEN.get(self.path) is self:
            del _OPEN[self.path]
        if self._lock:
            self._lock.close()

"""Reading and writing files so that a crash does no harm.

A file or folder is written under a temporary name and then renamed, so it is whole or absent. A log is appended to,
so its last line may be torn: readers skip that line, and writers repair it first.
"""

import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from rollscope.errors import ConfigError
from rollscope.utils.busy_files import when_free

# Starts the name of a folder that is being written or deleted.
PARTIAL_FOLDER_PREFIX = ".partial-"

_MAX_NAME_LENGTH = 48
# Windows takes these for devices, even with a suffix.
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com[0-9¹²³]|lpt[0-9¹²³])(\.|$)", re.IGNORECASE)
_FIRST_READ_BYTES = 256


def safe_name(name: object) -> str:
    """Return a user's text as a short part of a file name that stays in its folder on any system."""
    cleaned = re.sub(r"[^\w.-]+", "_", str(name)).strip("._-")
    if not cleaned or _DEVICE_NAME.match(cleaned):
        cleaned = f"_{cleaned}"
    # Windows drops a dot at the end of a name.
    return cleaned[:_MAX_NAME_LENGTH].rstrip(".")


def numbered_names(stem: str) -> Iterator[str]:
    """Yield `stem`, `stem-2`, `stem-3` and so on without end, for finding a name that is free."""
    yield stem
    for number in itertools.count(2):
        yield f"{stem}-{number}"


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. If the `with` body succeeds, that file replaces `path` in one step."""
    # The process id keeps apart two processes that write the same file.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        when_free(partial.replace, path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill. If the `with` body succeeds, it is renamed to `path` in one step.

    `path` must be absent or an empty folder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not `mkdtemp`, whose folders other users cannot read. On Windows no `chmod` undoes that.
    partial = path.parent / f"{PARTIAL_FOLDER_PREFIX}{secrets.token_hex(4)}"
    partial.mkdir()
    try:
        partial.chmod((path.parent.stat().st_mode & 0o777) | 0o700)
        yield partial
        # Windows renames nothing onto a folder, even an empty one.
        with contextlib.suppress(FileNotFoundError):
            when_free(path.rmdir)
        when_free(partial.rename, path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_atomically(path: Path, data: bytes) -> None:
    """Write bytes to a file. If that fails or is cut short, the file stays as it was."""
    with atomic_file(path) as partial:
        partial.write_bytes(data)


def write_and_sync(path: Path, data: bytes) -> None:
    """Write bytes to a file, and wait until they are on the disk, so that they outlast a power cut."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def output_path(given: str | os.PathLike[str] | None, run: Path, name: str) -> Path:
    """Return the file that a report, an export or a video goes to.

    Args:
        given: The user's choice of a file or of an existing folder. None stands for the run folder.
        run: The run folder.
        name: The name that the file gets in a folder.

    Raises:
        ConfigError: If the file could be one of a run's logs, or its settings.
    """
    path = run if given is None else Path(given).expanduser()
    if os.path.isdir(path):
        return path / name
    if path.suffix in (".jsonl", ".toml"):
        raise ConfigError(f"{path} is named like a run's own files, and is left as it is. Choose a name like {name}.")
    return path


@contextlib.contextmanager
def text_output(path: Path) -> Iterator[IO[str]]:
    """Open a UTF-8 file at a path that the user chose. It appears only once it is whole.

    Raises:
        ConfigError: If it cannot be written.
    """
    # A device or a pipe, such as /dev/stdout, is written to and never replaced.
    is_stream = os.path.exists(path) and (path.is_relative_to("/dev") or not path.is_file())
    destination = contextlib.nullcontext(path) if is_stream else atomic_file(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with destination as target, target.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
    except OSError as error:
        cure = "Close any program that has it open, or choose" if isinstance(error, PermissionError) else "Choose"
        raise ConfigError(f"Cannot write {path}: {error.strerror}. {cure} another place with --output.") from None


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield a log's records one at a time. A last line that a crash or a running writer left torn is skipped.

    Raises:
        ConfigError: If any other line is damaged.
    """
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            # An editor may have put a byte order mark at the start.
            record = _parse_record(line, "utf-8-sig" if number == 1 else "utf-8")
            if record is not None:
                yield record
            if not line.endswith(b"\n"):
                # Reading on would meet the rest of this line, once a running writer has added it.
                return
            if record is None and line.strip():
                is_last_line = not file.read(1)
                if is_last_line:
                    return
                raise ConfigError(f"Line {number} of {path} is not valid JSON. Mend or remove it.")


def _parse_record(line: bytes, encoding: str) -> dict[str, Any] | None:
    """Return the JSON object on a line, or None if it holds none."""
    try:
        record = json.loads(line.decode(encoding))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def mend_last_line(log: Path) -> None:
    """Make a log end with a line end, so that the next line does not join one that a crash or a full disk tore.

    A last line that lacks only its line end gets one. One that is cut off earlier is removed.
    """
    with contextlib.suppress(FileNotFoundError), when_free(lambda: log.open("r+b")) as file:
        unfinished = _after_last_line_end(file)
        if not unfinished:
            return
        size = file.seek(0, os.SEEK_END)
        try:
            json.loads(unfinished)
        except ValueError:
            file.truncate(size - len(unfinished))
        else:
            file.write(b"\n")


def _after_last_line_end(file: IO[bytes]) -> bytes:
    """Return what follows a file's last line end. A log may be large, so it is read backwards, in growing pieces."""
    start = file.seek(0, os.SEEK_END)
    tail = b""
    while start > 0 and b"\n" not in tail:
        piece_size = min(start, max(len(tail), _FIRST_READ_BYTES))
        start = file.seek(start - piece_size)
        tail = file.read(piece_size) + tail
    return tail.rpartition(b"\n")[2]

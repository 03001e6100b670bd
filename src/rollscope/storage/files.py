"""Reading and writing single files, so that a crash leaves each whole."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from rollscope.errors import ConfigError


def safe_name(name: object) -> str:
    """Return a user's text as a short part of a file name that stays in its folder on any system."""
    return re.sub(r"[^\w.-]+", "_", str(name)).strip("._-")[:48] or "_"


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


def mend_last_line(log: Path) -> None:
    """Make a log end with a line end, so that the next line does not join one that a crash or a full disk tore."""
    with contextlib.suppress(FileNotFoundError), log.open("r+b") as file:
        start, tail = file.seek(0, os.SEEK_END), b""
        while start and b"\n" not in tail:
            size = min(start, len(tail) or 256)
            start = file.seek(start - size)
            tail = file.read(size) + tail
        last = tail.rpartition(b"\n")[2]
        if not last:
            return
        try:
            json.loads(last)
        except ValueError:
            file.truncate(file.seek(-len(last), os.SEEK_END))
        else:
            file.seek(0, os.SEEK_END)
            file.write(b"\n")

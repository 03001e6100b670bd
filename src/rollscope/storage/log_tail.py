"""Reading only parts of a log: the lines that are new, or those that hold some text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from rollscope.errors import ConfigError

# The file is open only while about this much is read. On Windows, an open file can get in a trainer's way.
_CHUNK_BYTES = 2**20
# This much of what was last read must still be in its place, or the log has been rewritten.
_REMEMBERED_BYTES = 512


class LogRewritten(Exception):
    """What was read of a log no longer holds, as after a resume from an earlier checkpoint."""


class LogTail:
    """Follows a log that may still be growing. As in `read_lines`, a torn last line is passed over."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        """How many bytes have been read."""
        self._line_ends = 0
        self._last_bytes = b""
        self._seen_stat: tuple[int, int] | None = None

    def size(self) -> int:
        """Return how many bytes the log has now."""
        size, _ = self._stat()
        return size

    def read(self) -> list[dict[str, Any]]:
        """Return the next records, about a megabyte of them. There are none if nothing is new.

        Raises:
            LogRewritten: If the part that was read has changed.
            ConfigError: If a line other than the last is damaged.
        """
        stat = self._stat()
        if stat == self._seen_stat:
            return []
        records = []
        lines, has_more = self._next_lines()
        for place, line in enumerate(lines, start=1):
            record = _parse(line)
            if record is not None:
                records.append(record)
            elif line.strip():
                if place == len(lines):
                    # A writer will finish or remove it. If more follows, it is the first line of the next call.
                    break
                if records:
                    return records
                raise ConfigError(f"Line {self._line_ends + 1} of {self.path} is not valid JSON. Mend or remove it.")
            self.offset += len(line)
            self._line_ends += line.endswith(b"\n")
            self._last_bytes = (self._last_bytes + line)[-_REMEMBERED_BYTES:]
        if not has_more:
            self._seen_stat = stat
        return records if records or not has_more else self.read()

    def _stat(self) -> tuple[int, int]:
        try:
            stat = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return 0, 0
        return stat.st_size, stat.st_mtime_ns

    def _next_lines(self) -> tuple[list[bytes], bool]:
        """Return some unread lines, at least two if there are two, and whether more follow them."""
        try:
            with self.path.open("rb") as file:
                self._seek_to_unread(file)
                lines = file.readlines(_CHUNK_BYTES)
                # After an unfinished line, reading on would meet the rest of it, once a writer has added that.
                if lines and lines[-1].endswith(b"\n") and (line := file.readline()):
                    lines.append(line)
                has_more = bool(lines) and lines[-1].endswith(b"\n") and bool(file.read(1))
                # A rewind may have come in the middle of the reading.
                self._seek_to_unread(file)
        except (FileNotFoundError, NotADirectoryError):
            if self.offset:
                raise LogRewritten from None
            return [], False
        return lines, has_more

    def _seek_to_unread(self, file: IO[bytes]) -> None:
        file.seek(self.offset - len(self._last_bytes))
        if file.read(len(self._last_bytes)) != self._last_bytes:
            raise LogRewritten


def lines_holding(path: Path, text: str) -> Iterator[dict[str, Any]]:
    """Yield the records of a log that have `text` as a key or a value, and parse no others."""
    if not path.is_file():
        return
    needle = json.dumps(text).encode()
    with path.open("rb") as file:
        for line in file:
            if needle in line and (record := _parse(line)) is not None:
                yield record


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None

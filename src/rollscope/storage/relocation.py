"""Following a run whose project has been moved or copied.

A run records absolute paths, its own among them. Each is first sought at the same place relative to the run.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rollscope.config.encoding import map_locations
from rollscope.config.section import Section

_FILE_REFERENCE = re.compile(r"(.+\.py)(:[\w.]+)")


class Relocation:
    """From the folder in which some settings were written to the one in which they are now."""

    def __init__(self, written_in: str | None, now: Path) -> None:
        self._now = now.resolve()
        self._then = written_in or str(self._now)

    def _path(self, path: str) -> str:
        if not os.path.isabs(path) or self._then == str(self._now):
            return path
        try:
            moved = os.path.normpath(self._now / os.path.relpath(path, self._then))
        except ValueError:
            # Windows has no relative path between drives.
            return path
        return moved if os.path.exists(moved) else path

    def roots(self, folders: Iterable[str]) -> list[str]:
        """Return the folders to import from, each after its counterpart here."""
        return [each for folder in folders for each in (self._path(folder), folder)]

    def settings(self, section: type[Section], encoded: dict[str, Any]) -> dict[str, Any]:
        """Return a section's encoded settings, with code and other runs named where they are now."""
        return map_locations(section, encoded, self._location)

    def _location(self, text: str) -> str:
        reference = _FILE_REFERENCE.fullmatch(text)
        return self._path(reference[1]) + reference[2] if reference else self._path(text)

"""Following a run whose project has been moved or copied.

A run records absolute paths, its own among them. Each is first sought at the same place relative to the run. They
are written as on the system that recorded them, which need not be this one.
"""

import ntpath
import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

from rollscope.config.locations import map_locations
from rollscope.config.section import Section

_FILE_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>[\w.]+)")


class Relocation:
    """Translates the paths that a run or a checkpoint has recorded to where those files are at present."""

    def __init__(self, recorded_folder: str | None, current_folder: Path) -> None:
        """Take the folder's path as it was recorded, or None if it was not, and its path at present."""
        self._current_folder = current_folder.resolve()
        self._recorded_folder = recorded_folder or str(self._current_folder)

    def settings(self, section: type[Section], encoded: dict[str, Any]) -> dict[str, Any]:
        """Return a section's encoded settings, with the code and the other runs that they name at their new paths."""
        return map_locations(section, encoded, self._relocate_location)

    def roots(self, recorded_roots: Iterable[str]) -> list[str]:
        """Return the folders to import from: for each that was recorded, its new path and then its old one."""
        folders = []
        for root in recorded_roots:
            folders.append(self._relocate_path(root))
            folders.append(root)
        return folders

    def _relocate_location(self, location: str) -> str:
        """Translate a path, or the path in `file.py:name`."""
        reference = _FILE_REFERENCE.fullmatch(location)
        if reference is None:
            return self._relocate_path(location)
        return f"{self._relocate_path(reference['file'])}:{reference['name']}"

    def _relocate_path(self, path: str) -> str:
        """Return the same place relative to the current folder if something is there, and otherwise `path`."""
        has_moved = self._recorded_folder != str(self._current_folder)
        was_on_windows = PureWindowsPath(self._recorded_folder).is_absolute()
        recorded_paths = ntpath if was_on_windows else posixpath
        if not has_moved or not recorded_paths.isabs(path):
            return path
        try:
            relative = recorded_paths.relpath(path, self._recorded_folder)
        except ValueError:
            # Windows has no relative path between drives.
            return path
        new_path = os.path.normpath(self._current_folder.joinpath(*relative.split(recorded_paths.sep)))
        return new_path if os.path.exists(new_path) else path


def is_absolute_on_any_system(path: str) -> bool:
    """Say whether a recorded path starts at the root of Linux or macOS, or at a drive or a share of Windows."""
    return posixpath.isabs(path) or PureWindowsPath(path).is_absolute()

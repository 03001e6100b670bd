"""A run's videos and images: finding them, and putting them inside the page or linking them from it."""

import base64
import contextlib
import os
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from rollscope.report.limits import PageData, evenly_spaced, shortened
from rollscope.storage.layout import IMAGES, VIDEOS

MIME_TYPES = {".mp4": "video/mp4", ".webm": "video/webm", ".png": "image/png"}
# A multiple of 3, so that chunks of base 64 join without padding.
_CHUNK_BYTES = 3 * 2**18


@dataclass(frozen=True)
class MediaItem:
    """One video or image. Those of one run that share a key form a series."""

    path: Path
    key: str
    iteration: int | None = None
    env_steps: int | None = None
    episode_id: str | None = None

    def size(self) -> int:
        """Return the file's size in bytes, or 0 if it has gone."""
        with contextlib.suppress(OSError):
            return self.path.stat().st_size
        return 0

    def for_page(self, link: str) -> PageData:
        """Describe the item for a page that reaches its file by `link`."""
        return {
            "key": shortened(self.key),
            "type": MIME_TYPES[self.path.suffix],
            "link": link,
            "name": self.path.name,
            "iteration": self.iteration,
            "env_steps": self.env_steps,
            "episode": self.episode_id,
        }


def link_from(folder: Path, file: Path) -> str:
    """Return the URL of a file, for a page that lies in `folder`."""
    try:
        relative_path = Path(os.path.relpath(file, folder))
        return "./" + urllib.parse.quote(os.fsencode(relative_path.as_posix()))
    except ValueError:
        # On Windows, no relative path leads to another drive.
        return file.as_uri()


def file_in_run(run: Path, relative_path: str) -> Path | None:
    """Return the real path of a video or an image, or None if it is none, is gone, or lies outside the run."""
    with contextlib.suppress(OSError, ValueError):
        path = (run / relative_path).resolve()
        if path.suffix in MIME_TYPES and path.is_relative_to(run.resolve()) and path.is_file():
            return path
    return None


class MediaList:
    """A run's videos and images that still exist."""

    def __init__(self, run: Path, max_shown: int) -> None:
        self.episode_ids: set[str] = set()
        """The episodes that have one."""
        self._run = run
        self._max_shown = max_shown
        # Both by the path within the run. `rollscope replay` and `rollscope evaluate --video` touch no log.
        self._logged: dict[str, MediaItem] = {}
        self._unlogged: dict[str, MediaItem] = {}
        self._listed_files: set[str] = set()
        self._folder_stamps: list[int] = []
        self._shown: list[MediaItem] | None = None

    @property
    def count(self) -> int:
        """How many there are."""
        return len(self._logged) + len(self._unlogged)

    def add(self, line: Mapping[str, Any]) -> None:
        """Take one line of `media.jsonl`."""
        # A log that names a file elsewhere must not get that file into a page that is passed on.
        if path := file_in_run(self._run, line["file"]):
            item = MediaItem(path, line["key"], line["iteration"], line["env_steps"], line.get("episode_id"))
            self._unlogged.pop(line["file"], None)
            self._keep(self._logged, line["file"], item)

    def _keep(self, items: dict[str, MediaItem], file: str, item: MediaItem) -> None:
        items.setdefault(file, item)
        self._shown = None
        if item.episode_id:
            self.episode_ids.add(item.episode_id)

    def look_for_files(self) -> None:
        """Add the videos that no log lists, and drop what has been deleted."""
        folders = [folder for folder in (self._run / VIDEOS, self._run / IMAGES) if folder.is_dir()]
        stamps = [folder.stat().st_mtime_ns for folder in folders]
        if stamps == self._folder_stamps:
            return
        self._folder_stamps = stamps
        files = {f"{folder.name}/{name}" for folder in folders for name in os.listdir(folder) if name[0] != "."}
        for file in self._listed_files - files:
            self._logged.pop(file, None)
            self._unlogged.pop(file, None)
            self._shown = None
        for file in sorted(files - self._listed_files - self._logged.keys()):
            if file.startswith(VIDEOS) and (path := file_in_run(self._run, file)):
                self._keep(self._unlogged, file, _unlogged_item(path))
        self._listed_files = files

    def shown(self) -> list[MediaItem]:
        """Return those that the page shows. It is the same list until they change."""
        if self._shown is None:
            self._shown = evenly_spaced([*self._logged.values(), *self._unlogged.values()], self._max_shown)
        return self._shown


def _unlogged_item(path: Path) -> MediaItem:
    # A file is named `replay-<episode id>` or `<iteration>-...`.
    prefix, _, rest = path.stem.partition("-")
    if prefix == "replay":
        return MediaItem(path, "replays", episode_id=rest)
    return MediaItem(path, "other videos", iteration=int(prefix) if prefix.isdecimal() else None)


class _RankedItem(NamedTuple):
    rank: float
    item: MediaItem


def choose_embedded(media_by_run: Sequence[Sequence[MediaItem]], max_bytes: float) -> list[MediaItem]:
    """Return the items that go inside the page, up to `max_bytes` in all."""
    ranked = []
    for run_media in media_by_run:
        for series in _group_by_key(run_media):
            for index_from_end, item in enumerate(reversed(series)):
                ranked.append(_RankedItem(_rank(index_from_end, len(series)), item))
    ranked.sort(key=lambda ranked_item: ranked_item.rank)

    chosen: list[MediaItem] = []
    bytes_left = max_bytes
    for _, item in ranked:
        size = item.size()
        if size <= bytes_left:
            chosen.append(item)
            bytes_left -= size
    return chosen


def _group_by_key(items: Sequence[MediaItem]) -> list[list[MediaItem]]:
    by_key: dict[str, list[MediaItem]] = {}
    for item in items:
        by_key.setdefault(item.key, []).append(item)
    return list(by_key.values())


def _rank(index_from_end: int, series_length: int) -> float:
    """Rank an item of a series, lowest first: the last, then the first, then those that halve the gaps between."""
    if index_from_end == 0:
        return 0.0
    if index_from_end == series_length - 1:
        return 0.5
    # The largest power of two that divides the index. So every 8th item goes before every 4th, and so on.
    spacing = index_from_end & -index_from_end
    return series_length / spacing


def write_embedded(page: IO[str], items: Sequence[MediaItem]) -> None:
    """Write each item into the page as base 64, a chunk at a time. A file that has gone by now is left out."""
    for number, item in enumerate(items):
        try:
            source = item.path.open("rb")
        except OSError:
            continue
        with source:
            page.write(f'<script type="application/octet-stream" id="media-{number}">')
            while chunk := source.read(_CHUNK_BYTES):
                page.write(base64.b64encode(chunk).decode())
            page.write("</script>\n")

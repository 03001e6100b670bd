"""A run's videos and images: finding them, and putting them inside the page or linking them from it."""

import base64
import os
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from rollscope.report.limits import PageData, shortened
from rollscope.storage.run_reader import Run

_MIME_TYPES = {".mp4": "video/mp4", ".webm": "video/webm", ".png": "image/png"}
# A multiple of 3, so that chunks of base 64 join without padding.
_CHUNK_BYTES = 3 * 2**18


@dataclass
class MediaItem:
    """One video or image. Those of one run that share a key form a series."""

    path: Path
    key: str
    iteration: int | None = None
    env_steps: int | None = None
    episode_id: str | None = None
    embedded_number: int | None = None
    """Set by `choose_embedded` if the file's bytes go inside the page, where this number finds them."""

    def for_page(self, page_folder: Path) -> PageData:
        """Describe the item for a page that lies in `page_folder`."""
        return {
            "key": shortened(self.key),
            "type": _MIME_TYPES[self.path.suffix],
            "link": self._link_from(page_folder),
            "number": self.embedded_number,
            "iteration": self.iteration,
            "env_steps": self.env_steps,
            "episode": self.episode_id,
        }

    def _link_from(self, folder: Path) -> str:
        try:
            relative_path = Path(os.path.relpath(self.path, folder))
            return "./" + urllib.parse.quote(os.fsencode(relative_path.as_posix()))
        except ValueError:
            # On Windows, no relative path leads to another drive.
            return self.path.as_uri()


def find_media(run: Run) -> list[MediaItem]:
    """Return a run's videos and images that still exist, each once, with their paths resolved."""
    run_folder = run.path.resolve()
    by_path: dict[Path, MediaItem] = {}
    for item in [*_logged_media(run), *_files_in_videos_folder(run)]:
        item.path = item.path.resolve()
        # A log that names a file elsewhere must not get that file into a page that is passed on.
        if item.path.suffix in _MIME_TYPES and item.path.is_relative_to(run_folder) and item.path.is_file():
            by_path.setdefault(item.path, item)
    return list(by_path.values())


def _logged_media(run: Run) -> Iterator[MediaItem]:
    for line in run.read("media"):
        path = run.path / line["file"]
        yield MediaItem(path, line["key"], line["iteration"], line["env_steps"], line.get("episode_id"))


def _files_in_videos_folder(run: Run) -> Iterator[MediaItem]:
    """Yield every video, since `rollscope replay` and `rollscope evaluate --video` leave files and touch no log."""
    for path in sorted((run.path / "videos").glob("[!.]*")):
        # A file is named `replay-<episode id>` or `<iteration>-...`.
        prefix, _, rest = path.stem.partition("-")
        if prefix == "replay":
            yield MediaItem(path, "replays", episode_id=rest)
        else:
            yield MediaItem(path, "other videos", iteration=int(prefix) if prefix.isdecimal() else None)


class _RankedItem(NamedTuple):
    rank: float
    item: MediaItem


def choose_embedded(media_by_run: Sequence[Sequence[MediaItem]], max_bytes: float) -> list[MediaItem]:
    """Return the items that go inside the page, up to `max_bytes` in all, and set their `embedded_number`."""
    ranked = []
    for run_media in media_by_run:
        for series in _group_by_key(run_media):
            for index_from_end, item in enumerate(reversed(series)):
                ranked.append(_RankedItem(_rank(index_from_end, len(series)), item))
    ranked.sort(key=lambda ranked_item: ranked_item.rank)

    chosen: list[MediaItem] = []
    bytes_left = max_bytes
    for _, item in ranked:
        try:
            size = item.path.stat().st_size
        except OSError:
            continue
        if size <= bytes_left:
            item.embedded_number = len(chosen)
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
    for item in items:
        try:
            source = item.path.open("rb")
        except OSError:
            continue
        with source:
            page.write(f'<script type="application/octet-stream" id="media-{item.embedded_number}">')
            while chunk := source.read(_CHUNK_BYTES):
                page.write(base64.b64encode(chunk).decode())
            page.write("</script>\n")

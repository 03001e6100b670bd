"""A run's videos and images: finding them, and putting them inside the page or linking them from it."""

import base64
import contextlib
import os
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from rollscope.report.limits import shortened, spread
from rollscope.storage.run_reader import Run

_TYPES = {".mp4": "video/mp4", ".webm": "video/webm", ".png": "image/png"}
# A multiple of 3, so that blocks of base 64 join without padding.
_BLOCK = 3 * 2**18


@dataclass
class MediaItem:
    """One video or image. `number` is set if its bytes go inside the page."""

    path: Path
    key: str
    iteration: int | None = None
    env_steps: int | None = None
    episode: str | None = None
    number: int | None = None

    def for_page(self, folder: Path) -> dict[str, Any]:
        """Describe it for a page that lies in `folder`."""
        try:
            link = "./" + urllib.parse.quote(os.fsencode(Path(os.path.relpath(self.path, folder)).as_posix()))
        except ValueError:
            # On Windows, no relative path leads to another drive.
            link = self.path.as_uri()
        where = {"iteration": self.iteration, "env_steps": self.env_steps, "episode": self.episode}
        return {
            "key": shortened(self.key),
            "type": _TYPES[self.path.suffix],
            "link": link,
            "number": self.number,
        } | where


def _listed_and_unlisted(run: Run) -> Iterator[MediaItem]:
    for line in run.read("media"):
        yield MediaItem(
            run.path / line["file"], line["key"], line["iteration"], line["env_steps"], line.get("episode_id")
        )
    # `rollscope replay` and `rollscope evaluate --video` leave files, and touch no log.
    for path in sorted((run.path / "videos").glob("[!.]*")):
        head, _, rest = path.stem.partition("-")
        if head == "replay":
            yield MediaItem(path, "replays", episode=rest)
        else:
            yield MediaItem(path, "other videos", int(head) if head.isdecimal() else None)


def find_media(run: Run, most: int) -> tuple[list[MediaItem], int]:
    """Return at most `most` files, evenly spread over the run, and how many there are."""
    folder, found = run.path.resolve(), dict[Path, MediaItem]()
    for clip in _listed_and_unlisted(run):
        path = clip.path = clip.path.resolve()
        # A log that names a file elsewhere must not get that file into a page that is passed on.
        if path.suffix in _TYPES and path.is_relative_to(folder) and path.is_file():
            found.setdefault(path, clip)
    return spread(list(found.values()), most), len(found)


def choose_embedded(runs: Sequence[Sequence[MediaItem]], room: float) -> list[MediaItem]:
    """Number the clips that fit in `room` bytes: each series' last and first, then those that halve its gaps."""
    series: dict[tuple[int, str], list[MediaItem]] = {}
    for place, clips in enumerate(runs):
        for clip in clips:
            series.setdefault((place, clip.key), []).append(clip)
    ranked = [(_rank(place, len(each)), clip) for each in series.values() for place, clip in enumerate(reversed(each))]
    chosen: list[MediaItem] = []
    for _, clip in sorted(ranked, key=lambda pair: pair[0]):
        with contextlib.suppress(OSError):
            if (size := clip.path.stat().st_size) <= room:
                clip.number, room = len(chosen), room - size
                chosen.append(clip)
    return chosen


def _rank(from_end: int, count: int) -> float:
    if from_end in (0, count - 1):
        return min(from_end, 0.5)
    return count / (from_end & -from_end)


def write_embedded(file: IO[str], clips: Sequence[MediaItem]) -> None:
    """Write each clip as base 64, a block at a time. One that has gone since it was found is left empty."""
    for clip in clips:
        try:
            source = clip.path.open("rb")
        except OSError:
            continue
        with source:
            file.write(f'<script type="application/octet-stream" id="media-{clip.number}">')
            while block := source.read(_BLOCK):
                file.write(base64.b64encode(block).decode())
            file.write("</script>\n")

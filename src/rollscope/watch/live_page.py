"""One page's data as its runs grow, and the changes that bring a browser up to date."""

import json
import os
import secrets
import threading
import time
import urllib.parse
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from rollscope.errors import ConfigError
from rollscope.report.limits import MAX_RUNS, PageData
from rollscope.report.media import MediaItem
from rollscope.report.page_data import PageState, run_id
from rollscope.report.run_summary import RunSummary
from rollscope.storage.layout import CONFIG
from rollscope.storage.run_reader import Run, load_run
from rollscope.storage.run_search import runs_in
from rollscope.watch.patches import patch_between

# A long log is read in slices of this many seconds, between which the page shows what there is.
_READING_S = 0.7
# A browser that is further behind than this many patches gets all the data again.
_KEPT_PATCHES = 20
# The folders are searched for new runs at most this often, and for at most this share of the time.
_SEARCH_EVERY_S = 1.0
_SEARCH_SHARE = 0.05


class LivePage:
    """The runs in some folders. It does nothing unless a browser asks."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._state = PageState()
        self._runs: dict[Path, Run] = {}
        self._left_out: list[str] = []
        self._next_search = 0.0
        self._lock = threading.Lock()
        # Tells this object's versions from those that a browser got from another.
        self._name = secrets.token_hex(4)
        self._version = 0
        self._data: PageData = {}
        self._patches: deque[str] = deque(maxlen=_KEPT_PATCHES)
        self._media: dict[str, tuple[list[MediaItem], list[PageData]]] = {}

    def folder_of(self, key: str) -> Path | None:
        """Return the folder of the run that has this `run_id`, if it is on the page."""
        with self._lock:
            if key not in self._state.summaries:
                self._search()
            summary = self._state.summaries.get(key)
        return None if summary is None else summary.run.path

    def news(self, since: str) -> str:
        """Read what is new, and return JSON for a browser that has the version `since`, or none.

        It holds the new `version`, and either `patches` or all the `data`.
        """
        with self._lock:
            self._refresh()
            version = json.dumps(f"{self._name}-{self._version}")
            name, _, number = since.partition("-")
            missed = self._version - int(number) if name == self._name and number.isdecimal() else -1
            if not 0 <= missed <= len(self._patches):
                return f'{{"version":{version},"data":{_to_json(self._data)}}}'
            patches = list(self._patches)[len(self._patches) - missed :]
            return f'{{"version":{version},"patches":[{",".join(patches)}]}}'

    def _refresh(self) -> None:
        self._search()
        self._state.update_until(time.monotonic() + _READING_S)
        data = self._state.for_page(self._media_of)
        data |= {"folders": [str(folder) for folder in self._folders], "left_out": self._left_out}
        if patch := patch_between(self._data, data):
            self._version += 1
            self._patches.append(_to_json(patch))
        self._data = data

    def _search(self) -> None:
        """Add the runs that have appeared. One that was given by name stays if it vanishes, and the page says so."""
        started = time.monotonic()
        if started < self._next_search:
            return
        found = {path.resolve(): path for folder in self._folders for path in runs_in(folder)}
        paths = list(found.values())
        self._left_out = []
        if len(paths) > MAX_RUNS:
            newest = set(sorted(paths, key=_start_time)[-MAX_RUNS:])
            self._left_out.append(f"These are the newest {MAX_RUNS} of {len(paths):,} runs.")
            paths = [path for path in paths if path in newest]
        runs = {path: run for path, run in self._runs.items() if path in self._folders}
        for path in paths:
            try:
                runs[path] = self._runs.get(path) or load_run(path)
            except ConfigError as error:
                self._left_out.append(str(error))
        self._runs = runs
        self._state.show(list(runs.values()))
        self._media = {key: media for key, media in self._media.items() if key in self._state.summaries}
        self._next_search = started + max(_SEARCH_EVERY_S, (time.monotonic() - started) / _SEARCH_SHARE)

    def _media_of(self, key: str, summary: RunSummary) -> list[PageData]:
        items = summary.media.shown()
        described_items, described = self._media.get(key, ([], []))
        if items is not described_items:
            known = dict(zip(described_items, described, strict=True))
            described = [known.get(item) or item.for_page(_media_link(summary.run.path, item)) for item in items]
            self._media[key] = items, described
        return described


def _media_link(run: Path, item: MediaItem) -> str:
    relative_path = Path(os.path.relpath(item.path, run.resolve())).as_posix()
    # After a rewind, another video may have the same name.
    return f"media/{run_id(run)}/{urllib.parse.quote(os.fsencode(relative_path))}?size={item.size()}"


def _start_time(run: Path) -> float:
    try:
        return (run / CONFIG).stat().st_mtime
    except OSError:
        return 0.0


def _to_json(value: object) -> str:
    return json.dumps(value, allow_nan=False, separators=(",", ":"))

"""The JSON of a page about some runs."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from rollscope.errors import ConfigError
from rollscope.report.limits import Limits, PageData
from rollscope.report.run_summary import RunSummary
from rollscope.report.settings import settings_for_page
from rollscope.storage.run_reader import Run


def run_id(folder: Path) -> str:
    """Return what stands for a run in URLs and in the page's view. It stays the same as other runs come and go."""
    return hashlib.sha256(os.fsencode(os.path.abspath(folder))).hexdigest()[:10]


class PageState:
    """Follows the logs of the runs on one page."""

    def __init__(self) -> None:
        self.summaries: dict[str, RunSummary] = {}
        """By `run_id`."""
        self._limits = Limits()
        self._problems: dict[str, str] = {}
        self._runs_described: list[Run] = []
        self._names: list[str] = []
        self._settings: PageData = {}

    def show(self, runs: Sequence[Run]) -> None:
        """Choose the runs. What has been read of those that stay is kept, unless they must now share less room."""
        limits = Limits().shared_by(len(runs))
        kept = self.summaries if limits == self._limits else {}
        self._limits = limits
        self.summaries = {}
        for run in runs:
            self.summaries[run_id(run.path)] = kept.get(run_id(run.path)) or RunSummary(run, limits)

    def update(self) -> None:
        """Read all that is new. Raises ConfigError if a run cannot be read."""
        for summary in self.summaries.values():
            summary.update()

    def update_until(self, deadline: float) -> None:
        """Read what is new, for about as long as there is time. A run that cannot be read says why on the page."""
        for key, summary in self.summaries.items():
            try:
                # A run that comes after the deadline still reads a little, so that a long log holds up no other.
                summary.update(deadline)
                self._problems.pop(key, None)
            except ConfigError as error:
                self._problems[key] = str(error)

    def for_page(self, media_of: Callable[[str, RunSummary], list[PageData]]) -> PageData:
        """Return the page's data. `media_of` describes the videos and images of a run, given its id and its summary."""
        runs = [summary.run for summary in self.summaries.values()]
        if runs != self._runs_described or not self._settings:
            self._runs_described = runs
            self._names = _distinct_names([run.path for run in runs])
            self._settings = settings_for_page(runs, self._limits.settings)
        run_data = []
        for name, (key, summary) in zip(self._names, self.summaries.items(), strict=True):
            about = {"id": key, "name": name, "problem": self._problems.get(key), "media": media_of(key, summary)}
            run_data.append(about | summary.for_page())
        return {"runs": run_data, **self._settings}


def _distinct_names(folders: Sequence[Path]) -> list[str]:
    """Return the folders' names, with as many parents as it takes to tell them apart."""
    parts_by_folder = [Path(os.path.abspath(folder)).parts for folder in folders]
    names: list[str] = []
    for depth in range(1, max(map(len, parts_by_folder), default=0) + 1):
        names = [Path(*parts[-depth:]).as_posix() for parts in parts_by_folder]
        if len(set(names)) == len(names):
            break
    return names

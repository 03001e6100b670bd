"""Writing the report: the runs' data, the chart code and the videos, in one file."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rollscope.errors import ConfigError
from rollscope.report.limits import MAX_RUNS, PageData
from rollscope.report.markup import report_markup
from rollscope.report.media import choose_embedded, link_from, write_embedded
from rollscope.report.page_data import PageState
from rollscope.report.run_summary import RunSummary
from rollscope.storage.files import output_path, text_output
from rollscope.storage.layout import REPORT
from rollscope.storage.run_reader import load_run
from rollscope.storage.run_search import StrPath, find_runs, flat_paths

EMBED_MB = 25.0


class WrittenReport(NamedTuple):
    """A report, and what did not fit into it."""

    path: Path
    linked_count: int
    """How many of its videos and images lie outside it."""
    media_mb: float
    """The size of all of them, inside and outside."""


def write_report(*runs: StrPath | Iterable[StrPath], output: StrPath | None = None, embed_mb: float = EMBED_MB) -> Path:
    """Write one offline HTML page about one or more runs. A run may still be going, or may have been killed.

    Args:
        *runs: Run folders, folders of runs, or lists of these. Up to 500 runs are overlaid, and those that differ only
            in their seed share a curve.
        output: The file to write. The default is `report.html` in the first folder.
        embed_mb: How many megabytes of videos and images go inside the page. The rest are linked.

    Returns:
        The path of the page.

    Raises:
        ConfigError: A folder holds no run, a log cannot be read, there are too many runs, or `embed_mb` is negative.
    """
    return write_page(flat_paths(runs, "A report"), output, embed_mb).path


def write_page(folders: Sequence[Path], output: StrPath | None, embed_mb: float) -> WrittenReport:
    """Do the work of `write_report`."""
    # Written this way round, it refuses NaN too.
    if not embed_mb >= 0:
        raise ConfigError(f"embed_mb should be 0 or more; it is {embed_mb}.")
    run_folders = find_runs(folders)
    if len(run_folders) > MAX_RUNS:
        raise ConfigError(f"A report overlays at most {MAX_RUNS} runs, and was given {len(run_folders)}. Make several.")
    page_path = output_path(output, folders[0], REPORT)
    page_folder = Path(os.path.realpath(page_path.parent))
    state = PageState()
    state.show([load_run(folder) for folder in run_folders])
    state.update()

    media_by_run = [summary.media.shown() for summary in state.summaries.values()]
    embedded = choose_embedded(media_by_run, max_bytes=embed_mb * 1e6)
    numbers = {item.path: number for number, item in enumerate(embedded)}

    def media_of(_: str, summary: RunSummary) -> list[PageData]:
        items = summary.media.shown()
        return [item.for_page(link_from(page_folder, item.path)) | {"number": numbers.get(item.path)} for item in items]

    data = state.for_page(media_of) | {"written_at": time.time()}
    markup = report_markup("rollscope", data)
    with text_output(page_path) as page:
        page.write(markup.start)
        write_embedded(page, embedded)
        page.write(markup.end)
    all_media = [item for items in media_by_run for item in items]
    return WrittenReport(page_path, len(all_media) - len(embedded), sum(item.size() for item in all_media) / 1e6)

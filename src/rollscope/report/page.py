"""Writing the page: its markup, the runs' data, the chart code and the videos, in one file."""

import html
import importlib.resources
import importlib.util
import json
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from rollscope.errors import ConfigError, brief
from rollscope.report.limits import Limits, PageData
from rollscope.report.media import MediaItem, choose_embedded, write_embedded
from rollscope.report.run_summary import RunSummary
from rollscope.report.settings import limit_rows, setting_rows
from rollscope.storage.files import output_path, text_output
from rollscope.storage.layout import REPORT
from rollscope.storage.run_reader import Run, load_run

EMBED_MB = 25.0
MAX_RUNS = 20

# They are joined into one script in this order, and share its scope.
_SCRIPTS = (
    "data.js",
    "format.js",
    "dom.js",
    "plots.js",
    "charts.js",
    "summary.js",
    "games.js",
    "metrics.js",
    "comparisons.js",
    "media.js",
    "episodes.js",
    "time.js",
    "settings.js",
    "main.js",
)

StrPath = str | os.PathLike[str]


def write_report(*runs: StrPath | Iterable[StrPath], output: StrPath | None = None, embed_mb: float = EMBED_MB) -> Path:
    """Write one offline HTML page about one or more runs. A run may still be going, or may have been killed.

    Args:
        *runs: Run folders, or lists of them. Several runs are overlaid, up to 20.
        output: The file to write. The default is `report.html` in the first run's folder.
        embed_mb: How many megabytes of videos and images go inside the page. The rest are linked.

    Returns:
        The path of the page.

    Raises:
        ConfigError: A folder holds no run, a log cannot be read, there are too many runs, or `embed_mb` is negative.
    """
    # Written this way round, it refuses NaN too.
    if not embed_mb >= 0:
        raise ConfigError(f"embed_mb should be 0 or more; it is {embed_mb}.")
    loaded_runs = _load_runs(runs)
    page_path = output_path(output, loaded_runs[0].path, REPORT)
    page_folder = Path(os.path.realpath(page_path.parent))
    limits = Limits().shared_by(len(loaded_runs))

    summaries = [_summarize(run, limits) for run in loaded_runs]
    # This numbers the media, so it comes before `for_page`.
    embedded = choose_embedded([summary.media for summary in summaries], max_bytes=embed_mb * 1e6)
    names = _distinct_names([run.path for run in loaded_runs])
    run_data = [{"name": name, **summary.for_page(page_folder)} for name, summary in zip(names, summaries, strict=True)]
    settings = setting_rows(loaded_runs)
    data: PageData = {
        "written_at": time.time(),
        "runs": run_data,
        "settings": limit_rows(settings, limits.settings),
        "settings_in_all": len(settings),
    }
    with text_output(page_path) as page:
        _write_html(page, f"{', '.join(names)} · rollscope", data, embedded)
    return page_path


def _load_runs(arguments: Sequence[StrPath | Iterable[StrPath]]) -> list[Run]:
    """Open the run folders among `write_report`'s arguments. One that is given twice counts once."""
    paths: list[StrPath] = []
    for argument in arguments:
        if isinstance(argument, Iterable) and not isinstance(argument, str):
            paths.extend(argument)
        else:
            paths.append(argument)
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise ConfigError(f"A report takes one or more run folders, such as trainer.run_dir, not {brief(paths)}.")
    by_folder = {run.path.resolve(): run for run in map(load_run, paths)}
    if len(by_folder) > MAX_RUNS:
        raise ConfigError(f"A report overlays at most {MAX_RUNS} runs, and was given {len(by_folder)}. Make several.")
    return list(by_folder.values())


def _summarize(run: Run, limits: Limits) -> RunSummary:
    try:
        return RunSummary(run, limits)
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"A log in {run.path} has a line that is not as rollscope wrote it ({type(error).__name__}: {error}). "
            "Mend or remove that line."
        ) from error


def _distinct_names(folders: Sequence[Path]) -> list[str]:
    """Return the folders' names, with as many parents as it takes to tell them apart."""
    parts_by_folder = [Path(os.path.abspath(folder)).parts for folder in folders]
    max_depth = max(len(parts) for parts in parts_by_folder)
    for depth in range(1, max_depth + 1):
        names = [Path(*parts[-depth:]).as_posix() for parts in parts_by_folder]
        if len(set(names)) == len(names):
            break
    return names


def _write_html(page: IO[str], title: str, data: PageData, embedded: Sequence[MediaItem]) -> None:
    """Write `assets/page.html`, with its two placeholders filled in."""
    before_title, _, rest = _read_asset("page.html").partition("<!-- title and style -->")
    body, _, after_scripts = rest.partition("<!-- data and scripts -->")
    own_scripts = "\n".join(_read_asset(name) for name in _SCRIPTS)

    page.write(before_title)
    page.write(f"<title>{html.escape(title)}</title>\n")
    page.write(f"<style>\n{_read_asset('page.css')}</style>")
    page.write(body)
    page.write(f'<script type="application/json" id="data">{_json_for_script_element(data)}</script>\n')
    write_embedded(page, embedded)
    page.write(f"<script>{_read_plotly_script()}</script>\n")
    page.write(f'<script>\n"use strict";\n{own_scripts}</script>')
    page.write(after_scripts)


def _json_for_script_element(data: PageData) -> str:
    """Return JSON with no `<` in it, so that no user's text can end the element that holds it."""
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


def _read_asset(name: str) -> str:
    return (importlib.resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _read_plotly_script() -> str:
    # Found without importing plotly, whose Python side is not used.
    spec = importlib.util.find_spec("plotly")
    if spec is not None and spec.origin:
        script = Path(spec.origin).parent / "package_data" / "plotly.min.js"
        if script.is_file():
            return script.read_text(encoding="utf-8")
    raise ConfigError("The report takes its chart code from plotly, which is missing. Run: pip install plotly")

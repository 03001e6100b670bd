"""Writing the page: its markup, the runs' data, the chart code and the videos, in one file."""

import html
import importlib.resources
import importlib.util
import json
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rollscope.errors import ConfigError, brief
from rollscope.report.limits import Allowance
from rollscope.report.media import choose_embedded, write_embedded
from rollscope.report.run_summary import RunSummary
from rollscope.report.settings import setting_rows
from rollscope.storage.files import output_path, text_output
from rollscope.storage.layout import REPORT
from rollscope.storage.run_reader import Run, load_run

EMBED_MB = 25.0
MAX_RUNS = 20
_SCRIPTS = ("dom.js", "charts.js", "metrics.js", "comparisons.js", "media.js", "episodes.js", "main.js")
_Folder = str | os.PathLike[str]


def write_report(*runs: _Folder | Iterable[_Folder], output: _Folder | None = None, embed_mb: float = EMBED_MB) -> Path:
    """Write one offline HTML page about some run folders, by default as the first's `report.html`. Return its path.

    Up to `embed_mb` megabytes of videos and images go inside the page, and the rest is linked.
    """
    if not embed_mb >= 0:
        raise ConfigError(f"embed_mb should be 0 or more; it is {embed_mb}.")
    opened = _open(runs)
    target = output_path(output, opened[0].path, REPORT)
    allowance = Allowance().shared_by(len(opened))
    digests = [_digest(run, allowance) for run in opened]
    embedded = choose_embedded([digest.clips for digest in digests], embed_mb * 1e6)
    names = _names([run.path for run in opened])
    folder = Path(os.path.realpath(target.parent))
    described = [run.settings | {"versions": run.versions} for run in opened]
    settings, settings_in_all = setting_rows(described, allowance.settings)
    data = {
        "written_at": time.time(),
        "runs": [{"name": name} | digest.for_page(folder) for name, digest in zip(names, digests, strict=True)],
        "settings": settings,
        "settings_in_all": settings_in_all,
    }
    head, _, body = _asset("page.html").partition("<!-- title and style -->")
    body, _, tail = body.partition("<!-- data and scripts -->")
    with text_output(target) as file:
        file.write(f"{head}<title>{html.escape(', '.join(names))} · rollscope</title>\n")
        file.write(f"<style>\n{_asset('page.css')}</style>{body}")
        file.write(f'<script type="application/json" id="data">{_inert_json(data)}</script>\n')
        write_embedded(file, embedded)
        file.write(f"<script>{_chart_code()}</script>\n")
        file.write(f'<script>\n"use strict";\n{"".join(map(_asset, _SCRIPTS))}</script>{tail}')
    return target


def _open(given: Sequence[Any]) -> list[Run]:
    paths = [
        each for one in given for each in (one if isinstance(one, Iterable) and not isinstance(one, str) else [one])
    ]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise ConfigError(f"A report takes one or more run folders, such as trainer.run_dir, not {brief(paths)}.")
    runs = list({run.path.resolve(): run for run in map(load_run, paths)}.values())
    if len(runs) > MAX_RUNS:
        raise ConfigError(f"A report overlays at most {MAX_RUNS} runs, and was given {len(runs)}. Make several.")
    return runs


def _digest(run: Run, allowance: Allowance) -> RunSummary:
    try:
        return RunSummary(run, allowance)
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"A log in {run.path} has a line that is not as rollscope wrote it ({type(error).__name__}: {error}). "
            "Mend or remove that line."
        ) from error


def _names(paths: Sequence[Path]) -> list[str]:
    """Return the folders' names, with as many parents as it takes to tell them apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = [Path(*each[-depth:]).as_posix() for each in parts]
        if len(set(names)) == len(names):
            break
    return names


def _inert_json(data: Any) -> str:
    """Return JSON with no `<` in it, so that no user's text can end the element that holds it."""
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _chart_code() -> str:
    # Found without importing plotly, whose Python side is not used.
    spec = importlib.util.find_spec("plotly")
    bundle = Path(spec.origin).parent / "package_data" / "plotly.min.js" if spec and spec.origin else None
    if bundle is None or not bundle.is_file():
        raise ConfigError("The report takes its chart code from plotly, which is missing. Run: pip install plotly")
    return bundle.read_text(encoding="utf-8")

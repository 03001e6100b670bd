"""Putting a page together from the files in `assets/`."""

import html
import importlib.resources
import importlib.util
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rollscope.errors import ConfigError

# A page's scripts are joined into one in this order, and share its scope.
_COMMON_SCRIPTS = ("format.js", "dom.js")
_INSPECTOR_SCRIPTS = ("course.js", "fields.js", "timeline.js", "course_panel.js", "what_if.js", "inspector.js")
_REPORT_SCRIPTS = (
    "view.js",
    "data.js",
    "groups.js",
    "series.js",
    "traces.js",
    "plots.js",
    "tooltip.js",
    "downloads.js",
    "charts.js",
    "toolbar.js",
    "summary.js",
    "findings.js",
    "games.js",
    "metrics.js",
    "histograms.js",
    "comparisons.js",
    "media.js",
    "episodes.js",
    "time.js",
    "settings.js",
    "main.js",
)
# What a page may load. No user's text can become a script, and nothing can be sent anywhere but to our own server.
_OFFLINE_SOURCES = "img-src 'self' file: blob: data:; media-src 'self' file: blob:"
_LIVE_SOURCES = "img-src 'self' blob: data:; media-src 'self'; connect-src 'self'"


class Markup(NamedTuple):
    """A page's text. Elements with large data can be written between its two parts."""

    start: str
    end: str


def report_markup(title: str, data: object) -> Markup:
    """Return the offline page about some runs."""
    scripts = f"<script>{plotly_script()}</script>\n{_own_script(_REPORT_SCRIPTS, 'showPage();')}"
    return _markup(title, "report.html", ["page.css"], _OFFLINE_SOURCES, data, scripts)


def live_markup() -> str:
    """Return the same page as it is served, which asks for its data, and has the inspector."""
    own_script = _own_script([*_REPORT_SCRIPTS, *_INSPECTOR_SCRIPTS, "live.js"], "followServer();")
    scripts = f'<script src="plotly.js"></script>\n{own_script}'
    return "".join(_markup("rollscope", "report.html", ["page.css", "inspector.css"], _LIVE_SOURCES, None, scripts))


def episode_markup(title: str, data: object) -> str:
    """Return the offline page about one episode."""
    script = _own_script(_INSPECTOR_SCRIPTS, "showEpisodePage();")
    return "".join(_markup(title, "episode.html", ["page.css", "inspector.css"], _OFFLINE_SOURCES, data, script))


def _markup(title: str, body_file: str, style_files: Sequence[str], sources: str, data: object, scripts: str) -> Markup:
    policy = f"default-src 'none'; script-src 'self' 'unsafe-inline'; style-src 'unsafe-inline'; {sources}"
    # With no `<` in the JSON, no user's text can end the element that holds it.
    data_text = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    start = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>{html.escape(title)}</title>
<style>
{"".join(map(_read_asset, style_files))}</style>
</head>
<body>
{_read_asset(body_file)}<script type="application/json" id="data">{data_text}</script>
"""
    return Markup(start, f"{scripts}\n</body>\n</html>\n")


def _own_script(names: Sequence[str], first_call: str) -> str:
    code = "\n".join(map(_read_asset, [*_COMMON_SCRIPTS, *names]))
    return f'<script>\n"use strict";\n{code}\n{first_call}\n</script>'


def _read_asset(name: str) -> str:
    return (importlib.resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def plotly_script() -> str:
    """Return the chart code."""
    # Found without importing plotly, whose Python side is not used.
    spec = importlib.util.find_spec("plotly")
    if spec is not None and spec.origin:
        script = Path(spec.origin).parent / "package_data" / "plotly.min.js"
        if script.is_file():
            return script.read_text(encoding="utf-8")
    raise ConfigError("The report takes its chart code from plotly, which is missing. Run: pip install plotly")

"""The progress bar and table of metrics that are redrawn in place, in a terminal or a notebook.

rich is imported inside functions, so that a run whose output goes to a file never loads it.
"""

import importlib
import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rollscope.config import StopConfig
from rollscope.errors import printable
from rollscope.loggers import text
from rollscope.metrics.results import Result

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

_REDRAWS_PER_SECOND = 4
_STAT_COLUMNS = ("mean", "min", "max", "count")
_BAR_WIDTH = 20
# The lines of the screen that are kept for the bar, the header, the notes under the table and the prompt.
_RESERVED_LINES = 7
_MIN_TABLE_ROWS = 4
# Speed is measured over this many of the latest iterations.
_SPEED_ITERATIONS = 20
_TREND_POINTS = 24
_TREND_LEVELS = "▁▂▃▄▅▆▇█"
_ASCII_TREND_LEVELS = "_.,-=+*#"


class _MetricRow(NamedTuple):
    iteration: int
    """The last iteration in which the metric had values."""
    stats: list[float]
    """One number for each of `_STAT_COLUMNS`, or for the first of them."""
    recent_means: list[float]


class _Totals(NamedTuple):
    """How far the run had come at the end of an iteration."""

    seconds: float
    env_steps: int
    iterations: int


class _Forecast(NamedTuple):
    share_done: float
    seconds_left: float


class LiveView:
    """Keeps what the view shows, and lays it out.

    `render` may run on another thread, so `update` replaces the rows and never changes them in place.
    """

    def __init__(self, stop: StopConfig) -> None:
        self._stop = stop
        self._result: Result | None = None
        self._rows: dict[str, _MetricRow] = {}
        self._recent_totals: deque[_Totals] = deque(maxlen=_SPEED_ITERATIONS)
        self._comparisons = ""

    def update(self, result: Result, comparisons: str) -> None:
        """Take an iteration's result, and its baseline tables. If it has none, the last ones stay on screen."""
        rows = dict(self._rows)
        for section in ("train", "eval"):
            for name in text.metric_names(result, section):
                label = name if section == "train" else f"eval {name}"
                rows[label] = _next_row(rows.get(label), result, f"{section}/{name}")
        if "self_play/rating" in result:
            rows = {"rating": _next_rating_row(rows.pop("rating", None), result)} | rows
        self._rows = rows
        self._recent_totals.append(_Totals(result["time/total_s"], result["env_steps"], result["iteration"]))
        if comparisons:
            self._comparisons = text.encodable(comparisons, sys.stdout)
        # Set last, since `render` reads the rest only once there is a result.
        self._result = result

    def render(self) -> "RenderableType":
        """Return the whole view, for rich to draw."""
        from rich.table import Table
        from rich.text import Text

        result = self._result
        if result is None:
            return Text("Sampling the first batch...", "dim")
        view = Table.grid()
        view.add_row(self._status_line(result))
        view.add_row(self._metrics_table(result["iteration"]))
        if self._comparisons:
            view.add_row(Text(f"\n{self._comparisons}"))
        return view

    def _status_line(self, result: Result) -> "Table":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        env_steps_per_s, iterations_per_s = self._speeds(result)
        speed = text.format_number(env_steps_per_s)
        status = f"{result['env_steps']:,} steps  {speed}/s  {text.format_duration(result['time/total_s'])}"
        forecast = self._forecast(env_steps_per_s, iterations_per_s)
        if forecast is None:
            bar = ProgressBar(total=None, width=_BAR_WIDTH)
        else:
            bar = ProgressBar(total=1.0, completed=forecast.share_done, width=_BAR_WIDTH)
            status = f"{forecast.share_done:.0%}  {status}  {text.format_duration(forecast.seconds_left)} left"
        line = Table.grid(padding=(0, 1))
        line.add_row(bar, Text(status))
        return line

    def _speeds(self, result: Result) -> tuple[float, float]:
        """Return the env steps a second and the iterations a second, over the latest iterations."""
        oldest = self._recent_totals[0]
        newest = self._recent_totals[-1]
        seconds = newest.seconds - oldest.seconds
        if not seconds:
            return result["time/env_steps_per_s"], 1 / result["time/iteration_s"]
        return (newest.env_steps - oldest.env_steps) / seconds, (newest.iterations - oldest.iterations) / seconds

    def _forecast(self, env_steps_per_s: float, iterations_per_s: float) -> _Forecast | None:
        """Return how near the run is to its nearest limit, or None if it has no limit to measure against."""
        totals = self._recent_totals[-1]
        shares_done = []
        seconds_left = []
        for done, limit, per_second in (
            (totals.seconds, self._stop.seconds, 1.0),
            (totals.env_steps, self._stop.env_steps, env_steps_per_s),
            (totals.iterations, self._stop.iterations, iterations_per_s),
        ):
            if limit and per_second:
                shares_done.append(min(done / limit, 1))
                seconds_left.append(max(limit - done, 0) / per_second)
        if not shares_done:
            return None
        return _Forecast(max(shares_done), min(seconds_left))

    def _metrics_table(self, iteration: int) -> "Table":
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False, header_style="dim")
        # Long cells are cropped, since not every terminal can show an ellipsis.
        table.add_column(f"iteration {iteration}", no_wrap=True, max_width=32, overflow="crop")
        for column in _STAT_COLUMNS:
            table.add_column(column, justify="right", min_width=6, no_wrap=True, overflow="crop")
        table.add_column("trend", no_wrap=True, style="cyan", overflow="crop")

        rows = self._rows
        max_rows = self._rows_that_fit()
        for name, row in list(rows.items())[:max_rows]:
            label = text.encodable(printable(name), sys.stdout)
            style = None
            if row.iteration != iteration:
                label += f" (at {row.iteration})"
                style = "dim"
            elif name == "return":
                style = "bold"
            cells = [text.format_number(stat) for stat in row.stats]
            cells += [""] * (len(_STAT_COLUMNS) - len(cells))
            table.add_row(Text(label), *cells, _sparkline(row.recent_means), style=style)
        if len(rows) > max_rows:
            table.add_row(Text(f"and {len(rows) - max_rows} more in TensorBoard", "dim"))
        if "return" not in rows:
            table.add_row(Text("no episode has ended yet", "dim"))
        return table

    def _rows_that_fit(self) -> int:
        screen_lines = shutil.get_terminal_size(fallback=(80, 40)).lines
        return max(screen_lines - _RESERVED_LINES - self._comparisons.count("\n"), _MIN_TABLE_ROWS)


def _next_row(previous: _MetricRow | None, result: Result, key: str) -> _MetricRow:
    """Return the row of the metric under `key`, with this result's mean added to its trend."""
    earlier_means = previous.recent_means if previous else []
    means = [*earlier_means, result[f"{key}/mean"]]
    stats = [result[f"{key}/{column}"] for column in _STAT_COLUMNS]
    return _MetricRow(result["iteration"], stats, means[-_TREND_POINTS:])


def _next_rating_row(previous: _MetricRow | None, result: Result) -> _MetricRow:
    """Return the row of the rating in self-play, which is one number and has no other statistics."""
    rating = result["self_play/rating"]
    earlier = previous.recent_means if previous else []
    return _MetricRow(result["iteration"], [rating], [*earlier, rating][-_TREND_POINTS:])


def _sparkline(values: Sequence[float]) -> str:
    """Draw each value as one character, whose height runs from the lowest value to the highest."""
    levels = _TREND_LEVELS
    if text.encodable(levels, sys.stdout) != levels:
        levels = _ASCII_TREND_LEVELS
    top_level = len(levels) - 1
    lowest = min(values)
    span = max(values) - lowest
    if not span:
        return levels[top_level // 2] * len(values)
    return "".join(levels[round((value - lowest) / span * top_level)] for value in values)


class Display(Protocol):
    """Keeps a view on the screen from `start` to `stop`. The methods are those of rich's `Live`."""

    def start(self) -> None: ...

    def stop(self) -> None: ...


class NotebookDisplay:
    """One output cell that is drawn again as results come. rich's `Live` needs widgets that many notebooks lack."""

    def __init__(self, view: LiveView) -> None:
        self._view = view
        self._last_drawn = 0.0

    def start(self) -> None:
        """Make the cell, and draw the view in it."""
        ipython_display = importlib.import_module("IPython.display")
        self._cell = ipython_display.display(self._view.render(), display_id=True)

    def redraw(self) -> None:
        """Draw the view again, unless that was done a moment ago."""
        if time.monotonic() - self._last_drawn > 1 / _REDRAWS_PER_SECOND:
            self._cell.update(self._view.render())
            self._last_drawn = time.monotonic()

    def stop(self) -> None:
        """Draw the view a last time."""
        self._cell.update(self._view.render())


def make_display(view: LiveView) -> Display | None:
    """Return the display that suits stdout, or None if stdout cannot be redrawn, as a file or a pipe cannot."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return NotebookDisplay(view)
    if sys.stdout is not None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from rich.live import Live

        return Live(get_renderable=view.render, refresh_per_second=_REDRAWS_PER_SECOND)
    return None

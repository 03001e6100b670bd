"""Progress for people: a live view in a terminal or notebook, and plain lines anywhere else."""

import contextlib
import importlib
import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from rollscope.config import StopConfig
from rollscope.errors import printable
from rollscope.loggers import text
from rollscope.metrics.results import Result

_BARS = "▁▂▃▄▅▆▇█"
_PLAIN_BARS = "_.,-=+*#"
_TREND_POINTS = 24


class _NotebookView:
    """One output cell that is drawn again as results come. rich's own live view needs widgets that many lack."""

    def __init__(self, get_renderable: Callable[[], Any], refresh_per_second: float) -> None:
        self._view, self._interval, self._drawn = get_renderable, 1 / refresh_per_second, 0.0

    def __enter__(self) -> "_NotebookView":
        self._cell = importlib.import_module("IPython.display").display(self._view(), display_id=True)
        return self

    def redraw(self) -> None:
        if time.monotonic() - self._drawn > self._interval:
            self._cell.update(self._view())
            self._drawn = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._cell.update(self._view())


def _live_view() -> Any:
    """Return the class of view that the output allows, if any."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return _NotebookView
    if sys.stdout is not None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        return importlib.import_module("rich.live").Live
    return None


def _encoding(stream: Any) -> str:
    return getattr(stream, "encoding", None) or "utf-8"


def _print(message: str, stream: Any) -> None:
    # A closed pipe or terminal, as after `| head`, must not end the run.
    with contextlib.suppress(OSError):
        print(_encodable(message, stream), file=stream, flush=True)


def _encodable(text: str, stream: Any) -> str:
    return text.encode(_encoding(stream), "backslashreplace").decode(_encoding(stream))


def _trend(values: deque[float]) -> str:
    bars = _BARS if _encodable(_BARS, sys.stdout) == _BARS else _PLAIN_BARS
    low, spread = min(values), max(values) - min(values)
    return "".join(bars[round((value - low) / spread * 7) if spread else 3] for value in values)


class Progress:
    """Shows results, unless it is switched off."""

    def __init__(self, stop: StopConfig, enabled: bool) -> None:
        self._stop, self._enabled = stop, enabled
        self._live: Any = None
        self._result: Result | None = None
        # By row label: the iteration that last had values, its figures, and recent means.
        self._rows: dict[str, tuple[int, list[float], deque[float]]] = {}
        self._recent: deque[tuple[float, int, int]] = deque(maxlen=20)
        self._comparison = ""

    def say(self, message: str) -> None:
        """Print a message above the view."""
        if self._enabled and message:
            _print(message, sys.stdout)

    def notify(self, message: str) -> None:
        """Print a message that the user must see, even with progress switched off."""
        _print(message, sys.stdout if self._enabled else sys.stderr)

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        """Keep one view up to date for the length of a block, where the output allows it."""
        kind = _live_view() if self._enabled else None
        if kind is None:
            yield
            return
        view = self._live = kind(get_renderable=self._view, refresh_per_second=4)
        view.__enter__()
        try:
            yield
        finally:
            self._live = None
            # The terminal may have been closed.
            with contextlib.suppress(OSError):
                view.__exit__(None, None, None)

    def show(self, result: Result) -> None:
        """Take one iteration's result."""
        if not self._enabled:
            return
        comparison = text.comparisons(result) if result.evaluation else ""
        if self._live is None:
            self.say(text.line(result) + (f"\n{comparison}" if comparison else ""))
            return
        # The view is drawn on another thread, so what it reads is replaced and never changed.
        rows = dict(self._rows)
        for section, label in (("train", ""), ("eval", "eval ")):
            for name in text.metric_names(result, section):
                figures = [result[f"{section}/{name}/{each}"] for each in ("mean", "min", "max", "count")]
                means = deque(rows[label + name][2] if label + name in rows else (), _TREND_POINTS)
                means.append(figures[0])
                rows[label + name] = result["iteration"], figures, means
        self._recent.append((result["time/total_s"], result["env_steps"], result["iteration"]))
        self._rows, self._result, self._comparison = (
            rows,
            result,
            _encodable(comparison, sys.stdout) or self._comparison,
        )
        if isinstance(self._live, _NotebookView):
            self._live.redraw()

    def _outlook(self, result: Result) -> tuple[float | None, float | None, float]:
        """Return the share that is done, the seconds left, and env steps a second."""
        first, last = self._recent[0], self._recent[-1]
        seconds = last[0] - first[0]
        speed = (last[1] - first[1]) / seconds if seconds else result["time/env_steps_per_s"]
        pace = (last[2] - first[2]) / seconds if seconds else 1 / result["time/iteration_s"]
        limits = zip(
            last, (self._stop.seconds, self._stop.env_steps, self._stop.iterations), (1, speed, pace), strict=True
        )
        ahead = [(min(done / limit, 1), max(limit - done, 0) / rate) for done, limit, rate in limits if limit and rate]
        return (max(a for a, _ in ahead), min(b for _, b in ahead), speed) if ahead else (None, None, speed)

    def _view(self) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        result = self._result
        if result is None:
            return Text("Sampling the first batch...", "dim")
        share, left, speed = self._outlook(result)
        status = f"{result['env_steps']:,} steps  {text.number(speed)}/s  {text.duration(result['time/total_s'])}"
        head = Table.grid(padding=(0, 1))
        if share is None or left is None:
            head.add_row(ProgressBar(None, width=20), Text(status))
        else:
            head.add_row(ProgressBar(1.0, share, 20), Text(f"{share:.0%}  {status}  {text.duration(left)} left"))
        view = Table.grid()
        for part in (head, self._table(result), *([Text(f"\n{self._comparison}")] if self._comparison else [])):
            view.add_row(part)
        return view

    def _table(self, result: Result) -> Any:
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False, header_style="dim")
        # An ellipsis is not a character of every terminal.
        table.add_column(f"iteration {result['iteration']}", no_wrap=True, max_width=32, overflow="crop")
        for column in ("mean", "min", "max", "count"):
            table.add_column(column, justify="right", min_width=6, no_wrap=True, overflow="crop")
        table.add_column("trend", no_wrap=True, style="cyan", overflow="crop")
        room = max(shutil.get_terminal_size((80, 40)).lines - 7 - self._comparison.count("\n"), 4)
        for name, (iteration, figures, means) in list(self._rows.items())[:room]:
            stale = iteration != result["iteration"]
            label = Text(_encodable(printable(name), sys.stdout) + (f" (at {iteration})" if stale else ""))
            style = "dim" if stale else "bold" if name == "return" else None
            table.add_row(label, *map(text.number, figures), _trend(means), style=style)
        if len(self._rows) > room:
            table.add_row(Text(f"and {len(self._rows) - room} more in TensorBoard", "dim"))
        if "return" not in self._rows:
            table.add_row(Text("no episode has ended yet", "dim"))
        return table

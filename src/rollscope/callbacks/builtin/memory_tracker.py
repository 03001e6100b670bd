"""A built-in callback: each process's memory, and the source lines whose allocations grow."""

import linecache
import sysconfig
import time
import tracemalloc
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from rollscope.callbacks.base import Callback
from rollscope.envs.adapters.base import Context
from rollscope.errors import ConfigError, brief
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.metrics.results import Result

Line = tuple[str, int]
MB = 1e6
_LEAST_MB, _WARN_MB, _WARN_LOOKS, _SLOW_SECONDS = 0.1, 10.0, 5, 2.0
# Deep enough to get from np.ones or copy.deepcopy back to their caller. Every frame slows every allocation.
_FRAMES = 4
_PYTHON, _NUMPY = sysconfig.get_path("stdlib"), str(Path(np.__file__).parent)
# What the tracker itself holds, and the code of modules that are imported late.
_IGNORED = (__file__, tracemalloc.__file__, "<frozen importlib")


def _blame(traceback: tracemalloc.Traceback) -> Line:
    """Return the innermost line that is not NumPy's or Python's own."""
    for frame in reversed(traceback):
        file = frame.filename
        if not file.startswith(_NUMPY) and ("-packages" in file or not file.startswith(_PYTHON)):
            break
    return frame.filename, frame.lineno


def _held() -> Counter[Line]:
    """Return the bytes that each line has allocated and that are still alive."""
    held: Counter[Line] = Counter()
    for each in tracemalloc.take_snapshot().statistics("traceback"):
        held[_blame(each.traceback)] += each.size
    return Counter({line: size for line, size in held.items() if not line[0].startswith(_IGNORED)})


class MemoryTracker(Callback):
    """Logs `memory/worker_N/rss_mb`, and `memory/worker_N/growth_mb/FILE:LINE` for the `lines` that grew most.

    Growth counts from the end of the first batch. Tracing lines slows sampling; `lines=0` logs RSS alone, for free.
    """

    def __init__(self, lines: int = 3) -> None:
        if type(lines) is not int or lines < 0:
            raise ConfigError(f"MemoryTracker's lines should be 0 or a larger whole number; it is {brief(lines)}.")
        self.lines = lines
        self._was_tracing = tracemalloc.is_tracing()
        self._first: Counter[Line] | None = None
        self._next_look = 0.0
        # For each line that is growing: how much so far, and for how many looks in a row.
        self._streaks: dict[Line, tuple[float, int]] = {}

    def init_arguments(self) -> dict[str, Any]:
        """Return what `config.toml` records, so that a resume can make this callback again."""
        return {"lines": self.lines}

    def on_env_created(self, context: Context) -> None:
        self._worker = context.worker_index
        if self.lines and not context.evaluation and not tracemalloc.is_tracing():
            tracemalloc.start(_FRAMES)

    def on_sample_end(self, metrics: HookMetrics) -> None:
        figures = {"rss_mb": psutil.Process().memory_info().rss / MB}
        for (file, number), grown in self._growth(metrics).items():
            figures[f"growth_mb/{Path(file).name}:{number}"] = grown
        metrics.attach("memory", {f"memory/worker_{self._worker}/{name}": value for name, value in figures.items()})

    def _growth(self, metrics: HookMetrics) -> dict[Line, float]:
        started = time.thread_time()
        if not self.lines or not tracemalloc.is_tracing() or time.monotonic() < self._next_look:
            return {}
        held = _held()
        # A look takes longer the more objects there are. When it is slow, looks get a quarter of the time.
        cost = time.thread_time() - started
        self._next_look = time.monotonic() + 3 * cost if cost > _SLOW_SECONDS else 0.0
        self._first = held if self._first is None else self._first
        top = {line: size / MB for line, size in (held - self._first).most_common(self.lines) if size >= _LEAST_MB * MB}
        earlier, self._streaks = self._streaks, {}
        for line, grown in top.items():
            before, streak = earlier.get(line, (0.0, 0))
            self._streaks[line] = grown, streak + 1 if grown > before else 0
            if self._streaks[line][1] >= _WARN_LOOKS and grown >= _WARN_MB:
                source = linecache.getline(*line).strip()
                message = f"Memory keeps growing at {line[0]}:{line[1]}, by {grown:,.0f} MB so far: {source}"
                metrics.warn(message, once_as=f"memory {line}")
        return top

    def on_train_result(self, result: Result) -> None:
        for figures in result.attachments.pop("memory", ()):
            result.update(figures)
        if "memory/worker_0/rss_mb" not in result:
            result["memory/trainer/rss_mb"] = psutil.Process().memory_info().rss / MB

    def on_trainer_close(self) -> None:
        self._first, self._next_look = None, 0.0
        if not self._was_tracing:
            tracemalloc.stop()

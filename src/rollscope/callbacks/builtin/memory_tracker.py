"""A built-in callback: each process's memory, and the source lines whose allocations grow."""

import linecache
import sysconfig
import time
import tracemalloc
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from rollscope.callbacks.base import Callback
from rollscope.envs.adapters.base import Context
from rollscope.errors import ConfigError, brief
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.metrics.results import Result

MB = 1e6
# A line that has grown by less than this is not logged.
_LEAST_MB = 0.1
# A line gets a warning once it has grown by this much, and at this many looks in a row.
_WARN_MB = 10.0
_WARN_LOOKS = 5
# A look takes longer the more objects there are. Beyond this, looks get only a quarter of the time.
_SLOW_LOOK_SECONDS = 2.0
# Deep enough to get from np.ones or copy.deepcopy back to their caller. Every frame slows every allocation.
_TRACED_FRAMES = 4
_PYTHON_FOLDER = sysconfig.get_path("stdlib")
_NUMPY_FOLDER = str(Path(np.__file__).parent)
# What the tracker itself holds, and the code of modules that are imported late.
_IGNORED_FILES = (__file__, tracemalloc.__file__, "<frozen importlib")


class _Line(NamedTuple):
    file: str
    number: int


class _Growth(NamedTuple):
    mb: float
    looks_in_a_row: int


class MemoryTracker(Callback):
    """Logs `memory/worker_N/rss_mb`, and `memory/worker_N/growth_mb/FILE:LINE` for the lines that grew most.

    Growth counts from the end of the first batch.

    Args:
        lines: How many source lines to log. Tracing them slows sampling; 0 logs RSS alone, for free.
    """

    def __init__(self, lines: int = 3) -> None:
        if type(lines) is not int or lines < 0:
            raise ConfigError(f"MemoryTracker's lines should be 0 or a larger whole number; it is {brief(lines)}.")
        self.lines = lines
        self._was_tracing = tracemalloc.is_tracing()
        self._bytes_at_first_look: Counter[_Line] | None = None
        self._next_look = 0.0
        self._growing: dict[_Line, _Growth] = {}

    def init_arguments(self) -> dict[str, Any]:
        """Return what `config.toml` records, so that a resume can make this callback again."""
        return {"lines": self.lines}

    def on_env_created(self, context: Context) -> None:
        self._worker_index = context.worker_index
        if self.lines and not context.evaluation and not tracemalloc.is_tracing():
            tracemalloc.start(_TRACED_FRAMES)

    def on_sample_end(self, metrics: HookMetrics) -> None:
        prefix = f"memory/worker_{self._worker_index}"
        keys = {f"{prefix}/rss_mb": _rss_mb()}
        if self.lines and tracemalloc.is_tracing() and time.monotonic() >= self._next_look:
            self._look()
            for line, growth in self._growing.items():
                keys[f"{prefix}/growth_mb/{Path(line.file).name}:{line.number}"] = growth.mb
                if growth.looks_in_a_row >= _WARN_LOOKS and growth.mb >= _WARN_MB:
                    metrics.warn(_leak_message(line, growth), once_as=f"memory {line}")
        metrics.attach("memory", keys)

    def _look(self) -> None:
        """Find the lines that have grown most since the first look."""
        started = time.thread_time()
        held = _bytes_by_line()
        seconds = time.thread_time() - started
        if seconds > _SLOW_LOOK_SECONDS:
            self._next_look = time.monotonic() + 3 * seconds
        if self._bytes_at_first_look is None:
            self._bytes_at_first_look = held

        earlier = self._growing
        self._growing = {}
        for line, grown_bytes in (held - self._bytes_at_first_look).most_common(self.lines):
            mb = grown_bytes / MB
            if mb >= _LEAST_MB:
                before = earlier.get(line, _Growth(0.0, 0))
                self._growing[line] = _Growth(mb, before.looks_in_a_row + 1 if mb > before.mb else 0)

    def on_train_result(self, result: Result) -> None:
        for keys in result.attachments.pop("memory", ()):
            result.update(keys)
        if "memory/worker_0/rss_mb" not in result:
            result["memory/trainer/rss_mb"] = _rss_mb()

    def on_trainer_close(self) -> None:
        self._bytes_at_first_look = None
        self._next_look = 0.0
        if not self._was_tracing:
            tracemalloc.stop()


def _rss_mb() -> float:
    return psutil.Process().memory_info().rss / MB


def _bytes_by_line() -> Counter[_Line]:
    """Return the bytes that each line has allocated and that are still alive."""
    held: Counter[_Line] = Counter()
    for statistic in tracemalloc.take_snapshot().statistics("traceback"):
        line = _responsible_line(statistic.traceback)
        if not line.file.startswith(_IGNORED_FILES):
            held[line] += statistic.size
    return held


def _responsible_line(traceback: tracemalloc.Traceback) -> _Line:
    """Return the innermost line that is not NumPy's or Python's own, or else the outermost."""
    for frame in reversed(traceback):
        # Installed packages may lie inside Python's folder.
        is_pythons = frame.filename.startswith(_PYTHON_FOLDER) and "-packages" not in frame.filename
        if not is_pythons and not frame.filename.startswith(_NUMPY_FOLDER):
            return _Line(frame.filename, frame.lineno)
    return _Line(traceback[0].filename, traceback[0].lineno)


def _leak_message(line: _Line, growth: _Growth) -> str:
    source = linecache.getline(line.file, line.number).strip()
    return f"Memory keeps growing at {line.file}:{line.number}, by {growth.mb:,.0f} MB so far: {source}"

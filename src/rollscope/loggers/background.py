"""The thread that keeps a slow or failing logger from holding up training."""

import queue
import threading
import warnings
from dataclasses import replace
from typing import Literal, NamedTuple

from rollscope.errors import RollscopeWarning
from rollscope.loggers.base import Logger, RunInfo
from rollscope.metrics.results import EpisodeRecord, Result

MAX_BACKLOG = 1000
CLOSE_SECONDS = 30.0


class _Call(NamedTuple):
    """A call to one of a logger's methods that waits for its turn."""

    method_name: Literal["start", "log", "close"]
    arguments: tuple[object, ...] = ()


class Background:
    """Runs one logger on a thread of its own. If the logger hangs or fails, training goes on, with a warning."""

    def __init__(self, logger: Logger, run: RunInfo) -> None:
        """Start the thread, whose first call is `logger.start(run)`."""
        self._logger = logger
        self._name = type(logger).__name__
        # Set on the logger's thread, and reported from the trainer's.
        self._first_failure: str | None = None
        self._warned_problems: set[str] = set()
        self._calls: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._calls.put(_Call("start", (run,)))
        self._thread = threading.Thread(target=self._run_calls, name=f"rollscope {self._name}", daemon=True)
        self._thread.start()

    def log(self, result: Result) -> None:
        """Queue a result, or drop it if the logger is `MAX_BACKLOG` results behind."""
        if self._first_failure:
            self._warn_once(self._first_failure)
        if self._calls.qsize() >= MAX_BACKLOG:
            self._warn_once(f"is {MAX_BACKLOG} results behind, and misses new ones until it catches up")
        else:
            self._calls.put(_Call("log", (_copy_for_logger(result),)))

    def close(self) -> None:
        """Wait up to `CLOSE_SECONDS` for the logger to work through its queue and close."""
        self._calls.put(_Call("close"))
        self._thread.join(CLOSE_SECONDS)
        if self._thread.is_alive():
            self._warn_once(f"had not finished after {CLOSE_SECONDS:g} s")
        elif self._first_failure:
            self._warn_once(self._first_failure)

    def _run_calls(self) -> None:
        while True:
            call = self._calls.get()
            try:
                method = getattr(self._logger, call.method_name)
                method(*call.arguments)
            # Even sys.exit() must not end the thread, or results would pile up unread.
            except BaseException as error:
                if self._first_failure is None:
                    self._first_failure = f"failed in {call.method_name}() with {type(error).__name__}: {error}"
            if call.method_name == "close":
                return

    def _warn_once(self, problem: str) -> None:
        if problem in self._warned_problems:
            return
        self._warned_problems.add(problem)
        message = f"The logger {self._name} {problem}. The run folder has every result."
        warnings.warn(message, RollscopeWarning, stacklevel=1)


def _copy_for_logger(result: Result) -> Result:
    """Return a copy that later edits cannot reach, without the bulky parts that a backlog would keep in memory."""
    copy = Result(result)
    copy.histograms = dict(result.histograms)
    copy.media = list(result.media)
    copy.episodes = _without_data(result.episodes)
    copy.baseline_episodes = {name: _without_data(records) for name, records in result.baseline_episodes.items()}
    if result.evaluation is not None:
        copy.evaluation = _copy_for_logger(result.evaluation)
    return copy


def _without_data(records: list[EpisodeRecord]) -> list[EpisodeRecord]:
    return [replace(record, pickled_data=None) for record in records]

"""The logger interface, and the thread that keeps a slow or failing logger away from training."""

import queue
import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rollscope.config.plugins import Plugin
from rollscope.errors import ConfigError, RollscopeWarning, listing
from rollscope.metrics.results import EpisodeRecord, Result

MAX_BACKLOG = 1000
CLOSE_SECONDS = 30.0


@dataclass(frozen=True)
class RunInfo:
    """The run that a logger is about to see."""

    path: Path
    settings: Mapping[str, Any]
    """As `config.toml` holds them."""
    resumed: bool
    env_steps: int
    """Where the step axis starts."""


class Logger(Plugin):
    """Sends results somewhere else. Its methods run in order, on a thread of its own."""

    def start(self, run: RunInfo) -> None:
        """Called once, before any result."""

    def log(self, result: Result) -> None:
        """Take one result. `result["env_steps"]` is its step, and `.histograms` and `.media` come with it.

        `.episodes` come without their `data`, and `.attachments` do not come: those are for callbacks.
        """

    def close(self) -> None:
        """Called once, at the end."""


def check_logger(logger: Logger) -> Logger:
    """Return a logger, unless it has none of a logger's methods, as when `log` is misspelt."""
    kind = type(logger)
    if all(
        getattr(getattr(logger, name), "__func__", None) is getattr(Logger, name) for name in ("start", "log", "close")
    ):
        own = [name for name in vars(kind) if not name.startswith("_")]
        has = f" It has {listing(own)}." if own else ""
        raise ConfigError(f"The logger {kind.__name__} does nothing. Give it a method log(self, result).{has}")
    return logger


def _without_data(records: list[EpisodeRecord]) -> list[EpisodeRecord]:
    return [replace(record, pickled_data=None) if record.pickled_data else record for record in records]


def _for_loggers(result: Result) -> Result:
    """Return a copy that later edits cannot reach, without the bulk that a backlog would hold on to."""
    lean = Result(result)
    lean.histograms, lean.media = dict(result.histograms), list(result.media)
    lean.episodes = _without_data(result.episodes)
    lean.baseline_episodes = {name: _without_data(each) for name, each in result.baseline_episodes.items()}
    lean.evaluation = None if result.evaluation is None else _for_loggers(result.evaluation)
    return lean


class Background:
    """Runs a logger behind a queue. Whatever it does, training goes on and the run folder is complete."""

    def __init__(self, logger: Logger, run: RunInfo) -> None:
        self._logger, self._name = logger, type(logger).__name__
        self._calls: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()
        self._failure: str | None = None
        self._warned: set[str] = set()
        self._calls.put(("start", (run,)))
        self._thread = threading.Thread(target=self._serve, name=f"rollscope {self._name}", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        method = ""
        while method != "close":
            method, args = self._calls.get()
            try:
                getattr(self._logger, method)(*args)
            # Even sys.exit() must not end the thread, or results would pile up unread.
            except BaseException as error:
                self._failure = self._failure or f"failed in {method}() with {type(error).__name__}: {error}"

    def _warn(self, problem: str | None) -> None:
        if problem and problem not in self._warned:
            self._warned.add(problem)
            message = f"The logger {self._name} {problem}. The run folder has every result."
            warnings.warn(message, RollscopeWarning, stacklevel=1)

    def log(self, result: Result) -> None:
        """Queue a result, or drop it if the logger is far behind."""
        self._warn(self._failure)
        if self._calls.qsize() >= MAX_BACKLOG:
            self._warn(f"is {MAX_BACKLOG} results behind, and misses new ones until it catches up")
        else:
            self._calls.put(("log", (_for_loggers(result),)))

    def close(self) -> None:
        """Let the logger finish, for a limited time."""
        self._calls.put(("close", ()))
        self._thread.join(CLOSE_SECONDS)
        self._warn(f"had not finished after {CLOSE_SECONDS:g} s" if self._thread.is_alive() else self._failure)

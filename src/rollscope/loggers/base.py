"""The `Logger` interface, and the thread that keeps a slow or failing logger from holding up training."""

import queue
import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rollscope.config.plugins import Plugin
from rollscope.errors import ConfigError, RollscopeWarning, listing
from rollscope.metrics.results import EpisodeRecord, Result


@dataclass(frozen=True)
class RunInfo:
    """What `Logger.start` is told about the run."""

    path: Path
    """The run folder. A logger may keep files of its own there."""
    settings: Mapping[str, Any]
    """The run's settings, as `config.toml` holds them."""
    resumed: bool
    """Whether the run goes on from a checkpoint."""
    env_steps: int
    """The env steps taken so far, which is where the step axis starts."""


class Logger(Plugin):
    """Sends a run's results somewhere else, such as a dashboard or a database.

    Subclass it, override the methods that you need, and list it in `Config.loggers`:

        class ReturnFile(rs.Logger):
            def start(self, run):
                self.file = open(run.path / "returns.txt", "a")

            def log(self, result):
                print(result["env_steps"], result.get("train/return/mean"), file=self.file)

            def close(self):
                self.file.close()

        config = rs.Config(env="CartPole-v1", loggers=[ReturnFile()])

    On the command line that is `--loggers my_file.py:ReturnFile`. A logger that ships with rollscope also gets a short
    name, such as `wandb`, from the table in `config/plugins.py`.

    Each logger has a thread of its own, on which its methods run one at a time, so they may block. An exception gives
    one warning, and the logger still gets later results. A logger that is 1,000 results behind misses new ones until
    it catches up.

    If the constructor takes arguments, add a method `init_arguments(self)` that returns them as a dict. They are
    recorded in `config.toml`, so that `rollscope resume` can build the logger again.
    """

    def start(self, run: RunInfo) -> None:
        """Open files or connections. This is called once, before any result.

        Args:
            run: The run's `path` and `settings`, whether it is `resumed`, and its `env_steps` so far.
        """

    def log(self, result: Result) -> None:
        """Send the result of one iteration, or of one `trainer.evaluate()`. It is already in the run folder.

        Args:
            result: A copy of the result. `result["env_steps"]` is its place on the step axis. It has `.histograms`,
                `.media` and `.episodes`, but not the episodes' `data` or any `.attachments`: those are for callbacks.
        """

    def close(self) -> None:
        """Flush and release what `start` opened. This is called once, and the trainer waits up to 30 s for it."""


def check_logger(logger: Logger) -> Logger:
    """Return `logger` if it does anything.

    Raises:
        ConfigError: It overrides none of `Logger`'s methods, as when `log` is misspelt.
    """
    if any(_overrides(logger, name) for name in ("start", "log", "close")):
        return logger
    logger_class = type(logger)
    message = f"The logger {logger_class.__name__} does nothing. Give it a method log(self, result)."
    public_names = [name for name in vars(logger_class) if not name.startswith("_")]
    if public_names:
        message += f" It has {listing(public_names)}."
    raise ConfigError(message)


def _overrides(logger: Logger, method_name: str) -> bool:
    # Looked up on the object and not on its class, since a user may assign `logger.log = some_function`.
    function = getattr(getattr(logger, method_name), "__func__", None)
    return function is not getattr(Logger, method_name)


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
    return [replace(record, _data=None) if record._data else record for record in records]

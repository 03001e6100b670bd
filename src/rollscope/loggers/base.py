"""The `Logger` interface: subclass it to send results somewhere new."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.config.plugins import Plugin
from rollscope.errors import ConfigError, listing
from rollscope.metrics.results import Result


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

    On the command line that is `--loggers my_file.py:ReturnFile`.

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

"""The logger classes that `tune.run(loggers=...)` once took, as the callbacks that Tune takes now."""

from collections.abc import Iterable, Mapping
from typing import Any

from ray.tune.logger import LoggerCallback

from rollscope.errors import ConfigError
from rollscope.rllib.names import load


class Logger:
    """Logs one trial. From a `logger_creator`, its `logdir` becomes the algorithm's."""

    def __init__(self, config: Any, logdir: str, trial: Any = None, loggers: Any = None) -> None:
        self.config = config
        self.logdir = logdir
        self.trial = trial
        self._init()

    def _init(self) -> None:
        """Open whatever a subclass needs."""

    def on_result(self, result: Mapping[str, Any]) -> None:
        """Take one result. The algorithm itself writes `result.json` and TensorBoard events into `logdir`."""

    def flush(self) -> None:
        """Write whatever a subclass has buffered."""

    def close(self) -> None:
        """Close whatever a subclass has opened."""


class WandbLogger(Logger):
    """Stands for `WandbLoggerCallback`, with the settings under "wandb" in the config or its `logger_config`."""


class LegacyLoggerCallback(LoggerCallback):
    """Makes one logger of each class for each trial."""

    def __init__(self, logger_classes: type[Logger] | Iterable[type[Logger]]) -> None:
        # `tuner.pkl` holds these two attributes, so their names are part of stored experiments.
        self._kinds = [logger_classes] if isinstance(logger_classes, type) else list(logger_classes)
        self._open: dict[str, list[Logger]] = {}

    def log_trial_start(self, trial: Any) -> None:
        if trial.trial_id not in self._open:
            trial.init_local_path()
            # Tune copies this folder to the trial's own.
            folder = trial.local_path
            self._open[trial.trial_id] = [logger_class(trial.config, folder, trial) for logger_class in self._kinds]

    def log_trial_result(self, iteration: int, trial: Any, result: Mapping[str, Any]) -> None:
        self.log_trial_start(trial)
        for logger in self._open[trial.trial_id]:
            logger.on_result(result)
            logger.flush()

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        for logger in self._open.pop(trial.trial_id, ()):
            logger.close()


def as_callbacks(loggers: Iterable[type[Logger]], config: Mapping[str, Any]) -> list[LoggerCallback]:
    """Return the callbacks that do these loggers' work. Tune's own, which older Rays still have, run anyway."""
    callbacks = []
    for logger_class in loggers:
        if logger_class is WandbLogger:
            callbacks.append(_wandb_callback(config))
        elif not logger_class.__module__.startswith("ray.tune.logger"):
            callbacks.append(LegacyLoggerCallback(logger_class))
    return callbacks


def _wandb_callback(config: Mapping[str, Any]) -> LoggerCallback:
    logger_config = config.get("logger_config") or {}
    settings = logger_config.get("wandb") or config.get("wandb")
    if not settings:
        raise ConfigError('WandbLogger needs its settings. Add {"logger_config": {"wandb": {"project": ...}}}.')
    return load("ray.air.integrations.wandb:WandbLoggerCallback")(**settings)

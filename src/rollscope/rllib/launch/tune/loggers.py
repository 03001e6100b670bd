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

    close = flush


class WandbLogger(Logger):
    """Stands for `WandbLoggerCallback`, with the settings under "wandb" in the config or its `logger_config`."""


class LegacyLoggerCallback(LoggerCallback):
    """Makes one logger of each class for each trial."""

    def __init__(self, logger_classes: type[Logger] | Iterable[type[Logger]]) -> None:
        self._kinds = [logger_classes] if isinstance(logger_classes, type) else list(logger_classes)
        self._open: dict[str, list[Logger]] = {}

    def log_trial_start(self, trial: Any) -> None:
        if trial.trial_id not in self._open:
            trial.init_local_path()
            # Tune copies this folder to the trial's own.
            self._open[trial.trial_id] = [kind(trial.config, trial.local_path, trial) for kind in self._kinds]

    def log_trial_result(self, iteration: int, trial: Any, result: Mapping[str, Any]) -> None:
        self.log_trial_start(trial)
        for logger in self._open[trial.trial_id]:
            logger.on_result(result)
            logger.flush()

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        for logger in self._open.pop(trial.trial_id, ()):
            logger.close()


def as_callbacks(loggers: Iterable[type[Logger]], config: Mapping[str, Any]) -> list[Any]:
    """Return the callbacks that do these loggers' work. Tune's own, which older Rays still have, run anyway."""
    own = [kind for kind in loggers if not kind.__module__.startswith("ray.tune.logger")]
    return [_wandb(config) if kind is WandbLogger else LegacyLoggerCallback(kind) for kind in own]


def _wandb(config: Mapping[str, Any]) -> Any:
    settings = (config.get("logger_config") or {}).get("wandb") or config.get("wandb")
    if not settings:
        raise ConfigError('WandbLogger needs its settings. Add {"logger_config": {"wandb": {"project": ...}}}.')
    return load("ray.air.integrations.wandb:WandbLoggerCallback")(**settings)

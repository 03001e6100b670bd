"""Train RL agents on your own environment, and see what happens in every episode."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollscope.actor import load_policy
    from rollscope.callbacks import Callback
    from rollscope.config import (
        CheckpointConfig,
        Config,
        EvaluationConfig,
        Frozen,
        Learned,
        MetricsConfig,
        ModelConfig,
        PPOConfig,
        ReplayConfig,
        RolloutConfig,
        Scripted,
        StepLogConfig,
        StopConfig,
        VideoConfig,
    )
    from rollscope.episode import Episode
    from rollscope.errors import (
        CheckpointError,
        ConfigError,
        DivergedError,
        EnvError,
        EnvTimeoutError,
        RollscopeError,
        RollscopeWarning,
        WorkerError,
    )
    from rollscope.evaluation.saved import evaluate
    from rollscope.loggers.base import Logger
    from rollscope.loggers.wandb import WandB
    from rollscope.ready_made.action_counts import ActionCounts
    from rollscope.ready_made.memory_tracker import MemoryTracker
    from rollscope.replaying import replay
    from rollscope.report.page import write_report
    from rollscope.results import Result
    from rollscope.storage.run_reader import load_run
    from rollscope.training.starting import undo_rewind
    from rollscope.training.trainer import Trainer
    from rollscope.unity import Unity

# Each name is imported on first use, so that `rollscope --help` and `load_policy` load only what they need.
_EXPORTS = {
    "ready_made.action_counts": "ActionCounts",
    "actor": "load_policy",
    "callbacks": "Callback",
    "config": "Config Learned Scripted Frozen RolloutConfig ModelConfig PPOConfig StopConfig MetricsConfig "
    "EvaluationConfig VideoConfig ReplayConfig StepLogConfig CheckpointConfig",
    "episode": "Episode",
    "errors": "RollscopeError ConfigError EnvError EnvTimeoutError WorkerError CheckpointError DivergedError "
    "RollscopeWarning",
    "evaluation.saved": "evaluate",
    "loggers.base": "Logger",
    "loggers.wandb": "WandB",
    "ready_made.memory_tracker": "MemoryTracker",
    "replaying": "replay",
    "report.page": "write_report",
    "results": "Result",
    "storage.run_reader": "load_run",
    "training.starting": "undo_rewind",
    "training.trainer": "Trainer",
    "unity": "Unity",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name not in _MODULES:
            raise AttributeError(f"module 'rollscope' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"rollscope.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__

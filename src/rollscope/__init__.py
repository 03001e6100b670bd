"""Train RL agents on your own environment, and see what happens in every episode."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollscope.callbacks.base import Callback
    from rollscope.callbacks.builtin.action_counts import ActionCounts
    from rollscope.callbacks.builtin.memory_tracker import MemoryTracker
    from rollscope.config import (
        CheckpointConfig,
        Config,
        DQNConfig,
        EvaluationConfig,
        Frozen,
        ImitateConfig,
        Learned,
        MetricsConfig,
        ModelConfig,
        PPOConfig,
        ReplayConfig,
        RolloutConfig,
        SACConfig,
        Scripted,
        SelfPlayConfig,
        StepLogConfig,
        StopConfig,
        VideoConfig,
    )
    from rollscope.diagnosis.saved_run import diagnose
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
    from rollscope.evaluation.replay import replay
    from rollscope.evaluation.saved_match import match
    from rollscope.evaluation.saved_run import evaluate
    from rollscope.inference.actor import load_policy
    from rollscope.loggers.base import Logger
    from rollscope.loggers.wandb import WandB
    from rollscope.metrics.results import Result
    from rollscope.report.episode_page import inspect_episode
    from rollscope.report.page import write_report
    from rollscope.storage.run_reader import load_run
    from rollscope.sweeps.comparing import compare
    from rollscope.sweeps.sweeping import sweep
    from rollscope.training.starting import undo_rewind
    from rollscope.training.trainer import Trainer
    from rollscope.unity import Unity

# Each name is imported on first use, so that `rollscope --help` and `load_policy` load only what they need.
_MODULE_OF = {
    "ActionCounts": "rollscope.callbacks.builtin.action_counts",
    "Callback": "rollscope.callbacks.base",
    "CheckpointConfig": "rollscope.config",
    "CheckpointError": "rollscope.errors",
    "Config": "rollscope.config",
    "ConfigError": "rollscope.errors",
    "DQNConfig": "rollscope.config",
    "DivergedError": "rollscope.errors",
    "EnvError": "rollscope.errors",
    "EnvTimeoutError": "rollscope.errors",
    "Episode": "rollscope.episode",
    "EvaluationConfig": "rollscope.config",
    "Frozen": "rollscope.config",
    "ImitateConfig": "rollscope.config",
    "Learned": "rollscope.config",
    "Logger": "rollscope.loggers.base",
    "MemoryTracker": "rollscope.callbacks.builtin.memory_tracker",
    "MetricsConfig": "rollscope.config",
    "ModelConfig": "rollscope.config",
    "PPOConfig": "rollscope.config",
    "ReplayConfig": "rollscope.config",
    "Result": "rollscope.metrics.results",
    "RolloutConfig": "rollscope.config",
    "RollscopeError": "rollscope.errors",
    "RollscopeWarning": "rollscope.errors",
    "SACConfig": "rollscope.config",
    "Scripted": "rollscope.config",
    "SelfPlayConfig": "rollscope.config",
    "StepLogConfig": "rollscope.config",
    "StopConfig": "rollscope.config",
    "Trainer": "rollscope.training.trainer",
    "Unity": "rollscope.unity",
    "VideoConfig": "rollscope.config",
    "WandB": "rollscope.loggers.wandb",
    "WorkerError": "rollscope.errors",
    "compare": "rollscope.sweeps.comparing",
    "diagnose": "rollscope.diagnosis.saved_run",
    "evaluate": "rollscope.evaluation.saved_run",
    "inspect_episode": "rollscope.report.episode_page",
    "load_policy": "rollscope.inference.actor",
    "load_run": "rollscope.storage.run_reader",
    "match": "rollscope.evaluation.saved_match",
    "replay": "rollscope.evaluation.replay",
    "sweep": "rollscope.sweeps.sweeping",
    "undo_rewind": "rollscope.training.starting",
    "write_report": "rollscope.report.page",
}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'rollscope' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__

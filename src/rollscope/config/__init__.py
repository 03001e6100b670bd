"""The settings: one validated tree, with the same names in Python, TOML and flags."""

from rollscope.config.imitation import ImitateConfig
from rollscope.config.learning import ModelConfig, PPOConfig
from rollscope.config.off_policy import DQNConfig, SACConfig
from rollscope.config.schema import (
    CheckpointConfig,
    Config,
    EvaluationConfig,
    Frozen,
    Learned,
    MetricsConfig,
    ReplayConfig,
    RolloutConfig,
    Scripted,
    StepLogConfig,
    StopConfig,
    VideoConfig,
)
from rollscope.config.self_play import SelfPlayConfig

__all__ = [
    "CheckpointConfig",
    "Config",
    "DQNConfig",
    "EvaluationConfig",
    "Frozen",
    "ImitateConfig",
    "Learned",
    "MetricsConfig",
    "ModelConfig",
    "PPOConfig",
    "ReplayConfig",
    "RolloutConfig",
    "SACConfig",
    "Scripted",
    "SelfPlayConfig",
    "StepLogConfig",
    "StopConfig",
    "VideoConfig",
]

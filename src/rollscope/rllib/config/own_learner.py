"""Telling whether a config asks for more of a Learner than the core's PPO does by itself."""

from typing import Any

from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.models.module_specs import is_stock

_STOCK_LEARNERS = ("PPOTorchLearner", "DQNTorchLearner", "SACTorchLearner")


def own_learner_class(config: AlgorithmConfig) -> Any:
    """Return the program's Learner class, or None if it has none."""
    kind = config.learner_class or config.get_default_learner_class()
    return None if is_stock(kind, *_STOCK_LEARNERS) else kind


def has_own_learner(config: AlgorithmConfig) -> bool:
    """Say whether the modules must run in torch, under optimisers that the program can reach."""
    return own_learner_class(config) is not None or bool(config["_torch_lr_scheduler_classes"])

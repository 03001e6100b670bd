"""Envs and models by name. Names are shared with Tune's registry when it is loaded, which carries them to trials."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from rollscope.errors import ConfigError, brief

# Tune's own names for these categories.
ENVS = "env_creator"
MODELS = "rllib_model"
_REGISTERED: dict[tuple[str, str], Any] = {}


def _tune_registry() -> Any:
    return getattr(sys.modules.get("ray.tune.registry"), "_global_registry", None)


def register(category: str, name: str, value: Any) -> None:
    """Give a creator or a class a name."""
    if not callable(value):
        raise ConfigError(f"{name!r} should be registered with a class or a function, not {brief(value)}.")
    _REGISTERED[category, name] = value
    if shared := _tune_registry():
        shared.register(category, name, value)


def register_env(name: str, env_creator: Callable[[Any], Any]) -> None:
    """Name a function that takes the `env_config` and returns an env."""
    register(ENVS, name, env_creator)


def share_with_tune() -> None:
    """Hand Tune whatever was registered before it was imported."""
    for (category, name), value in _REGISTERED.items():
        _tune_registry().register(category, name, value)


def find(category: str, name: str) -> Any:
    """Return what a name stands for, or None."""
    if (category, name) in _REGISTERED:
        return _REGISTERED[category, name]
    ray: Any = sys.modules.get("ray")
    if ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE:
        importlib.import_module("ray.tune.registry")
    shared = _tune_registry()
    return shared.get(category, name) if shared and shared.contains(category, name) else None


def names(category: str) -> list[str]:
    """Return the names that this process has registered."""
    return [name for kind, name in _REGISTERED if kind == category]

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
    shared = _tune_registry()
    if shared:
        shared.register(category, name, value)


def register_env(name: str, env_creator: Callable[[Any], Any]) -> None:
    """Name a function that takes the `env_config` and returns an env.

    Args:
        name: What a config's `env` setting calls it.
        env_creator: The function, or an env class.
    """
    register(ENVS, name, env_creator)


def share_with_tune() -> None:
    """Hand Tune whatever was registered before it was imported."""
    for (category, name), value in _REGISTERED.items():
        _tune_registry().register(category, name, value)


def find(category: str, name: str) -> Any:
    """Return what a name stands for, or None."""
    if (category, name) in _REGISTERED:
        return _REGISTERED[category, name]
    if _is_ray_worker():
        # The driver may have registered the name, and only Tune's registry can fetch it from there.
        importlib.import_module("ray.tune.registry")
    shared = _tune_registry()
    if shared and shared.contains(category, name):
        return shared.get(category, name)
    return None


def _is_ray_worker() -> bool:
    ray: Any = sys.modules.get("ray")
    if not ray or not ray.is_initialized():
        return False
    return ray.get_runtime_context().worker.mode == ray.WORKER_MODE


def names(category: str) -> list[str]:
    """Return the names that this process has registered."""
    return [name for its_category, name in _REGISTERED if its_category == category]

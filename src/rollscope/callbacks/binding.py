"""Finding the hooks that a callback overrides, and calling each with the arguments that it names."""

import inspect
import re
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

from rollscope.callbacks.base import Callback
from rollscope.config import Config
from rollscope.config.plugins import make_plugin
from rollscope.errors import ConfigError, listing, suggest

_EPISODE_ARGUMENTS = ("episode", "env", "metrics")
# What each hook may name, in the order in which the caller passes it.
ENV_SIDE = {
    "on_env_created": ("env", "context", "metrics"),
    "on_episode_created": _EPISODE_ARGUMENTS,
    "on_episode_start": _EPISODE_ARGUMENTS,
    "on_episode_step": _EPISODE_ARGUMENTS,
    "on_trajectory": (*_EPISODE_ARGUMENTS, "agent", "trajectory"),
    "on_episode_end": _EPISODE_ARGUMENTS,
    "on_sample_end": ("batch", "metrics"),
}
TRAINER_SIDE = {
    "on_trainer_start": ("trainer",),
    "on_learn_start": ("trainer", "policy", "batch", "metrics"),
    "on_evaluate_start": ("trainer",),
    "on_evaluate_end": ("trainer", "result"),
    "on_train_result": ("trainer", "result"),
    "on_checkpoint_saved": ("trainer", "path"),
    "on_checkpoint_loaded": ("trainer", "path"),
    "on_worker_restarted": ("trainer", "worker_index", "env_index", "error"),
    "on_trainer_close": ("trainer",),
}
HOOKS = ENV_SIDE | TRAINER_SIDE

# Takes all of its hook's arguments, in that order.
Hook = Callable[..., Any]


def make_callbacks(config: Config) -> list[Callback]:
    """Return the run's callbacks, made from their settings and with their hooks checked."""
    callbacks = [make_plugin(spec, Callback, "callbacks") for spec in config.callbacks]
    for callback in callbacks:
        check_hooks(callback)
    return callbacks


class EnvHooks:
    """The hooks that run beside the envs, bound once."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self.env_created = listeners(callbacks, "on_env_created")
        self.created = listeners(callbacks, "on_episode_created")
        self.start = listeners(callbacks, "on_episode_start")
        self.step = listeners(callbacks, "on_episode_step")
        self.trajectory = listeners(callbacks, "on_trajectory")
        self.end = listeners(callbacks, "on_episode_end")
        self.sample_end = listeners(callbacks, "on_sample_end")
        self.keep_history = any(_may_read_history(callback) for callback in callbacks)


def _may_read_history(callback: Callback) -> bool:
    episode_hooks = [hook_name for hook_name, offered in ENV_SIDE.items() if "episode" in offered]
    return callback.keep_history and any(overrides(callback, hook_name) for hook_name in episode_hooks)


def listeners(callbacks: Sequence[Callback], hook_name: str) -> tuple[Hook, ...]:
    """Return the overridden hooks in order. An empty tuple lets the caller skip the hook."""
    return tuple(_bind(callback, hook_name) for callback in callbacks if overrides(callback, hook_name))


def overrides(callback: Callback, hook_name: str) -> bool:
    """Say whether a callback has its own version of a hook. One that is set to None is switched off."""
    hook = getattr(callback, hook_name)
    return hook is not None and getattr(hook, "__func__", hook) is not getattr(Callback, hook_name)


def check_hooks(callback: Callback) -> None:
    """Refuse a misspelt hook, which would otherwise never fire, and arguments that a hook cannot get."""
    for name in dir(callback):
        if _looks_like_misspelt_hook(name) and callable(inspect.getattr_static(callback, name)):
            raise ConfigError(
                f"{type(callback).__name__}.{name} is not a hook. {suggest(name, HOOKS)} "
                "Start a helper's name with an underscore."
            )
    for hook_name in HOOKS:
        if overrides(callback, hook_name):
            _parameters_of(callback, hook_name)


def _looks_like_misspelt_hook(name: str) -> bool:
    if name in HOOKS or name.startswith("_"):
        return False
    if re.match(r"on(_|[A-Z])", name):
        return True
    letters = name.replace("_", "").lower()
    return any(letters == hook.replace("_", "") for hook in HOOKS)


def _parameters_of(callback: Callback, hook_name: str) -> list[Parameter]:
    """Return a hook's parameters. Raises ConfigError if it could not be called."""
    method = getattr(callback, hook_name)
    offered = HOOKS[hook_name]
    shown_name = f"{type(callback).__name__}.{hook_name}"
    if inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method):
        raise ConfigError(f"{shown_name} must be a plain function: its body would never run with async or yield.")
    parameters = list(inspect.signature(method).parameters.values())
    for parameter in parameters:
        is_variadic = parameter.kind in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)
        is_required = parameter.default is Parameter.empty and not is_variadic
        if is_required and parameter.name not in offered:
            hint = f"{suggest(parameter.name, offered, otherwise='')} It may name: {listing(offered)}.".strip()
            raise ConfigError(f"{shown_name} names {parameter.name!r}, which it cannot get. {hint}")
    return parameters


def _bind(callback: Callback, hook_name: str) -> Hook:
    """Return a function of all the hook's arguments that calls the hook with the ones that it names."""
    method = getattr(callback, hook_name)
    offered = HOOKS[hook_name]
    parameters = _parameters_of(callback, hook_name)
    if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
        wanted = offered
    else:
        wanted = tuple(parameter.name for parameter in parameters if parameter.name in offered)
    positional = tuple(parameter.name for parameter in parameters if parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD)
    places = [offered.index(name) for name in wanted]

    if positional[: len(wanted)] != wanted:
        return lambda *values: method(**{offered[place]: values[place] for place in places})
    # A step hook runs at every env step, so the two usual signatures get no sorting of arguments.
    if wanted == offered:
        return method
    if offered == _EPISODE_ARGUMENTS and wanted == ("episode",):
        return lambda episode, env, metrics: method(episode)
    return lambda *values: method(*[values[place] for place in places])

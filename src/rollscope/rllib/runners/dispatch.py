"""Calling a program's hooks with the arguments of its API stack."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rollscope.errors import ConfigError, listing, suggest
from rollscope.rllib.config.stack_choice import HookHints
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.unsupported import warn
from rollscope.rllib.runners.callbacks import RLlibCallback, do_nothing
from rollscope.utils.imports import parameters


class _Arguments(NamedTuple):
    """The names of a hook's arguments on each stack, separated by spaces. None where a stack does not call it."""

    old: str | None
    new: str | None

    def on(self, stack: Stack) -> str | None:
        return self.new if stack.new else self.old


class _BoundHook(NamedTuple):
    function: Callable[..., Any]
    argument_names: list[str]


def _on_both(names: str) -> _Arguments:
    return _Arguments(names, names)


_EPISODE = _Arguments(
    old="worker base_env policies episode env_index", new="env_runner metrics_logger env rl_module episode env_index"
)
_ARGUMENTS = {
    "on_algorithm_init": _on_both("algorithm metrics_logger"),
    "on_trainer_init": _on_both("trainer"),
    "on_evaluate_start": _on_both("algorithm metrics_logger"),
    "on_evaluate_end": _on_both("algorithm metrics_logger evaluation_metrics"),
    "on_train_result": _on_both("algorithm metrics_logger result"),
    "on_checkpoint_loaded": _on_both("algorithm"),
    "on_workers_recreated": _on_both("algorithm worker_set worker_ids is_evaluation"),
    "on_env_runners_recreated": _on_both("algorithm env_runner_group env_runner_indices is_evaluation"),
    "on_sub_environment_created": _Arguments(old="worker sub_environment env_context", new=None),
    "on_environment_created": _Arguments(old=None, new="env_runner metrics_logger env env_context"),
    "on_create_policy": _Arguments(old="policy_id policy", new=None),
    "on_episode_created": _EPISODE,
    "on_episode_start": _EPISODE,
    "on_episode_step": _EPISODE,
    "on_episode_end": _Arguments(old=_EPISODE.old, new=f"{_EPISODE.new} prev_episode_chunks"),
    "on_postprocess_trajectory": _Arguments(
        old="worker episode agent_id policy_id policies postprocessed_batch original_batches", new=None
    ),
    "on_sample_end": _Arguments(old="worker samples", new="env_runner metrics_logger samples"),
    "on_learn_on_batch": _Arguments(old="policy train_batch result", new=None),
}
# What a hook gets only if it names it.
_ON_REQUEST = {"trainer", "env_index"}


def _overridden(callbacks: Sequence[Any]) -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    """Yield the callback, the event and the method of each hook that a program has supplied."""
    for callback in callbacks:
        for name in _ARGUMENTS:
            hook = getattr(callback, name, None)
            if hook is not None and getattr(hook, "__func__", None) is not do_nothing:
                yield callback, name, hook


def _required(hook: Callable[..., Any]) -> set[str]:
    """Return the names of the parameters that have no default."""
    starred = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    named = [parameter for parameter in parameters(hook).values() if parameter.kind not in starred]
    return {parameter.name for parameter in named if parameter.default is parameter.empty}


def hook_hints(callbacks: Sequence[Any]) -> HookHints:
    """Return what the callbacks' hooks say about the stack that they were written for."""
    required: set[str] = set()
    has_old_stack_hook = False
    for _, event, hook in _overridden(callbacks):
        required |= _required(hook)
        has_old_stack_hook |= _ARGUMENTS[event].new is None
    return HookHints(frozenset(required), has_old_stack_hook)


def check_hooks(callbacks: Sequence[Any], stack: Stack) -> None:
    """Warn about hooks that will never fire, and refuse parameters that can get no value."""
    for callback in callbacks:
        for name in dir(callback):
            if name.startswith("on_") and name not in vars(RLlibCallback) and callable(getattr(callback, name, None)):
                hint = suggest(name, _ARGUMENTS, otherwise="")
                warn(f"{type(callback).__name__}.{name} is not a hook here, and will never be called. {hint}".strip())
    for callback, name, hook in _overridden(callbacks):
        where = f"{type(callback).__name__}.{name}"
        if _ARGUMENTS[name].on(stack) is None:
            warn(
                f"{where} will never be called: this program runs on the {'new' if stack.new else 'old'} API stack. "
                f"To change that, call api_stack(enable_rl_module_and_learner={not stack.new}, "
                f"enable_env_runner_and_connector_v2={not stack.new})."
            )
        elif unknown := _required(hook) - _offered(name):
            raise ConfigError(f"{where} needs {listing(unknown)}, but can get only: {listing(_offered(name))}.")


def _offered(event: str) -> set[str]:
    """Return every argument that a hook can get, on either stack or in an earlier release."""
    arguments = _ARGUMENTS[event]
    names = {*(arguments.old or "").split(), *(arguments.new or "").split()}
    if "algorithm" in names:
        names.add("trainer")
    elif "sub_environment" in names:
        names.add("env_index")
    return names


class Hooks:
    """The hooks of some callbacks. Each gets its stack's arguments, and any of the other stack's that it requires."""

    def __init__(self, callbacks: Sequence[Any], stack: Stack) -> None:
        self._bound: dict[str, list[_BoundHook]] = {name: [] for name in _ARGUMENTS}
        for _, event, hook in _overridden(callbacks):
            passed = _ARGUMENTS[event].on(stack)
            if passed is None:
                continue
            named = parameters(hook)
            takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
            names = {name for name in passed.split() if takes_all or name in named}
            names |= _offered(event) & (_required(hook) | (_ON_REQUEST & named.keys()))
            self._bound[event].append(_BoundHook(hook, sorted(names)))

    def any(self, *events: str) -> bool:
        """Say whether any callback listens to any of these events."""
        return any(self._bound[event] for event in events)

    def fire(self, event: str, values: Mapping[str, Any]) -> None:
        """Call each hook with its share of `values`."""
        for hook, names in self._bound[event]:
            hook(**{name: values[name] for name in names})

    def prepare(self, event: str, values: Mapping[str, Any]) -> list[Callable[[], Any]]:
        """Return calls that are ready to be made many times."""
        return [functools.partial(hook, **{name: values[name] for name in names}) for hook, names in self._bound[event]]

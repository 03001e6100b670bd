"""Calling a program's hooks with the arguments of its API stack."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rollscope.errors import ConfigError, listing, suggest
from rollscope.rllib.config.stack_choice import HookHints
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.unsupported import warn
from rollscope.rllib.runners.callbacks import RLlibCallback, do_nothing
from rollscope.utils.imports import parameters

_OLD_EPISODE, _NEW_EPISODE = "worker base_env policies episode env_index", "env_runner metrics_logger env rl_module"
_ALGORITHM = "algorithm metrics_logger"
_RECREATED = "algorithm worker_set worker_ids is_evaluation"
# The arguments of each hook on the old stack and on the new; None where that stack does not call it.
_ARGUMENTS: dict[str, tuple[str | None, str | None]] = {
    "on_algorithm_init": (_ALGORITHM, _ALGORITHM),
    "on_trainer_init": ("trainer", "trainer"),
    "on_evaluate_start": (_ALGORITHM, _ALGORITHM),
    "on_evaluate_end": (f"{_ALGORITHM} evaluation_metrics",) * 2,
    "on_train_result": (f"{_ALGORITHM} result",) * 2,
    "on_checkpoint_loaded": ("algorithm", "algorithm"),
    "on_workers_recreated": (_RECREATED, _RECREATED),
    "on_env_runners_recreated": ("algorithm env_runner_group env_runner_indices is_evaluation",) * 2,
    "on_sub_environment_created": ("worker sub_environment env_context", None),
    "on_environment_created": (None, "env_runner metrics_logger env env_context"),
    "on_create_policy": ("policy_id policy", None),
    "on_episode_created": (_OLD_EPISODE, f"{_NEW_EPISODE} episode env_index"),
    "on_episode_start": (_OLD_EPISODE, f"{_NEW_EPISODE} episode env_index"),
    "on_episode_step": (_OLD_EPISODE, f"{_NEW_EPISODE} episode env_index"),
    "on_episode_end": (_OLD_EPISODE, f"{_NEW_EPISODE} episode env_index prev_episode_chunks"),
    "on_postprocess_trajectory": (
        "worker episode agent_id policy_id policies postprocessed_batch original_batches",
        None,
    ),
    "on_sample_end": ("worker samples", "env_runner metrics_logger samples"),
    "on_learn_on_batch": ("policy train_batch result", None),
}
_OLD_ONLY = {hook for hook, (_, new) in _ARGUMENTS.items() if new is None}
# What a hook gets only if it names it.
_ON_REQUEST = {"trainer", "env_index"}


def _overridden(callbacks: Sequence[Any]) -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    for callback in callbacks:
        for name in _ARGUMENTS:
            hook = getattr(callback, name, None)
            if hook is not None and getattr(hook, "__func__", None) is not do_nothing:
                yield callback, name, hook


def _required(hook: Callable[..., Any]) -> set[str]:
    loose = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    return {name for name, each in parameters(hook).items() if each.default is each.empty and each.kind not in loose}


def hook_hints(callbacks: Sequence[Any]) -> HookHints:
    """Return what the callbacks' hooks say about the stack that they were written for."""
    required: set[str] = set()
    has_old_stack_hook = False
    for _, event, hook in _overridden(callbacks):
        required |= _required(hook)
        has_old_stack_hook |= event in _OLD_ONLY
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
        if _ARGUMENTS[name][stack.new] is None:
            warn(
                f"{where} will never be called: this program runs on the {'new' if stack.new else 'old'} API stack. "
                f"To change that, call api_stack(enable_rl_module_and_learner={not stack.new}, "
                f"enable_env_runner_and_connector_v2={not stack.new})."
            )
        elif unknown := _required(hook) - _offered(name):
            raise ConfigError(f"{where} needs {listing(unknown)}, but can get only: {listing(_offered(name))}.")


def _offered(event: str) -> set[str]:
    names = {name for each in _ARGUMENTS[event] for name in (each or "").split()}
    extra = {"trainer"} if "algorithm" in names else {"env_index"} if "sub_environment" in names else set()
    return names | extra


class Hooks:
    """The hooks of some callbacks. Each gets its stack's arguments, and any of the other stack's that it requires."""

    def __init__(self, callbacks: Sequence[Any], stack: Stack) -> None:
        self._bound: dict[str, list[tuple[Callable[..., Any], list[str]]]] = {name: [] for name in _ARGUMENTS}
        for _, event, hook in _overridden(callbacks):
            if (own := _ARGUMENTS[event][stack.new]) is None:
                continue
            named = parameters(hook)
            takes_all = any(each.kind is each.VAR_KEYWORD for each in named.values())
            names = {name for name in own.split() if takes_all or name in named}
            names |= _offered(event) & (_required(hook) | (_ON_REQUEST & named.keys()))
            self._bound[event].append((hook, sorted(names)))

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

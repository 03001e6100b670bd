"""RLlib's callback classes, and the callback objects that a config asks for."""

import functools
import os
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rollscope.errors import ConfigError, brief
from rollscope.rllib.config.keys import HOOK_SETTINGS


def do_nothing(self: object, *args: Any, **kwargs: Any) -> None:
    """Stand for a hook that is not overridden."""


class RLlibCallback:
    """Override the hooks that you need. Each gets its arguments by keyword, and only those that it can take."""

    def __init__(self, legacy_callbacks_dict: Mapping[str, Any] | None = None) -> None:
        self.legacy_callbacks = dict(legacy_callbacks_dict or {})

    on_algorithm_init = on_trainer_init = on_train_result = on_checkpoint_loaded = do_nothing
    on_evaluate_start = on_evaluate_end = on_workers_recreated = on_env_runners_recreated = do_nothing
    on_environment_created = on_sub_environment_created = on_create_policy = do_nothing
    on_episode_created = on_episode_start = on_episode_step = on_episode_end = do_nothing
    on_postprocess_trajectory = on_sample_end = on_learn_on_batch = do_nothing
    on_evaluate_offline_start = on_evaluate_offline_end = on_offline_eval_runners_recreated = do_nothing


class MultiCallbacks(RLlibCallback):
    """Several callback classes, which run in order."""

    def __init__(self, callback_class_list: Sequence[Any]) -> None:
        super().__init__()
        self._callback_class_list = list(callback_class_list)

    def __call__(self, *args: Any, **kwargs: Any) -> "MultiCallbacks":
        return self


def make_multi_callbacks(callback_class_list: Sequence[Any]) -> MultiCallbacks:
    """Return one `callbacks` setting that stands for several callback classes."""
    return MultiCallbacks(callback_class_list)


class MemoryTrackingCallbacks(RLlibCallback):
    """Reports, in KiB, each worker's memory and the lines of code that hold the most."""

    def __init__(self) -> None:
        super().__init__()
        tracemalloc.start(10)

    def on_episode_end(self, *, episode: Any, metrics_logger: Any = None, **kwargs: Any) -> None:
        import psutil

        memory = psutil.Process(os.getpid()).memory_info()
        stats = {"tracemalloc/worker/rss": memory.rss / 1024, "tracemalloc/worker/vms": memory.vms / 1024}
        for line in tracemalloc.take_snapshot().statistics("lineno")[:10]:
            stats[f"tracemalloc/{line.traceback}/size"] = line.size / 1024
            stats[f"tracemalloc/{line.traceback}/count"] = line.count
        if hasattr(episode, "custom_metrics"):
            episode.custom_metrics.update(stats)
        else:
            metrics_logger.log_dict(stats)


class Functions:
    """Hooks that were given as plain functions."""

    def __init__(self, hooks: Mapping[str, Callable[..., Any]]) -> None:
        vars(self).update(hooks)


# The earliest callbacks were functions of one dict, whose keys had these names.
_INFO_KEYS = {"base_env": "env", "policies": "policy", "algorithm": "trainer", "postprocessed_batch": "post_batch"}


def _call_with_info(function: Callable[[dict[str, Any]], Any], **values: Any) -> None:
    info = values | {old: values[name] for name, old in _INFO_KEYS.items() if name in values}
    if "original_batches" in values:
        info |= {"all_pre_batches": values["original_batches"]}
        info |= {"pre_batch": values["original_batches"][values["agent_id"]][1:]}
    function(info)


def _from_dict(functions: Mapping[str, Any]) -> list[Any]:
    names = {"on_postprocess_traj": "on_postprocess_trajectory"}
    hooks = {names.get(name, name): functools.partial(_call_with_info, f) for name, f in functions.items() if f}
    return [Functions(hooks)] if hooks else []


def _instantiate(source: Any) -> list[Any]:
    if source is None:
        return []
    if isinstance(source, Mapping):
        return _from_dict(source)
    if isinstance(source, MultiCallbacks):
        return [source, *_instantiate(source._callback_class_list)]  # noqa: SLF001 (RLlib's own name)
    if isinstance(source, list | tuple):
        return [callback for each in source for callback in _instantiate(each)]
    if isinstance(source, RLlibCallback):
        return [source, *_from_dict(getattr(source, "legacy_callbacks", {}))]
    made = source() if callable(source) else None
    if isinstance(made, RLlibCallback | list | tuple):
        return _instantiate(made)
    if not any(name.startswith("on_") for name in dir(made)):
        raise ConfigError(f"callbacks holds {brief(source)}. Give a subclass of RLlibCallback (DefaultCallbacks).")
    return [made]


def make_callbacks(config: Any) -> list[Any]:
    """Return new callback objects, in the order in which they run."""
    callbacks = _instantiate(config.callbacks_class)
    for setting in HOOK_SETTINGS:
        given = getattr(config, setting) or ()
        functions = [given] if callable(given) else given
        callbacks += [Functions({setting.removeprefix("callbacks_"): function}) for function in functions]
    return callbacks

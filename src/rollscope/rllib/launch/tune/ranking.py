"""Ranking checkpoints by a nested metric, which Tune gets wrong before Ray 2.61.

Those releases look for the score among the result's top-level keys only. Not finding `env_runners/my_score` there,
they keep the latest checkpoints and delete the best, with no warning. Before 2.53,
`get_best_checkpoint` refuses the key too.
"""

import dataclasses
import functools
from typing import Any

from rollscope.rllib.names import load

_FIRST_CORRECT_RAY = (2, 61)


def _with_top_level_key(metrics: dict[str, Any], key: str | None) -> dict[str, Any]:
    """Return a result that also has a nested metric under its flat key, such as `env_runners/my_score`."""
    flat = load("ray.tune.utils:flatten_dict")(metrics)
    if key is None or key not in flat:
        return metrics
    return {**metrics, key: flat[key]}


@functools.cache
def mend() -> None:
    """Show Tune each checkpoint's score as a top-level key, if this Ray needs that."""
    major, minor, *_ = load("ray:__version__").split(".")
    if (int(major), int(minor)) >= _FIRST_CORRECT_RAY:
        return
    manager_class = load("ray.train._internal.checkpoint_manager:_CheckpointManager")
    result_class = load("ray.air.result:Result")
    register = manager_class.register_checkpoint
    get_best = result_class.get_best_checkpoint

    @functools.wraps(register)
    def register_checkpoint(self: Any, checkpoint_result: Any) -> None:
        key = self.checkpoint_config.checkpoint_score_attribute
        checkpoint_result.metrics = _with_top_level_key(checkpoint_result.metrics, key)
        register(self, checkpoint_result)

    @functools.wraps(get_best)
    def get_best_checkpoint(self: Any, metric: str, mode: str) -> Any:
        kept = self.best_checkpoints or ()
        scored = [(checkpoint, _with_top_level_key(metrics, metric)) for checkpoint, metrics in kept]
        return get_best(dataclasses.replace(self, best_checkpoints=scored), metric, mode)

    manager_class.register_checkpoint = register_checkpoint
    result_class.get_best_checkpoint = get_best_checkpoint

"""Ranking checkpoints by a nested metric, which Tune gets wrong before Ray 2.61.

Those releases look for the score among the result's top-level keys only. Not finding `env_runners/my_score` there,
they keep the latest checkpoints and delete the best, with no warning. Before 2.53,
`get_best_checkpoint` refuses the key too.
"""

import dataclasses
import functools
from typing import Any

from rollscope.rllib.names import load


def _with_key(metrics: dict[str, Any], key: str | None) -> dict[str, Any]:
    flat = load("ray.tune.utils:flatten_dict")(metrics)
    return {**metrics, key: flat[key]} if key is not None and key in flat else metrics


@functools.cache
def mend() -> None:
    """Show Tune each checkpoint's score as a top-level key, if this Ray needs that."""
    if tuple(map(int, load("ray:__version__").split(".")[:2])) >= (2, 61):
        return
    manager = load("ray.train._internal.checkpoint_manager:_CheckpointManager")
    result = load("ray.air.result:Result")
    register = manager.register_checkpoint
    best = result.get_best_checkpoint

    @functools.wraps(register)
    def register_checkpoint(self: Any, checkpoint_result: Any) -> None:
        key = self.checkpoint_config.checkpoint_score_attribute
        checkpoint_result.metrics = _with_key(checkpoint_result.metrics, key)
        register(self, checkpoint_result)

    @functools.wraps(best)
    def get_best_checkpoint(self: Any, metric: str, mode: str) -> Any:
        scored = [(checkpoint, _with_key(metrics, metric)) for checkpoint, metrics in self.best_checkpoints or ()]
        return best(dataclasses.replace(self, best_checkpoints=scored), metric, mode)

    manager.register_checkpoint = register_checkpoint
    result.get_best_checkpoint = get_best_checkpoint

"""Between the core's flat rows of actions and the shapes that RLlib gives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rollscope.spaces import nest


def shape_actions(policy: Any, sampled: np.ndarray) -> np.ndarray:
    """Return rows of sampled actions in their space's shape, not scaled or clipped. Nested ones stay flat."""
    field = policy.actions.fields[0]
    if field.path:
        return sampled.astype(np.float32)
    if hasattr(field.space, "low"):
        return sampled.reshape(len(sampled), *field.space.shape).astype(np.float32)
    return policy.actions.decode(policy.to_sent(sampled))


def nested_actions(core: Any, sampled: np.ndarray) -> Any:
    """Return rows of sampled actions nested as their space is. Box fields are not scaled or clipped."""
    if not core.actions.fields[0].path:
        return shape_actions(core, sampled)
    sent = core.to_sent(sampled)
    parts = (
        (sampled if hasattr(field.space, "low") else sent)[:, field.span]
        .reshape(len(sampled), *field.space.shape)
        .astype(np.float32 if hasattr(field.space, "low") else field.space.dtype)
        for field in core.actions.fields
    )
    return nest(core.spaces.action, parts)


def flat_actions(core: Any, actions: Sequence[Any]) -> np.ndarray:
    """Undo `nested_actions`, given one action for each row."""
    rows = [
        np.concatenate(
            [field.pick(each).ravel() - np.ravel(getattr(field.space, "start", 0)) for field in core.actions.fields]
        )
        for each in actions
    ]
    return np.array(rows, np.float32)

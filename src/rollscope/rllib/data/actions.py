"""Between the core's flat rows of actions and the shapes that RLlib gives them."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from rollscope.policies.base import Policy
from rollscope.spaces import ActionCodec, nest


def shape_actions(policy: Policy, sampled: np.ndarray) -> np.ndarray:
    """Return rows of sampled actions in their space's shape, not scaled or clipped. Nested ones stay flat."""
    field = policy.actions.fields[0]
    if field.path:
        return sampled.astype(np.float32)
    if isinstance(field.space, gymnasium.spaces.Box):
        return sampled.reshape(len(sampled), *field.space.shape).astype(np.float32)
    return policy.actions.decode(policy.to_sent(sampled))


def nested_actions(policy: Policy, sampled: np.ndarray) -> Any:
    """Return rows of sampled actions nested as their space is. Box fields are not scaled or clipped."""
    if not policy.actions.fields[0].path:
        return shape_actions(policy, sampled)
    sent = policy.to_sent(sampled)
    parts = []
    for field in policy.actions.fields:
        if isinstance(field.space, gymnasium.spaces.Box):
            columns = sampled[:, field.span].astype(np.float32)
        else:
            columns = sent[:, field.span].astype(field.space.dtype)
        parts.append(columns.reshape(len(sampled), *field.space.shape))
    return nest(policy.spaces.action, iter(parts))


def flat_actions(policy: Policy, actions: Sequence[Any]) -> np.ndarray:
    """Return actions that are nested as their space is, one for each row, as the rows that the core samples."""
    return flat_rows(policy.actions, actions)


def flat_rows(codec: ActionCodec, actions: Sequence[Any]) -> np.ndarray:
    """Return what `flat_actions` does, for the codec of an action space."""
    fields = codec.fields
    rows = []
    for action in actions:
        # The core counts a discrete field's choices from 0, whatever the space's `start`.
        parts = [field.pick(action).ravel() - np.ravel(getattr(field.space, "start", 0)) for field in fields]
        rows.append(np.concatenate(parts))
    return np.array(rows, np.float32)

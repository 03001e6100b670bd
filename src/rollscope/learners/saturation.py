"""Which real-valued actions lie at a bound of their space."""

import numpy as np
from gymnasium import spaces as gym

from rollscope.spaces import ActionCodec, Simplex

# A share of the range. A tanh never quite reaches its bound.
_MARGIN = 0.01
# Envs write the largest float to mean "no bound".
_UNBOUNDED = 1e18


def bounded_entries(actions: ActionCodec) -> np.ndarray:
    """Return the places in a flat action of the real values that have a range to choose from, and a bound."""
    is_real = np.zeros(actions.size, bool)
    for field in actions.fields:
        if isinstance(field.space, gym.Box) and not isinstance(field.space, Simplex):
            is_real[field.span] = field.space.dtype.kind == "f"
    has_bound = (np.abs(actions.low) < _UNBOUNDED) | (np.abs(actions.high) < _UNBOUNDED)
    return np.flatnonzero(is_real & has_bound & (actions.low < actions.high))


def shares_at_bounds(actions: ActionCodec, sent: np.ndarray) -> np.ndarray:
    """Return, for each of `bounded_entries`, the share of some sent actions that are at one of its bounds."""
    entries = bounded_entries(actions)
    low = np.maximum(actions.low[entries], -_UNBOUNDED)
    high = np.minimum(actions.high[entries], _UNBOUNDED)
    margin = np.where(high - low < _UNBOUNDED / 2, _MARGIN * (high - low), 0.0)
    values = sent[:, entries]
    return ((values <= low + margin) | (values >= high - margin)).mean(axis=0)

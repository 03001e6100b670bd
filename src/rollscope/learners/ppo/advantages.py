"""Generalised advantage estimation (Schulman et al., 2016) over linked rows."""

import numpy as np

from rollscope.batch import TERMINATED, Batch
from rollscope.policies.actor_critic import ADVANTAGE, VALUE, VALUE_TARGET


def discounted_sums(terms: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """Solve out[i] = terms[i] + decay[i] * out[i + 1], where the last decay is 0.

    Each pass doubles how far every sum reaches, so chains of n steps take log2(n) array operations.
    """
    sums, decay, reach = terms.astype(np.float64), decay.astype(np.float64), 1
    while decay.any():
        sums[:-reach] += decay[:-reach] * sums[reach:]
        decay[:-reach] *= decay[reach:]
        reach *= 2
    return sums


def gae(batch: Batch, reward_scale: float, *, gamma: float, gae_lambda: float) -> tuple[np.ndarray, np.ndarray]:
    """Return advantages and value targets by transition, in scaled units, with hooks' edits in place."""
    value = batch.outputs[VALUE]
    values = value[batch.rows].astype(np.float64)
    # A time limit or a cut ends the chain but not its value, so only termination stops the bootstrap.
    future = np.where(batch.end == TERMINATED, 0.0, value[batch.successor].astype(np.float64))
    errors = batch.reward / reward_scale + gamma * future - values
    advantages = discounted_sums(errors, gamma * gae_lambda * batch.continues())
    return (
        _with_edits(advantages, batch.edits.get(ADVANTAGE), reward_scale),
        _with_edits(advantages + values, batch.edits.get(VALUE_TARGET), reward_scale),
    )


def _with_edits(computed: np.ndarray, edits: np.ndarray | None, reward_scale: float) -> np.ndarray:
    if edits is None:
        return computed
    return np.where(np.isnan(edits), computed, edits / reward_scale)

"""Generalised advantage estimation (Schulman et al., 2016) over linked rows."""

import numpy as np

from rollscope.batch import TERMINATED, Batch
from rollscope.policies.actor_critic import ADVANTAGE, VALUE, VALUE_TARGET


def gae(batch: Batch, reward_scale: float, *, gamma: float, gae_lambda: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the advantages and the value targets, each of shape [transitions], with hooks' edits in place.

        error[t] = reward[t] + gamma * value[t + 1] - value[t]
        advantage[t] = error[t] + gamma * gae_lambda * advantage[t + 1]
        value_target[t] = advantage[t] + value[t]

    Args:
        batch: Transitions whose rows all have their values.
        reward_scale: What rewards are divided by. The values and the results are in that unit.
        gamma: The discount.
        gae_lambda: How far later errors count, from 0 (not at all) to 1 (as in a Monte Carlo return).
    """
    value_by_row = batch.outputs[VALUE]
    values = value_by_row[batch.rows].astype(np.float64)
    next_values = value_by_row[batch.successor].astype(np.float64)
    # A time limit or the end of a batch does not end a life's value, so only termination stops the bootstrap.
    next_values[batch.end == TERMINATED] = 0.0

    errors = batch.reward / reward_scale + gamma * next_values - values
    advantages = discounted_sums(errors, gamma * gae_lambda * batch.continues())
    value_targets = advantages + values
    return (
        _with_edits(advantages, batch.edits.get(ADVANTAGE), reward_scale),
        _with_edits(value_targets, batch.edits.get(VALUE_TARGET), reward_scale),
    )


def _with_edits(computed: np.ndarray, edits: np.ndarray | None, reward_scale: float) -> np.ndarray:
    """Put in what hooks wrote. That is in the env's reward units, and NaN where they wrote nothing."""
    if edits is None:
        return computed
    return np.where(np.isnan(edits), computed, edits / reward_scale)


def discounted_sums(terms: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """Solve sums[i] = terms[i] + decay[i] * sums[i + 1], in float64. All have shape [n], and the last decay must be 0.

    In place of a Python loop over the steps, each pass doubles how far every sum reaches (Hillis and Steele, 1986).
    So chains of n steps take log2(n) passes.
    """
    # After each pass, sums[i] holds `reach` terms, and decay[i] is the factor of the next one.
    sums = terms.astype(np.float64)
    decay = decay.astype(np.float64)
    reach = 1
    while decay.any():
        sums[:-reach] += decay[:-reach] * sums[reach:]
        decay[:-reach] *= decay[reach:]
        reach *= 2
    return sums

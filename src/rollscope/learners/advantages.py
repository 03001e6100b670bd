"""Generalised advantage estimation (Schulman et al., 2016) and reward scaling, over linked rows."""

from collections.abc import Mapping

import numpy as np

from rollscope.batch import TERMINATED, Batch
from rollscope.moments import Moments
from rollscope.networks.base import Arrays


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


def estimate(batch: Batch, reward_scale: float, *, gamma: float, gae_lambda: float) -> tuple[np.ndarray, np.ndarray]:
    """Return advantages and value targets by transition, in scaled units, with hooks' edits in place."""
    values = batch.value[batch.rows].astype(np.float64)
    # A time limit or a cut ends the chain but not its value, so only termination stops the bootstrap.
    future = np.where(batch.end == TERMINATED, 0.0, batch.value[batch.successor].astype(np.float64))
    errors = batch.reward / reward_scale + gamma * future - values
    advantages = discounted_sums(errors, gamma * gae_lambda * batch.continues())
    return (
        np.where(np.isnan(batch.edited_advantage), advantages, batch.edited_advantage / reward_scale),
        np.where(np.isnan(batch.edited_target), advantages + values, batch.edited_target / reward_scale),
    )


class RewardScaler:
    """Tracks the deviation of each life's discounted sum of past rewards, across cuts."""

    def __init__(self, gamma: float) -> None:
        self._gamma, self._moments = gamma, Moments()
        self._open: dict[int, float] = {}

    def update(self, batch: Batch) -> float:
        """Take in a batch, and return what to divide rewards by."""
        continues = batch.continues()
        firsts, lasts = np.flatnonzero(~np.roll(continues, 1)), np.flatnonzero(~continues)
        terms = batch.reward.copy()
        terms[firsts] += [self._gamma * self._open.get(life, 0.0) for life in batch.life[firsts].tolist()]
        returns = discounted_sums(terms[::-1], self._gamma * np.roll(continues, 1)[::-1])[::-1]
        cut = lasts[batch.end[lasts] == 0]
        self._open = dict(zip(batch.life[cut].tolist(), returns[cut].tolist(), strict=True))
        self._moments.update(returns)
        # A return that never varies has no deviation to divide by, so its size sets a floor.
        return max(float(self._moments.variance) ** 0.5, 0.1 * abs(float(self._moments.mean))) or 1.0

    def state(self) -> Arrays:
        """Return the moments. Open lives are not kept, since a resumed run starts new episodes."""
        return self._moments.state("returns")

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Undo `state`."""
        self._moments.load("returns", state)

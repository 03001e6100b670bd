"""Noticing when a task is going so well that rewards no longer tell one action from another.

Once CartPole never falls, every step pays the same and no episode terminates. The true advantages are then zero, and
the estimates are only the value's errors. Standardised, those move the policy as far as a real signal would, and it
wanders until it fails again. A policy that has yet to find any reward, or to escape a cost, is left to wander.
"""

from collections.abc import Mapping

import numpy as np

from rollscope.batch import TERMINATED, Batch
from rollscope.networks.base import Arrays


class Idleness:
    """Counts the batches in a row in which nothing went wrong, and every action earned the same."""

    def __init__(self) -> None:
        self.batches = 0
        # Whether the last rewards that were not zero were all penalties, so that earning nothing is success.
        self._only_penalties = False

    def update(self, batch: Batch) -> None:
        """Take in the next batch."""
        lowest, highest = batch.reward.min(), batch.reward.max()
        if lowest or highest:
            self._only_penalties = bool(highest <= 0)
            flawless = lowest == highest > 0 and not (batch.end == TERMINATED).any()
        else:
            flawless = self._only_penalties
        self.batches = self.batches + 1 if flawless and not _is_edited(batch) else 0

    def state(self) -> Arrays:
        """Return what one update leaves for the next."""
        return {"idle.batches": np.array(self.batches), "idle.only_penalties": np.array(self._only_penalties)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Take what `state` returned. A checkpoint of format 1 has none."""
        self.batches = int(state.get("idle.batches", 0))
        self._only_penalties = bool(state.get("idle.only_penalties", False))


def _is_edited(batch: Batch) -> bool:
    """Say whether a hook has brought a signal of its own."""
    return any(not np.isnan(edits).all() for edits in batch.edits.values())

"""Noticing when a task is going so well that rewards no longer tell one action from another.

Once CartPole never falls, every step pays the same and no episode terminates. The true advantages are then zero, and
the estimates are only the value's errors. Standardised, those move the policy as far as a real signal would, and it
wanders until it fails again. A policy that has yet to find any reward, or to escape a cost, is left to wander.
"""

from collections.abc import Mapping

import numpy as np

from rollscope.batch import TERMINATED, Batch
from rollscope.networks.base import Arrays


class IdleCounter:
    """Counts the batches in a row in which nothing went wrong, and every action earned the same."""

    def __init__(self) -> None:
        self.batches = 0
        # Whether the last rewards that were not zero were all penalties, so that earning nothing is success.
        self._only_penalties = False

    def update(self, batch: Batch) -> None:
        """Count the next batch, or start again from zero if there is something to learn from it."""
        lowest = batch.reward.min()
        highest = batch.reward.max()
        if lowest == 0 and highest == 0:
            is_flawless = self._only_penalties
        else:
            self._only_penalties = bool(highest <= 0)
            always_pays_the_same = lowest == highest and lowest > 0
            is_flawless = always_pays_the_same and not (batch.end == TERMINATED).any()

        if is_flawless and not _is_edited(batch):
            self.batches += 1
        else:
            self.batches = 0

    def state(self) -> Arrays:
        """Return what a checkpoint keeps."""
        return {"idle.batches": np.array(self.batches), "idle.only_penalties": np.array(self._only_penalties)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from what `state` returned. A checkpoint of format 1 has none of it."""
        self.batches = int(state.get("idle.batches", 0))
        self._only_penalties = bool(state.get("idle.only_penalties", False))


def _is_edited(batch: Batch) -> bool:
    """Say whether a hook has written advantages or value targets, which are a signal of their own."""
    return any(not np.isnan(edits).all() for edits in batch.edits.values())

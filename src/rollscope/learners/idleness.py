"""Noticing when rewards have stopped telling one action from another.

Once CartPole never falls, every step pays the same and no episode terminates. The true advantages are then zero, and
the estimates are only the value's errors. Standardised, those move the policy as far as a real signal would, and it
wanders until it fails again.
"""

from collections.abc import Mapping

import numpy as np

from rollscope.batch import TERMINATED, Batch
from rollscope.networks.base import Arrays


class Idleness:
    """Counts the batches in a row in which no other action could be seen to have earned more or less."""

    def __init__(self) -> None:
        self.batches = 0
        self._reward = 0.0

    def update(self, batch: Batch) -> None:
        """Take in the next batch."""
        reward = float(batch.reward[0])
        all_equal = bool((batch.reward == reward).all())
        # A termination matters whenever going on would have paid or cost something.
        if not all_equal or (reward and (batch.end == TERMINATED).any()) or _is_edited(batch):
            self.batches = 0
        elif reward == self._reward:
            self.batches += 1
        else:
            self.batches = 1
        self._reward = reward

    def state(self) -> Arrays:
        """Return what one update leaves for the next."""
        return {"idle.batches": np.array(self.batches), "idle.reward": np.array(self._reward)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Take what `state` returned. A checkpoint of format 1 has none."""
        self.batches = int(state.get("idle.batches", 0))
        self._reward = float(state.get("idle.reward", 0.0))


def _is_edited(batch: Batch) -> bool:
    """Say whether a hook has brought a signal of its own."""
    return not (np.isnan(batch.edited_advantage).all() and np.isnan(batch.edited_target).all())

"""Rewards that an env pays after an agent has left, when the agent's last step has already gone into a batch.

That step is trained on once more, with its whole reward. From then on, that env's last steps wait for the end.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rollscope.batch import Batch, concatenate, take
from rollscope.episode import Life


def _last_steps(batch: Batch, transitions: np.ndarray) -> Batch:
    """Return a copy of some transitions as a batch of their own, with no values and no hook's edits."""
    count = len(transitions)
    rows = np.stack([batch.rows[transitions], batch.successor[transitions]], axis=1).ravel()
    return replace(
        batch,
        obs=take(batch.obs, rows),
        action=batch.action[rows],
        dist_inputs=batch.dist_inputs[rows],
        value=np.full(len(rows), np.nan, np.float32),
        state=batch.state[rows],
        mask=None if batch.mask is None else batch.mask[rows],
        rows=2 * np.arange(count),
        successor=2 * np.arange(count) + 1,
        reward=batch.reward[transitions],
        end=batch.end[transitions],
        life=batch.life[transitions],
        edited_advantage=np.full(count, np.nan),
        edited_target=np.full(count, np.nan),
    )


class LateRewards:
    """Keeps such steps with their lives, and hands on those that are paid."""

    def __init__(self) -> None:
        # By policy, and then by life.
        self._paid: dict[str, dict[int, tuple[Batch, int]]] = {}

    @staticmethod
    def keep(batch: Batch, departed: Sequence[Life]) -> None:
        """Give each life that ended in this batch, while its episode goes on, a copy of its last step."""
        if not departed:
            return
        # A batch is ordered by life.
        lasts = np.searchsorted(batch.life, [slot.life for slot in departed], side="right") - 1
        copies = _last_steps(batch, lasts)
        for index, slot in enumerate(departed):
            slot.last_step = copies, index

    def pay(self, slot: Life, reward: float) -> None:
        """Add a reward to a life's last step, and have that step join the next batch."""
        if slot.last_step is not None and slot.policy is not None:
            copies, index = slot.last_step
            copies.reward[index] += reward
            self._paid.setdefault(slot.policy, {})[slot.life] = slot.last_step

    def join(self, policy: str, batch: Batch | None) -> Batch | None:
        """Return a policy's batch with the steps that have been paid since the last one."""
        parts = [_last_steps(copies, np.array([index])) for copies, index in self._paid.pop(policy, {}).values()]
        if batch is not None:
            parts.append(batch)
        return concatenate(parts) if parts else None

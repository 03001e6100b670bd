"""Rewards that an env pays after an agent has left, when the agent's last transition has already gone into a batch.

That transition is trained on once more, with its whole reward. From then on the env is known to pay late, and the last
transitions of its lives wait in the buffer until their episode ends (`Life.awaits_late_reward`).
"""

from collections.abc import Sequence

import numpy as np

from rollscope.batch import Batch, concatenate, take
from rollscope.policies.base import Policy
from rollscope.rollout.life import Life, StoredTransition


class LateRewards:
    """Keeps a copy of each departed life's last transition, and hands on those that are paid."""

    def __init__(self) -> None:
        # By policy, and then by life.
        self._paid: dict[str, dict[int, StoredTransition]] = {}

    @staticmethod
    def keep_last_transitions(batch: Batch, policy: Policy, departed: Sequence[Life]) -> None:
        """Give each life that ended in this batch, while its episode goes on, a copy of its last transition."""
        if not departed:
            return
        # A buffer's batch is ordered by life.
        last_places = np.searchsorted(batch.life, [life.number for life in departed], side="right") - 1
        copies = _copy_transitions(batch, last_places)
        for name, spec in policy.outputs.items():
            if spec.expires:
                copies.outputs[name][:] = np.nan
        for place, life in enumerate(departed):
            life.last_transition = StoredTransition(copies, place)

    def pay(self, life: Life, reward: float) -> None:
        """Add a reward to a life's last transition, and have that transition join the next batch."""
        transition = life.last_transition
        if transition is None or life.policy is None or life.buffer is None or life.buffer.is_retired:
            return
        transition.batch.reward[transition.place] += reward
        self._paid.setdefault(life.policy, {})[life.number] = transition

    def forget(self, policy_name: str) -> None:
        """Drop what has been paid to the lives of a policy that is gone."""
        self._paid.pop(policy_name, None)

    def add_paid(self, policy_name: str, batch: Batch | None) -> Batch | None:
        """Return a policy's batch, with the transitions that have been paid since its last one."""
        paid = self._paid.pop(policy_name, {}).values()
        parts = [_copy_transitions(transition.batch, np.array([transition.place])) for transition in paid]
        if batch is not None:
            parts.append(batch)
        return concatenate(parts) if parts else None


def _copy_transitions(batch: Batch, places: np.ndarray) -> Batch:
    """Return some transitions as a batch of their own, with two rows each and without hooks' edits to estimates."""
    rows = np.stack([batch.rows[places], batch.successor[places]], axis=1).ravel()
    return Batch(
        obs=take(batch.obs, rows),
        action=batch.action[rows],
        state=batch.state[rows],
        mask=None if batch.mask is None else batch.mask[rows],
        outputs=take(batch.outputs, rows),
        rows=np.arange(0, len(rows), 2),
        successor=np.arange(1, len(rows), 2),
        reward=batch.reward[places],
        end=batch.end[places],
        life=batch.life[places],
    )

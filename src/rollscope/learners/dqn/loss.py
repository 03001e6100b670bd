"""DQN's loss, and its gradient with respect to the two heads of a dueling network."""

from typing import NamedTuple

import numpy as np

from rollscope.learners.off_policy.learner import HUBER_LIMIT
from rollscope.policies.q_values import dueling_q


class QLoss(NamedTuple):
    """The Huber loss of one minibatch."""

    errors: np.ndarray
    """Each taken action's Q-value less its target, shape [rows]."""
    d_advantages: np.ndarray
    d_values: np.ndarray
    limit: float

    def mean(self) -> float:
        """Return the loss itself, without weights."""
        sizes = np.abs(self.errors)
        within = np.minimum(sizes, self.limit)
        return float((within * (sizes - within / 2)).mean())


def q_loss(
    advantages: np.ndarray,
    values: np.ndarray,
    actions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    limit: float = HUBER_LIMIT,
) -> QLoss:
    """Return the errors, and the gradient of the mean of their weighted Huber losses.

    Args:
        advantages: The first head's outputs, shape [rows, actions].
        values: The second head's, shape [rows].
        actions: The index of each row's action.
        targets: What that action's Q-value should be.
        weights: How much each row counts. None counts all alike.
        limit: The size of error from which the loss grows linearly.
    """
    rows, action_count = advantages.shape
    taken = np.arange(rows), actions
    errors = dueling_q(advantages, values)[taken] - targets

    d_q = np.minimum(np.maximum(errors, -limit), limit) / rows
    if weights is not None:
        d_q *= weights
    # Q = value + advantage - mean advantage, so every advantage gets a share, and the taken one all of it besides.
    d_advantages = np.repeat((-d_q / action_count)[:, None], action_count, axis=1)
    d_advantages[taken] += d_q
    return QLoss(errors, d_advantages, d_q, limit)

"""The policy that DQN trains: it takes the legal action with the highest Q-value."""

import math
from collections.abc import Sequence

import numpy as np

from rollscope.batch import Batch
from rollscope.episode import AgentState
from rollscope.networks.distributions import MASKED_LOGIT
from rollscope.policies.base import PolicyOutput
from rollscope.policies.off_policy import OffPolicy
from rollscope.spaces import Columns


def dueling_q(advantages: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return Q-values, shape [rows, actions], from a network's two heads (Wang et al., 2016)."""
    mean_advantages = np.add.reduce(advantages, axis=1) / advantages.shape[1]
    return advantages + (values - mean_advantages)[:, None]


def best_legal(scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return each row's legal action with the highest score, shape [rows]."""
    if mask is not None:
        scores = np.where(mask, scores, -np.inf)
    return scores.argmax(axis=1)


class QPolicy(OffPolicy):
    """Its network gives an advantage for each action, and the state's value. Acting needs only the former."""

    kind = "q_values"

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        scores = self.network.act(self.prepare(obs), None).dist_inputs
        if noise is not None and self.epsilon > 0:
            # The noise is one Gumbel number for each action. Which of the legal ones is the largest is a uniform draw,
            # and the size of the largest of all is independent of that. So that size decides whether to explore.
            explores = np.maximum.reduce(noise, axis=1, keepdims=True) <= self._noise_threshold()
            scores = np.where(explores, noise, scores)
        return PolicyOutput(best_legal(scores, mask)[:, None])

    def _noise_threshold(self) -> float:
        """Return the value that the largest of a row's Gumbel numbers stays under with the chance `epsilon`."""
        if self.epsilon >= 1:
            return math.inf
        return math.log(self.distribution.input_size) - math.log(-math.log(self.epsilon))

    def _q_values(self, batch: Batch) -> np.ndarray:
        """Return the Q-values of each transition's row in the env's units, with -inf for illegal actions."""
        advantages, values = self.infer_rows(batch.obs, batch.rows)
        q_values = dueling_q(advantages, values) * self.reward_scale
        return q_values if batch.mask is None else np.where(batch.mask[batch.rows], q_values, -np.inf)

    def values_of(self, batch: Batch) -> np.ndarray:
        return self._q_values(batch).max(axis=1)

    def dist_inputs_of(self, batch: Batch) -> np.ndarray:
        q_values = self._q_values(batch)
        is_legal = np.isfinite(q_values)
        probabilities = self.epsilon * is_legal / is_legal.sum(axis=1, keepdims=True)
        probabilities[np.arange(len(batch)), q_values.argmax(axis=1)] += 1 - self.epsilon
        logits = np.full(probabilities.shape, MASKED_LOGIT)
        return np.log(probabilities, out=logits, where=probabilities > 0)

"""The DQN update. What it shares with SAC is in `off_policy/learner.py`, and its loss in `loss.py`."""

import math
from collections.abc import Mapping

import numpy as np

from rollscope.config import DQNConfig
from rollscope.learners.dqn.loss import q_loss
from rollscope.learners.imitation.cloning import divergence
from rollscope.learners.off_policy.learner import Minibatch, OffPolicyLearner, Stats, prefixed, unprefixed
from rollscope.learners.schedules import scheduled
from rollscope.networks.base import Arrays, Network
from rollscope.policies.q_values import QPolicy, best_legal, dueling_q

# After `imitate`: the first weight of the anchor, beside the loss on Q-values, and the most that a clone explores.
_ANCHOR_WEIGHT = 100.0
_CLONE_EPSILON = 0.05


class DQN(OffPolicyLearner):
    """The `Learner` of DQN."""

    name = "dqn"
    # With SAC's 30,000, a clone of LunarLander's heuristic fell from 243 to -119 as the anchor let go.
    default_anchor_steps = 100_000
    config: DQNConfig

    def __init__(self, policy: QPolicy, config: DQNConfig, anchor_steps: int | None = None) -> None:
        super().__init__(policy, config, anchor_steps)
        # Under the default schedule, a policy that starts from trained weights explores no more than it did.
        self._max_epsilon = 1.0
        self._target: Network | None = None
        self._target_is_for: Network | None = None

    @property
    def target(self) -> Network:
        """The network that targets are read from. It is a copy of the policy's, some updates behind."""
        if self._target is None or self._target_is_for is not self.policy.network:
            self._target = self.policy.copy_network()
            self._target_is_for = self.policy.network
        return self._target

    def _update_once(self, minibatch: Minibatch, lr: float, rng: np.random.Generator, with_stats: bool) -> Stats:
        network = self.policy.network
        if self.updates % self.config.target_every == 0:
            self._move_target()

        # The network picks the next action and its target values it, which curbs overestimates (van Hasselt, 2016).
        next_q = dueling_q(*self.target.infer(minibatch.next_obs))
        next_scores = network.infer(minibatch.next_obs)[0] if self.config.double else next_q
        next_actions = best_legal(next_scores, minibatch.next_mask)
        targets = minibatch.reward + minibatch.discount * next_q[np.arange(len(next_q)), next_actions]

        advantages, values = network.forward(minibatch.obs, None)
        weights = self.priorities.weights(minibatch.rows) if self.config.prioritized else None
        actions = minibatch.action[:, 0].astype(np.intp)
        loss = q_loss(advantages, values, actions, targets, weights, self.config.huber_limit or math.inf)
        d_advantages = loss.d_advantages
        if minibatch.anchor_inputs is not None:
            d_advantages = d_advantages + self._anchor_gradient(minibatch.rows, advantages, minibatch.anchor_inputs)
        auxiliary_loss = network.backward(d_advantages, loss.d_values, self._auxiliary_batch(minibatch))
        grad_norm = self.optimizer.step(lr, self.config.max_grad_norm, self.config.adam_eps)

        if self.config.prioritized:
            self.priorities.note_errors(minibatch.rows, loss.errors)
        if not with_stats:
            return {}
        mean_q = float((loss.errors + targets).mean()) * self.policy.reward_scale
        td_error = float(np.abs(loss.errors).mean()) * self.policy.reward_scale
        stats = {"q_loss": loss.mean(), "td_error": td_error, "q": mean_q, "grad_norm": grad_norm}
        if auxiliary_loss is not None:
            stats["auxiliary_loss"] = auxiliary_loss
        return stats

    def _move_target(self) -> None:
        weights = self.policy.network.weights()
        tau = self.config.tau
        if tau < 1:
            for name, old in self.target.weights().items():
                if old.dtype.kind == "f":
                    weights[name] = old + tau * (weights[name] - old)
        self.target.load_weights(weights)

    def _anchor_gradient(self, rows: np.ndarray, advantages: np.ndarray, anchor_inputs: np.ndarray) -> np.ndarray:
        """Return the pull towards the clone. As in cloning, the advantages of the legal actions count as logits."""
        distribution = self.policy.distribution
        mask = self.buffer.masks(rows)
        if mask is not None:
            advantages = distribution.mask(advantages, mask)
            anchor_inputs = distribution.mask(anchor_inputs, mask)
        pull = divergence(distribution, advantages, anchor_inputs)
        return _ANCHOR_WEIGHT * self._anchor.strength * pull.d_dist_inputs

    def explore_as_clone(self) -> None:
        self._max_epsilon = min(self._max_epsilon, _CLONE_EPSILON)
        self._set_exploration(env_steps=0)

    def _set_exploration(self, env_steps: int) -> Stats:
        self.policy.epsilon = scheduled(self.config.epsilon, env_steps)
        if self.config.epsilon == DQNConfig().epsilon:
            self.policy.epsilon = min(self.policy.epsilon, self._max_epsilon)
        return {"epsilon": self.policy.epsilon}

    # Checkpoints.

    def state(self) -> Arrays:
        return (
            super().state() | prefixed("target.", self.target.weights()) | {"max_epsilon": np.array(self._max_epsilon)}
        )

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        super().load_state(state)
        self.target.load_weights(unprefixed("target.", state))
        self._max_epsilon = float(state["max_epsilon"])

    def start_from(self, parent_state: Mapping[str, np.ndarray]) -> None:
        super().start_from(parent_state)
        self._max_epsilon = self.policy.epsilon
        self._set_exploration(env_steps=0)

"""The SAC update, with its three losses. What it shares with DQN is in `off_policy/learner.py`."""

import math
from collections.abc import Mapping

import numpy as np

from rollscope.batch import Batch
from rollscope.config import SACConfig
from rollscope.config.section import Schedule
from rollscope.errors import ConfigError
from rollscope.learners.imitation.cloning import divergence
from rollscope.learners.off_policy.learner import (
    ADAM_EPS,
    HUBER_LIMIT,
    Minibatch,
    OffPolicyLearner,
    Stats,
    prefixed,
    unprefixed,
)
from rollscope.learners.schedules import scheduled
from rollscope.networks import build_critics
from rollscope.networks.adam import Adam
from rollscope.networks.base import Arrays
from rollscope.policies.squashed_gaussian import SquashedGaussianPolicy

# After `imitate`: the first weight of the anchor, beside Q-values in units of the reward scale.
_ANCHOR_WEIGHT = 1.0


class SAC(OffPolicyLearner):
    """The `Learner` of SAC. Only the first of n steps is credited with its entropy, as is usual."""

    name = "sac"
    default_anchor_steps = 30_000
    config: SACConfig
    policy: SquashedGaussianPolicy

    def __init__(self, policy: SquashedGaussianPolicy, config: SACConfig, anchor_steps: int | None = None) -> None:
        super().__init__(policy, config, anchor_steps)
        actions = policy.actions.size
        # Another seed than the policy's, whose network may have the same shape.
        seed = policy.seed + 1
        self.critics = build_critics(policy.layout, actions, config, policy.config, seed, policy.device)
        self._target_entropy = -actions if config.target_entropy is None else config.target_entropy
        self._log_temperature = np.array([math.log(config.temperature)], np.float32)
        self._log_temperature_gradient = np.zeros(1, np.float32)
        self._temperature_optimizer = Adam(self._log_temperature, self._log_temperature_gradient)

    @property
    def temperature(self) -> float:
        """The weight of the entropy beside the scaled rewards."""
        return float(np.exp(self._log_temperature[0]))

    def _update_once(self, minibatch: Minibatch, lr: float, rng: np.random.Generator, with_stats: bool) -> Stats:
        next_noise, noise = rng.standard_normal((2, *minibatch.action.shape), np.float32)

        errors = self.critic_gradients(minibatch, next_noise)
        self.critics.optimizer.step(self._own_rate(self.config.critic_lr, lr), self.config.max_grad_norm, ADAM_EPS)
        if self.config.prioritized:
            self.priorities.note_errors(minibatch.rows, np.abs(errors).mean(axis=0))

        if self.updates % self.config.target_every == 0:
            self.critics.move_targets(self.config.tau)
        if self._is_warming_up_values:
            return {"q_loss": 0.5 * float(np.square(errors).mean())}

        log_probs, q_values, auxiliary_loss = self.policy_gradients(minibatch, noise)
        grad_norm = self.optimizer.step(lr, self.config.max_grad_norm, ADAM_EPS)

        # The temperature falls while the entropy is above its target, and rises while it is below.
        entropy = -float(np.add.reduce(log_probs)) / len(log_probs)
        self._log_temperature_gradient[0] = entropy - self._target_entropy
        self._temperature_optimizer.step(self._own_rate(self.config.temperature_lr, lr), None, ADAM_EPS)

        if not with_stats:
            return {}
        stats = {
            "q_loss": 0.5 * float(np.square(errors).mean()),
            "td_error": float(np.abs(errors).mean()) * self.policy.reward_scale,
            "q": float(q_values.mean()) * self.policy.reward_scale,
            "entropy": entropy,
            "temperature": self.temperature,
            "grad_norm": grad_norm,
        }
        if auxiliary_loss is not None:
            stats["auxiliary_loss"] = auxiliary_loss
        return stats

    def _own_rate(self, setting: Schedule | None, lr: float) -> float:
        return lr if setting is None else scheduled(setting, self._env_steps)

    def critic_gradients(self, minibatch: Minibatch, noise: np.ndarray) -> np.ndarray:
        """Compute the gradient of each critic's mean Huber loss. Returns their errors, shape [2, rows]."""
        next_dist_inputs, _ = self.policy.network.infer(minibatch.next_obs)
        next_draw = self.policy.squashed.draw(next_dist_inputs, noise)
        # The lower of two estimates curbs overestimates (Fujimoto et al., 2018).
        next_q = np.minimum(*self.critics.target_q(minibatch.next_obs, next_draw.action))
        targets = minibatch.reward + minibatch.discount * (next_q - self.temperature * next_draw.log_prob)

        errors = self.critics.forward(minibatch.obs, minibatch.action) - targets
        d_q = np.minimum(np.maximum(errors, -HUBER_LIMIT), HUBER_LIMIT) / len(targets)
        if self.config.prioritized:
            d_q *= self.priorities.weights(minibatch.rows)
        self.critics.backward(d_q)
        return errors

    def policy_gradients(self, minibatch: Minibatch, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, float | None]:
        """Compute the gradient of the mean of `temperature * log_prob - min(q1, q2)`, for fresh actions.

        Returns:
            Those actions' log-probabilities, their Q-values, and the auxiliary loss of a user's module.
        """
        network = self.policy.network
        rows = len(noise)
        dist_inputs, unused_values = network.forward(minibatch.obs, None)
        draw = self.policy.squashed.draw(dist_inputs, noise)
        q_values = self.critics.forward(minibatch.obs, draw.action)

        first_is_lower = q_values[0] <= q_values[1]
        d_q = np.array([first_is_lower, ~first_is_lower], np.float32) * (-1 / rows)
        d_dist_inputs = self.policy.squashed.backward(draw, self.critics.action_gradient(d_q), self.temperature / rows)
        if minibatch.anchor_inputs is not None:
            # Both distributions go through the same tanh, which leaves their divergence as it is.
            pull = divergence(self.policy.distribution, dist_inputs, minibatch.anchor_inputs)
            d_dist_inputs += _ANCHOR_WEIGHT * self._anchor.strength * pull.d_dist_inputs
        auxiliary_loss = network.backward(d_dist_inputs, np.zeros_like(unused_values), self._auxiliary_batch(minibatch))
        return draw.log_prob, q_values, auxiliary_loss

    def _note_stored(self, batch: Batch, places: np.ndarray) -> None:
        super()._note_stored(batch, places)
        if self.policy.wiring.has_images:
            self.critics.observe_images(self.policy.layout.other_columns(batch.obs))

    def _set_exploration(self, env_steps: int) -> Stats:
        if self.updates:
            self.policy.epsilon = 0.0
        return {}

    def explore_as_clone(self) -> None:
        self.policy.epsilon = 0.0

    # Checkpoints.

    def state(self) -> Arrays:
        state = super().state()
        state |= prefixed("critics.", self.critics.weights())
        state |= prefixed("critics_adam.", self.critics.optimizer.state())
        state |= prefixed("temperature_adam.", self._temperature_optimizer.state())
        state["critic_activation"] = np.array(self._activation_code())
        state["log_temperature"] = self._log_temperature.copy()
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._load_critics(state)
        super().load_state(state)
        self.critics.optimizer.load_state(unprefixed("critics_adam.", state))
        self._temperature_optimizer.load_state(unprefixed("temperature_adam.", state))

    def start_from(self, parent_state: Mapping[str, np.ndarray]) -> None:
        # Untrained critics would soon undo what the policy has learnt.
        super().start_from(parent_state)
        if not parent_state:
            return
        self._load_critics(parent_state)
        if self.config.temperature != SACConfig().temperature:
            self._log_temperature[:] = math.log(self.config.temperature)

    def _activation_code(self) -> int:
        return (None, "tanh", "relu").index(self.config.critic_activation)

    def _load_critics(self, state: Mapping[str, np.ndarray]) -> None:
        if "critic_activation" in state and state["critic_activation"] != self._activation_code():
            raise ConfigError("Its critics have another activation. Give sac.critic_activation the value that it had.")
        try:
            self.critics.load_weights(unprefixed("critics.", state))
        except ValueError:
            raise ConfigError("Its critics have other sizes. Give sac.critic_hidden the value that it had.") from None
        self._log_temperature[:] = state["log_temperature"]

"""PPO's loss (Schulman et al., 2017), and its gradient with respect to a network's outputs.

    loss = mean(policy_loss + value_weight * value_loss - entropy_weight * entropy + kl_penalty * kl)

    policy_loss = -min(ratio * advantage, clip(ratio, 1 - clip, 1 + clip) * advantage)
    ratio = exp(log_prob - old log_prob)
    value_loss = (value - value_target) ** 2

The gradient is derived by hand, so that the default network needs no autograd. `d_x` is the loss's gradient with
respect to `x`. The tests hold it to torch's.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rollscope.batch import PIECE_NUMBERS, pieces
from rollscope.config import PPOConfig
from rollscope.networks.distributions import ActionDistribution

# Keeps the ratio finite in float32.
MAX_LOG_RATIO = np.float32(20.0)


@dataclass(slots=True)
class Experience:
    """What the loss compares the network with: some transitions as they were sampled, one row for each."""

    action: np.ndarray
    """Shape [rows, action size]."""
    log_prob: np.ndarray
    """Shape [rows], as are the next three."""
    value: np.ndarray
    advantage: np.ndarray
    value_target: np.ndarray
    dist_inputs: np.ndarray | None = None
    """Shape [rows, input_size]. It is kept only where the exact KL divergence is needed."""
    anchor_inputs: np.ndarray | None = None
    """The same of the clone that the policy started as, while that still pulls."""

    def __getitem__(self, rows: slice) -> "Experience":
        """Return views of a run of rows."""
        return Experience(
            self.action[rows],
            self.log_prob[rows],
            self.value[rows],
            self.advantage[rows],
            self.value_target[rows],
            None if self.dist_inputs is None else self.dist_inputs[rows],
            None if self.anchor_inputs is None else self.anchor_inputs[rows],
        )

    def reordered(self, order: np.ndarray) -> "Experience":
        """Return a copy with the rows in another order."""
        return Experience(
            self.action.take(order, axis=0),
            self.log_prob.take(order),
            self.value.take(order),
            self.advantage.take(order),
            self.value_target.take(order),
            None if self.dist_inputs is None else self.dist_inputs.take(order, axis=0),
            None if self.anchor_inputs is None else self.anchor_inputs.take(order, axis=0),
        )


@dataclass(frozen=True)
class ScheduledValues:
    """The settings that change from one update to the next."""

    lr: float
    clip: float
    entropy_weight: float
    kl_penalty: float


class LossGradients(NamedTuple):
    """The loss's gradient for each output of the network, in that output's shape."""

    d_dist_inputs: np.ndarray
    d_values: np.ndarray
    stats: dict[str, float]
    """The mean of each term, if it was asked for."""


@dataclass(frozen=True)
class PPOLoss:
    """The loss of one update."""

    distribution: ActionDistribution
    config: PPOConfig
    scheduled: ScheduledValues

    def gradients(
        self, dist_inputs: np.ndarray, values: np.ndarray, old: Experience, *, with_stats: bool
    ) -> LossGradients:
        """Return the gradient of one minibatch's loss.

        Args:
            dist_inputs: What the network gives now, with illegal actions masked, shape [rows, input_size].
            values: The same for the values, shape [rows].
            old: The same rows, as they were sampled.
            with_stats: Whether to compute the terms themselves too. The gradient does not need them.
        """
        row_weight = 1.0 / len(values)
        if dist_inputs.size > PIECE_NUMBERS:
            return self._gradients_in_pieces(dist_inputs, values, old, row_weight, with_stats)
        return self._gradients(dist_inputs, values, old, row_weight, with_stats)

    def _gradients(
        self, dist_inputs: np.ndarray, values: np.ndarray, old: Experience, row_weight: float, with_stats: bool
    ) -> LossGradients:
        """Return these rows' part of the gradient and the stats. Each counts for `row_weight` in the mean."""
        scheduled = self.scheduled
        terms = self.distribution.terms(dist_inputs, old.action, old.dist_inputs)

        # The policy loss.
        log_ratio = np.minimum(terms.log_prob - old.log_prob, MAX_LOG_RATIO)
        ratio = np.exp(log_ratio)
        clipped_ratio = np.minimum(np.maximum(ratio, 1 - scheduled.clip), 1 + scheduled.clip)
        objective = ratio * old.advantage
        clipped_objective = clipped_ratio * old.advantage
        # Where the clipped objective is the smaller, the loss is flat. Elsewhere the slope of ratio * advantage, by
        # log_prob, is that product itself.
        d_log_prob = objective * (objective <= clipped_objective)
        d_log_prob *= -row_weight

        # The entropy bonus and the KL penalty.
        d_entropy = -scheduled.entropy_weight * row_weight
        d_kl = scheduled.kl_penalty * row_weight
        d_dist_inputs = terms.backward(d_log_prob, d_entropy, d_kl)

        # The value loss.
        value_loss, half_slope = self._value_loss(values, old)
        d_values = half_slope * (2 * self.config.value_weight * row_weight)

        if not with_stats:
            return LossGradients(d_dist_inputs, d_values, {})
        by_row = {
            "policy_loss": -np.minimum(objective, clipped_objective),
            "value_loss": value_loss,
            "entropy": terms.entropy(),
            # Without the old distribution, this estimates the divergence from the actions alone (Schulman, 2020).
            "kl": ratio - 1 - log_ratio if terms.kl is None else terms.kl,
            "clip_fraction": np.abs(ratio - 1) > scheduled.clip,
        }
        stats = {name: float(np.add.reduce(column)) * row_weight for name, column in by_row.items()}
        return LossGradients(d_dist_inputs, d_values, stats)

    def _value_loss(self, values: np.ndarray, old: Experience) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's value loss, and half its slope by the value. That is the error, unless the loss is flat."""
        error = values - old.value_target
        loss = error * error

        value_clip = self.config.value_clip
        if value_clip is not None:
            # The loss is the larger of its own and that of a value which has moved by at most `value_clip`.
            change = values - old.value
            clipped_values = old.value + np.clip(change, -value_clip, value_clip)
            clipped_loss = (clipped_values - old.value_target) ** 2
            is_clipped = (np.abs(change) > value_clip) & (clipped_loss > loss)
            error = error * ~is_clipped
            loss = np.where(is_clipped, clipped_loss, loss)

        cap = self.config.value_loss_cap
        if cap is not None:
            error = error * (loss <= cap)
            loss = np.minimum(loss, cap)
        return loss, error

    def _gradients_in_pieces(
        self, dist_inputs: np.ndarray, values: np.ndarray, old: Experience, row_weight: float, with_stats: bool
    ) -> LossGradients:
        """Work a few rows at a time. With very many actions, the terms would take several times the inputs' memory."""
        total = LossGradients(np.empty_like(dist_inputs), np.empty_like(values), {})
        for rows in pieces(*dist_inputs.shape):
            piece = self._gradients(dist_inputs[rows], values[rows], old[rows], row_weight, with_stats)
            total.d_dist_inputs[rows] = piece.d_dist_inputs
            total.d_values[rows] = piece.d_values
            for name, value in piece.stats.items():
                total.stats[name] = total.stats.get(name, 0.0) + value
        return total

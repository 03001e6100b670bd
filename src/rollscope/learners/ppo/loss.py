"""PPO's loss (Schulman et al., 2017) and its gradient with respect to a network's outputs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rollscope.batch import PIECE_NUMBERS, pieces
from rollscope.config import PPOConfig
from rollscope.networks.distributions import ActionDistribution

_MAX_LOG_RATIO = np.float32(20.0)
# The gradients for the distribution inputs and for the values, and the figures to report.
Gradients = tuple[np.ndarray, np.ndarray, dict[str, float]]


class Minibatch(NamedTuple):
    """What was sampled, by row. `dist_inputs` is given only where the exact KL divergence is needed."""

    action: np.ndarray
    log_prob: np.ndarray
    value: np.ndarray
    advantage: np.ndarray
    target: np.ndarray
    dist_inputs: np.ndarray | None = None


@dataclass(frozen=True)
class ScheduledValues:
    """The settings that change from one update to the next."""

    lr: float
    clip: float
    entropy: float
    kl_penalty: float


def _value_loss(values: np.ndarray, old: Minibatch, config: PPOConfig) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's squared error, and half its slope."""
    error = values - old.target
    loss = error * error
    if config.value_clip is not None:
        moved = values - old.value
        clipped = (old.value + np.clip(moved, -config.value_clip, config.value_clip) - old.target) ** 2
        stopped = (np.abs(moved) > config.value_clip) & (clipped > loss)
        loss, error = np.where(stopped, clipped, loss), error * ~stopped
    if config.value_loss_cap is not None:
        loss, error = np.minimum(loss, config.value_loss_cap), error * (loss <= config.value_loss_cap)
    return loss, error


def _in_pieces(
    of_piece: Callable[..., Gradients], dist_inputs: np.ndarray, values: np.ndarray, old: Minibatch
) -> Gradients:
    """With very many actions, the terms of a whole minibatch would take several times its memory."""
    d_inputs, d_values = np.empty_like(dist_inputs), np.empty_like(values)
    figures: dict[str, float] = {}
    for part in pieces(*dist_inputs.shape):
        some = Minibatch(*(column[part] for column in old if column is not None))
        d_inputs[part], d_values[part], sums = of_piece(dist_inputs[part], values[part], some)
        figures = {name: figures.get(name, 0.0) + value for name, value in sums.items()}
    return d_inputs, d_values, figures


def gradients(
    distribution: ActionDistribution,
    dist_inputs: np.ndarray,
    values: np.ndarray,
    old: Minibatch,
    rates: ScheduledValues,
    config: PPOConfig,
    *,
    report: bool,
    share: float | None = None,
) -> Gradients:
    """Return the gradient for the inputs and the values, and if `report`, the mean of each term.

    loss = mean(-min(r A, clip(r) A) + value_weight * value error - entropy * H + kl_penalty * KL)

    `share` is each row's weight in that mean, where these rows are only a piece of a minibatch.
    """
    if share is None:
        share = 1.0 / len(values)
        if dist_inputs.size > PIECE_NUMBERS:
            of_piece = functools.partial(
                gradients, distribution, rates=rates, config=config, report=report, share=share
            )
            return _in_pieces(of_piece, dist_inputs, values, old)
    terms = distribution.terms(dist_inputs, old.action, old.dist_inputs)
    log_ratio = np.minimum(terms.log_prob - old.log_prob, _MAX_LOG_RATIO)
    ratio = np.exp(log_ratio)
    gain = ratio * old.advantage
    clipped_gain = np.minimum(np.maximum(ratio, 1 - rates.clip), 1 + rates.clip) * old.advantage
    # Where the clipped gain is the smaller it is flat, and elsewhere d(r A) / d(log p) is r A itself.
    d_log_prob = gain * (gain <= clipped_gain)
    d_log_prob *= -share
    d_inputs = terms.backward(d_log_prob, -rates.entropy * share, rates.kl_penalty * share)
    value_loss, value_error = _value_loss(values, old, config)
    figures = {}
    if report:
        by_row = {
            "policy_loss": -np.minimum(gain, clipped_gain),
            "value_loss": value_loss,
            "entropy": terms.entropy(),
            "kl": ratio - 1 - log_ratio if terms.kl is None else terms.kl,
            "clip_fraction": np.abs(ratio - 1) > rates.clip,
        }
        figures = {name: float(np.add.reduce(each)) * share for name, each in by_row.items()}
    return d_inputs, value_error * (2 * config.value_weight * share), figures

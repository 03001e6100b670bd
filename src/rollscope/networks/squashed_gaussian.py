"""Normal draws squashed by tanh (Haarnoja et al., 2018, appendix C), with hand-derived gradients."""

import math
from typing import NamedTuple

import numpy as np

from rollscope.networks.distributions import ActionDistribution

MIN_LOG_STD = -20.0
MAX_LOG_STD = 2.0
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# The float32 next to 1, whose inverse tanh is still finite.
_ALMOST_ONE = 1 - 2.0**-24


class Draw(NamedTuple):
    """Actions as a function of the distribution's inputs, for fixed noise."""

    action: np.ndarray
    """Shape [rows, actions], in -1..1."""
    log_prob: np.ndarray
    """Shape [rows]."""
    scaled_noise: np.ndarray
    """The deviation times the noise, shape [rows, actions]."""
    log_std_is_free: np.ndarray
    """Where the log deviation is inside its limits, and so has a gradient."""


class SquashedGaussian:
    """Takes the same inputs as an `ActionDistribution` of Box actions: for each field, means and log deviations."""

    def __init__(self, distribution: ActionDistribution) -> None:
        self._input_size = distribution.input_size
        log_std_columns = distribution.log_std_columns
        mean_columns = np.setdiff1d(np.arange(self._input_size), log_std_columns)
        self._means = _as_slice_if_a_run(mean_columns)
        self._log_stds = _as_slice_if_a_run(log_std_columns)

    def _clipped_log_std(self, inputs: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(inputs[:, self._log_stds], MIN_LOG_STD), MAX_LOG_STD)

    def sample(self, inputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """Return the actions that standard normal noise picks, or without noise, the squashed means."""
        if noise is None:
            return np.tanh(inputs[:, self._means])
        return np.tanh(inputs[:, self._means] + np.exp(self._clipped_log_std(inputs)) * noise)

    def draw(self, inputs: np.ndarray, noise: np.ndarray) -> Draw:
        """Return the actions that the noise picks, with their log-probabilities and what `backward` needs."""
        log_std = self._clipped_log_std(inputs)
        scaled_noise = np.exp(log_std) * noise
        unsquashed = inputs[:, self._means] + scaled_noise
        log_prob = _log_density(noise, log_std, unsquashed)
        return Draw(np.tanh(unsquashed), log_prob, scaled_noise, log_std == inputs[:, self._log_stds])

    def log_prob(self, inputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the log-probability of given actions, shape [rows]."""
        log_std = self._clipped_log_std(inputs)
        unsquashed = np.arctanh(np.clip(actions, -_ALMOST_ONE, _ALMOST_ONE))
        return _log_density((unsquashed - inputs[:, self._means]) / np.exp(log_std), log_std, unsquashed)

    def backward(self, draw: Draw, d_action: np.ndarray, d_log_prob: float) -> np.ndarray:
        """Return a loss's gradient for the inputs, given those for a draw's actions and for each log-probability."""
        # By u, the value before the tanh, the action has the slope 1 - a**2, and the log-probability 2a.
        d_unsquashed = d_action * (1 - np.square(draw.action)) + (2 * d_log_prob) * draw.action
        d_inputs = np.empty((len(d_action), self._input_size), np.float32)
        d_inputs[:, self._means] = d_unsquashed
        # The log deviation moves u by the scaled noise, and lowers the log-probability directly.
        d_inputs[:, self._log_stds] = (d_unsquashed * draw.scaled_noise - d_log_prob) * draw.log_std_is_free
        return d_inputs


def _log_density(noise: np.ndarray, log_std: np.ndarray, unsquashed: np.ndarray) -> np.ndarray:
    """Return the normal's log density less log(1 - tanh(u)**2), summed over the actions."""
    # That logarithm is 2 * (log 2 - |u| - log(1 + exp(-2|u|))), which stays exact where the tanh rounds to 1.
    size = np.abs(unsquashed)
    log_slope = 2 * (math.log(2) - size - np.log1p(np.exp(-2 * size)))
    return np.add.reduce(-0.5 * np.square(noise) - log_std - log_slope - _HALF_LOG_TWO_PI, axis=1)


def _as_slice_if_a_run(columns: np.ndarray) -> np.ndarray | slice:
    """A slice is several times quicker to index with, and serves every space of one field."""
    is_run = columns[-1] - columns[0] + 1 == len(columns)
    return slice(int(columns[0]), int(columns[-1]) + 1) if is_run else columns

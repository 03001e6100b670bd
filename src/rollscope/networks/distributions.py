"""Action distributions over a network's outputs, with hand-derived gradients.

Inputs have shape [rows, input_size] and hold, for each field of the action space in order, the logits of every
discrete choice, or a Box's means and then its log deviations. Actions have shape [rows, action_size].
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.spaces import choices, leaves

# Finite, so that a masked choice adds 0 * -1e9 to the entropy where -inf would add NaN.
MASKED_LOGIT = np.float32(-1e9)
LOG_STD_LIMIT = 20.0
_NOISE_ROWS, _NOISE_NUMBERS = 128, 2**17
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Terms(NamedTuple):
    """What a loss needs, by row. `kl` is KL(old || new), or None without old inputs. Few steps ask for the entropy.

    `backward(a, b, c)` is the gradient, with respect to the inputs, of sum(a * log_prob + b * entropy + c * kl),
    where `a` has one weight per row and `b` and `c` are numbers.
    """

    log_prob: np.ndarray
    entropy: Callable[[], np.ndarray]
    kl: np.ndarray | None
    backward: Callable[[np.ndarray, float, float], np.ndarray]


class _Categorical:
    """`heads` independent choices among `count` values each."""

    def __init__(self, heads: int, count: int) -> None:
        self.input_size = self.noise_size = heads * count
        self.action_size = heads
        self._shape = (-1, heads, count)
        self._values = np.arange(count, dtype=np.float32)[:, None]
        # A product with this sums over all choices several times faster than a reduction does.
        self._ones = np.ones(self.input_size, np.float32)

    def _total(self, values: np.ndarray) -> np.ndarray:
        return self._ones.dot(values.reshape(self.input_size, -1))

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        return rng.gumbel(size=(rows, self.noise_size))

    def sample(self, inputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        # The largest logit after adding Gumbel noise is a draw from the softmax.
        return (inputs if noise is None else inputs + noise).reshape(self._shape).argmax(axis=2)

    def _log_softmax(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Rows go last, shape [heads, count, rows]: NumPy reduces a short last axis very slowly.
        logits = np.ascontiguousarray(inputs.T).reshape(*self._shape[1:], -1)
        shifted = logits - np.maximum.reduce(logits, axis=1, keepdims=True)
        weights = np.exp(shifted)
        total = np.add.reduce(weights, axis=1, keepdims=True)
        shifted -= np.log(total)
        weights /= total
        return shifted, weights

    def terms(self, inputs: np.ndarray, actions: np.ndarray, old: np.ndarray | None) -> Terms:
        log_p, p = self._log_softmax(inputs)
        chosen = (actions.T[:, None, :] == self._values).astype(p.dtype)
        kl = old_p = None
        if old is not None:
            old_log_p, old_p = self._log_softmax(old)
            kl = self._total(old_p * (old_log_p - log_p))

        def backward(log_prob_weight: np.ndarray, entropy_weight: float, kl_weight: float) -> np.ndarray:
            gradient = (chosen - p) * log_prob_weight
            if entropy_weight:
                p_log_p = p * log_p
                gradient -= entropy_weight * (p_log_p - p * np.add.reduce(p_log_p, axis=1, keepdims=True))
            if kl_weight:
                gradient += kl_weight * (p - old_p)
            return gradient.reshape(self.input_size, -1).T

        return Terms(self._total(log_p * chosen), lambda: -self._total(p * log_p), kl, backward)


class _Gaussian:
    """`size` independent normal values."""

    def __init__(self, size: int) -> None:
        self.input_size = 2 * size
        self.action_size = self.noise_size = size

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        return rng.standard_normal((rows, self.noise_size))

    def sample(self, inputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        mean, log_std = inputs[:, : self.action_size], inputs[:, self.action_size :]
        return mean if noise is None else mean + np.exp(_limit(log_std)) * noise

    def terms(self, inputs: np.ndarray, actions: np.ndarray, old: np.ndarray | None) -> Terms:
        size = self.action_size
        mean, raw_log_std = inputs.T[:size], inputs.T[size:]
        log_std = _limit(raw_log_std)
        precision = np.exp(-log_std)
        z = (actions.T - mean) * precision
        z_squared, total_log_std = z * z, np.add.reduce(log_std, axis=0)
        kl = None
        if old is not None:
            old_log_std = _limit(old.T[size:])
            shift = (mean - old.T[:size]) * precision
            spread = np.exp(2 * (old_log_std - log_std)) + shift * shift
            kl = np.add.reduce(log_std - old_log_std + 0.5 * spread - 0.5, axis=0)

        def backward(log_prob_weight: np.ndarray, entropy_weight: float, kl_weight: float) -> np.ndarray:
            d_mean = log_prob_weight * z * precision
            d_log_std = log_prob_weight * (z_squared - 1) + entropy_weight
            if kl_weight:
                d_mean += kl_weight * shift * precision
                d_log_std += kl_weight * (1 - spread)
            return np.concatenate([d_mean, d_log_std * (log_std == raw_log_std)]).T

        log_prob = -0.5 * np.add.reduce(z_squared, axis=0) - total_log_std - size * _HALF_LOG_TWO_PI
        return Terms(log_prob, lambda: total_log_std + size * (0.5 + _HALF_LOG_TWO_PI), kl, backward)


def _limit(log_std: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(log_std, -LOG_STD_LIMIT), LOG_STD_LIMIT)


def _spans(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


class ActionDistribution:
    """The product of one distribution for each field of an action space."""

    def __init__(self, space: gym.Space) -> None:
        self.space = space
        self._parts: list[_Categorical | _Gaussian] = []
        for _, leaf in leaves(space):
            if isinstance(leaf, gym.Box):
                self._parts.append(_Gaussian(math.prod(leaf.shape)))
            else:
                runs = itertools.groupby(choices(leaf)[0].tolist())
                self._parts += [_Categorical(len(list(run)), count) for count, run in runs]
        self._inputs = _spans([part.input_size for part in self._parts])
        self._actions = _spans([part.action_size for part in self._parts])
        self._noises = _spans([part.noise_size for part in self._parts])
        self.input_size = self._inputs[-1].stop
        # How many rows of noise are worth drawing ahead, for each env.
        self.noise_rows = min(max(_NOISE_NUMBERS // self._noises[-1].stop, 1), _NOISE_ROWS)
        logits, log_stds = np.zeros((2, self.input_size), bool)
        for part, span in zip(self._parts, self._inputs, strict=True):
            logits[span] = isinstance(part, _Categorical)
            log_stds[span.start + part.action_size : span.stop] = isinstance(part, _Gaussian)
        self._logits = slice(None) if logits.all() else np.flatnonzero(logits)
        self.log_std_columns = np.flatnonzero(log_stds)

    def mask(self, inputs: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """Return inputs under which illegal choices have no probability, and so get no gradient."""
        masked = inputs.copy(order="K")
        masked[:, self._logits] = np.where(legal, inputs[:, self._logits], MASKED_LOGIT)
        return masked

    def deviations(self, inputs: np.ndarray) -> np.ndarray:
        """Return the deviation of each Box action, shape [rows, Box actions]."""
        return np.exp(_limit(inputs[:, self.log_std_columns]))

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        """Draw all the randomness that `sample` needs for some rows."""
        return np.concatenate([part.noise(rng, rows) for part in self._parts], axis=1, dtype=np.float32)

    def sample(self, inputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """Return the actions that this noise picks; without noise, the likeliest."""
        if len(self._parts) == 1:
            return self._parts[0].sample(inputs, noise)
        actions = [
            part.sample(inputs[:, span], None if noise is None else noise[:, noise_span])
            for part, span, noise_span in zip(self._parts, self._inputs, self._noises, strict=True)
        ]
        return np.concatenate(actions, axis=1, dtype=np.float32)

    def terms(self, inputs: np.ndarray, actions: np.ndarray, old: np.ndarray | None = None) -> Terms:
        """Return the log-probability of the actions, the entropy, the KL divergence, and their gradient."""
        if len(self._parts) == 1:
            return self._parts[0].terms(inputs, actions, old)
        parts = [
            part.terms(inputs[:, span], actions[:, action_span], None if old is None else old[:, span])
            for part, span, action_span in zip(self._parts, self._inputs, self._actions, strict=True)
        ]
        return Terms(
            np.add.reduce([part.log_prob for part in parts]),
            lambda: np.add.reduce([part.entropy() for part in parts]),
            None if old is None else np.add.reduce(np.array([part.kl for part in parts])),
            lambda *weights: np.concatenate([part.backward(*weights) for part in parts], axis=1),
        )

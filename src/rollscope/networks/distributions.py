"""Action distributions over a network's outputs, with hand-derived gradients.

Inputs have shape [rows, input_size]. For each field of the action space in order, they hold the logits of every
discrete choice, a Box's means and then its log deviations, or a Simplex's log concentrations. Actions have shape
[rows, action_size].
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.networks import dirichlet
from rollscope.spaces import Simplex, choices, leaves

# Finite, so that a masked choice adds 0 * -1e9 to the entropy where -inf would add NaN.
MASKED_LOGIT = np.float32(-1e9)
LOG_STD_LIMIT = 20.0
# Outside these, float32 actions could not show the draws: shares would round to zero, or to the mean.
MIN_CONCENTRATION = 0.1
MAX_CONCENTRATION = 1e5

_SMALLEST_SHARE = float(np.finfo(np.float32).tiny)

# The most noise that is drawn ahead for one env, in rows and in numbers.
_MAX_NOISE_ROWS = 128
_MAX_NOISE_NUMBERS = 2**17

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Terms(NamedTuple):
    """What a loss needs from a distribution. Each term has shape [rows]."""

    log_prob: np.ndarray
    """The log-probability of each row's action."""
    entropy: Callable[[], np.ndarray]
    """Computes the entropy. It is a function because most minibatches never ask."""
    kl: np.ndarray | None
    """KL(old || new), or None if no old inputs were given."""
    backward: Callable[[np.ndarray, float, float], np.ndarray]
    """`backward(a, b, c)` is the gradient of sum(a * log_prob + b * entropy + c * kl), shape [rows, input_size].

    `a` has one weight for each row, and `b` and `c` are numbers.
    """


class _Categorical:
    """`heads` independent choices, each among `count` values.

    Its sums put the rows last, shape [heads, count, rows], because NumPy reduces a short last axis very slowly.
    """

    def __init__(self, heads: int, count: int) -> None:
        self.input_size = heads * count
        self.noise_size = heads * count
        self.action_size = heads
        self.kind = "categorical"
        self.draws = heads
        self._heads = heads
        self._count = count
        self._possible_values = np.arange(count, dtype=np.float32)[:, None]
        self._ones = np.ones(self.input_size, np.float32)

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        return rng.gumbel(size=(rows, self.noise_size))

    def sample(self, inputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        # The largest logit after adding Gumbel noise is a draw from the softmax.
        scores = inputs if noise is None else inputs + noise
        return scores.reshape(-1, self._heads, self._count).argmax(axis=2)

    def logits_favouring(self, actions: np.ndarray, other_chance: float) -> np.ndarray:
        lead = math.log((1 - other_chance) / other_chance * max(self._count - 1, 1))
        is_chosen = actions[:, :, None] == np.arange(self._count)
        return lead * is_chosen.reshape(len(actions), -1)

    def terms(self, inputs: np.ndarray, actions: np.ndarray, old_inputs: np.ndarray | None) -> Terms:
        log_p, p = self._log_softmax_and_softmax(inputs)
        one_hot = (actions.T[:, None, :] == self._possible_values).astype(p.dtype)
        log_prob = self._sum_by_row(log_p * one_hot)

        kl = None
        old_p = None
        if old_inputs is not None:
            old_log_p, old_p = self._log_softmax_and_softmax(old_inputs)
            kl = self._sum_by_row(old_p * (old_log_p - log_p))

        def entropy() -> np.ndarray:
            return -self._sum_by_row(p * log_p)

        def backward(log_prob_weight: np.ndarray, entropy_weight: float, kl_weight: float) -> np.ndarray:
            # By the logits, log_prob has the slope one_hot - p, the entropy H has -p (log p + H), and KL has p - old_p.
            gradient = (one_hot - p) * log_prob_weight
            if entropy_weight:
                p_log_p = p * log_p
                gradient -= entropy_weight * (p_log_p - p * np.add.reduce(p_log_p, axis=1, keepdims=True))
            if kl_weight:
                gradient += kl_weight * (p - old_p)
            return gradient.reshape(self.input_size, -1).T

        return Terms(log_prob, entropy, kl, backward)

    def _log_softmax_and_softmax(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = np.ascontiguousarray(inputs.T).reshape(self._heads, self._count, -1)
        # With the largest logit at zero, `exp` cannot overflow. Both arrays are then normalised in place.
        log_p = logits - np.maximum.reduce(logits, axis=1, keepdims=True)
        p = np.exp(log_p)
        total = np.add.reduce(p, axis=1, keepdims=True)
        log_p -= np.log(total)
        p /= total
        return log_p, p

    def _sum_by_row(self, values: np.ndarray) -> np.ndarray:
        # A product with ones is several times faster than a reduction.
        return self._ones.dot(values.reshape(self.input_size, -1))


class _Gaussian:
    """`size` independent normal values. Its sums also put the rows last, shape [size, rows]."""

    def __init__(self, size: int) -> None:
        self.input_size = 2 * size
        self.kind = "gaussian"
        self.draws = size
        self.noise_size = size
        self.action_size = size

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        return rng.standard_normal((rows, self.noise_size))

    def sample(self, inputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        mean = inputs[:, : self.action_size]
        if noise is None:
            return mean
        log_std = _clip_log_std(inputs[:, self.action_size :])
        return mean + np.exp(log_std) * noise

    def terms(self, inputs: np.ndarray, actions: np.ndarray, old_inputs: np.ndarray | None) -> Terms:
        size = self.action_size
        mean = inputs.T[:size]
        unclipped_log_std = inputs.T[size:]
        log_std = _clip_log_std(unclipped_log_std)
        inverse_std = np.exp(-log_std)
        total_log_std = np.add.reduce(log_std, axis=0)

        z = (actions.T - mean) * inverse_std
        z_squared = z * z
        log_prob = -0.5 * np.add.reduce(z_squared, axis=0) - total_log_std - size * _HALF_LOG_TWO_PI

        kl = None
        if old_inputs is not None:
            old_log_std = _clip_log_std(old_inputs.T[size:])
            mean_shift = (mean - old_inputs.T[:size]) * inverse_std
            # The mean of z squared, for actions that are drawn from the old distribution.
            expected_z_squared = np.exp(2 * (old_log_std - log_std)) + mean_shift * mean_shift
            kl = np.add.reduce(log_std - old_log_std + 0.5 * expected_z_squared - 0.5, axis=0)

        def entropy() -> np.ndarray:
            return total_log_std + size * (0.5 + _HALF_LOG_TWO_PI)

        def backward(log_prob_weight: np.ndarray, entropy_weight: float, kl_weight: float) -> np.ndarray:
            d_mean = log_prob_weight * z * inverse_std
            d_log_std = log_prob_weight * (z_squared - 1) + entropy_weight
            if kl_weight:
                d_mean += kl_weight * mean_shift * inverse_std
                d_log_std += kl_weight * (1 - expected_z_squared)
            is_within_limit = log_std == unclipped_log_std
            return np.concatenate([d_mean, d_log_std * is_within_limit]).T

        return Terms(log_prob, entropy, kl, backward)


def _clip_log_std(log_std: np.ndarray) -> np.ndarray:
    # On small arrays, `np.clip` costs more than these two calls.
    return np.minimum(np.maximum(log_std, -LOG_STD_LIMIT), LOG_STD_LIMIT)


class _Dirichlet:
    """`splits` independent splits of a whole, each into `shares` parts. Its sums have shape [rows, splits, shares]."""

    def __init__(self, splits: int, shares: int) -> None:
        self.input_size = splits * shares
        self.noise_size = splits * shares * dirichlet.NOISE_PER_SHARE
        self.action_size = splits * shares
        self.kind = "dirichlet"
        self.draws = splits
        self._shape = (-1, splits, shares)

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        return dirichlet.draw_noise(rng, (rows, self.action_size)).reshape(rows, self.noise_size)

    def sample(self, inputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        concentration, _ = self._concentration(inputs)
        if noise is None:
            # The mean, since a concentration below 1 leaves no single likeliest value.
            shares = concentration / concentration.sum(axis=2, keepdims=True)
        else:
            shares = dirichlet.sample(concentration, noise.reshape(*self._shape, dirichlet.NOISE_PER_SHARE))
        return shares.reshape(inputs.shape).astype(np.float32)

    def logits_favouring(self, actions: np.ndarray, other_chance: float) -> np.ndarray:
        # The mean is the action, and each share's variance is about `other_chance` of the most that it could be.
        return np.log(np.maximum(actions / other_chance, MIN_CONCENTRATION))

    def terms(self, inputs: np.ndarray, actions: np.ndarray, old_inputs: np.ndarray | None) -> Terms:
        concentration, is_within_limits = self._concentration(inputs)
        shares = np.maximum(actions.astype(float), _SMALLEST_SHARE).reshape(self._shape)
        log_shares = np.log(shares / shares.sum(axis=2, keepdims=True))

        def by_row(by_split: np.ndarray) -> np.ndarray:
            return by_split.sum(axis=1).astype(inputs.dtype)

        log_prob = by_row(dirichlet.log_density(concentration, log_shares))
        kl = None
        if old_inputs is not None:
            old_concentration, _ = self._concentration(old_inputs)
            kl = by_row(dirichlet.kl(old_concentration, concentration))

        def entropy() -> np.ndarray:
            return by_row(dirichlet.entropy(concentration))

        def backward(log_prob_weight: np.ndarray, entropy_weight: float, kl_weight: float) -> np.ndarray:
            slope = log_prob_weight[:, None, None] * dirichlet.log_density_slope(concentration, log_shares)
            if entropy_weight:
                slope += entropy_weight * dirichlet.entropy_slope(concentration)
            if kl_weight:
                slope += kl_weight * dirichlet.kl_slope(old_concentration, concentration)
            # The concentration is the exponential of the inputs, and so is its own slope by them.
            return (slope * concentration * is_within_limits).reshape(inputs.shape).astype(inputs.dtype)

        return Terms(log_prob, entropy, kl, backward)

    def _concentration(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the concentration of each share, and which of them were not clipped."""
        unclipped = inputs.astype(float).reshape(self._shape)
        clipped = np.clip(unclipped, math.log(MIN_CONCENTRATION), math.log(MAX_CONCENTRATION))
        return np.exp(clipped), clipped == unclipped


_Factor = _Categorical | _Gaussian | _Dirichlet


class _Part(NamedTuple):
    """One factor of an `ActionDistribution`, and its columns in the whole one's inputs, actions and noise."""

    distribution: _Factor
    inputs: slice
    actions: slice
    noise: slice


class FactorLayout(NamedTuple):
    """One factor of an `ActionDistribution`, for code that computes it by other means."""

    kind: str
    """One of categorical, gaussian and dirichlet."""
    draws: int
    """How many independent choices, values or splits it has."""
    inputs: slice
    actions: slice


def _distributions_for(space: gym.Space) -> list[_Factor]:
    distributions: list[_Factor] = []
    for _, leaf in leaves(space):
        if isinstance(leaf, Simplex):
            distributions.append(_Dirichlet(splits=math.prod(leaf.shape[:-1]), shares=leaf.dim))
            continue
        if isinstance(leaf, gym.Box):
            distributions.append(_Gaussian(math.prod(leaf.shape)))
            continue
        # Neighbouring choices among as many values are computed together.
        counts, _ = choices(leaf)
        for count, neighbours in itertools.groupby(counts.tolist()):
            distributions.append(_Categorical(heads=len(list(neighbours)), count=count))
    return distributions


def _parts_for(space: gym.Space) -> list[_Part]:
    parts = []
    # Each part's columns follow those of the one before.
    inputs = slice(0, 0)
    actions = slice(0, 0)
    noise = slice(0, 0)
    for distribution in _distributions_for(space):
        inputs = slice(inputs.stop, inputs.stop + distribution.input_size)
        actions = slice(actions.stop, actions.stop + distribution.action_size)
        noise = slice(noise.stop, noise.stop + distribution.noise_size)
        parts.append(_Part(distribution, inputs, actions, noise))
    return parts


class ActionDistribution:
    """The product of one distribution for each field of an action space."""

    def __init__(self, space: gym.Space) -> None:
        self.space = space
        self._parts = _parts_for(space)
        # Most action spaces have one part, which needs no slicing or joining.
        self._only_part = self._parts[0].distribution if len(self._parts) == 1 else None

        self.input_size = self._parts[-1].inputs.stop
        """How many outputs a network needs for it."""
        noise_size = self._parts[-1].noise.stop
        self.noise_rows = min(max(_MAX_NOISE_NUMBERS // noise_size, 1), _MAX_NOISE_ROWS)
        """How many rows of noise are worth drawing ahead, for each env."""

        is_logit = np.zeros(self.input_size, bool)
        is_mean = np.zeros(self.input_size, bool)
        is_log_std = np.zeros(self.input_size, bool)
        is_box_entry = np.zeros(self._parts[-1].actions.stop, bool)
        for part in self._parts:
            if isinstance(part.distribution, _Categorical):
                is_logit[part.inputs] = True
            elif isinstance(part.distribution, _Gaussian):
                first_log_std = part.inputs.start + part.distribution.action_size
                is_mean[part.inputs.start : first_log_std] = True
                is_log_std[first_log_std : part.inputs.stop] = True
                is_box_entry[part.actions] = True
        self._logit_columns = slice(None) if is_logit.all() else np.flatnonzero(is_logit)
        self.log_std_columns = np.flatnonzero(is_log_std)
        """Which inputs are the log deviations of Box actions."""
        self.mean_columns = np.flatnonzero(is_mean)
        """Which are their means."""
        self.box_entries = np.flatnonzero(is_box_entry)
        """Which entries of an action those two belong to, in the same order."""

    def layouts(self) -> list[FactorLayout]:
        """Return what each factor is, and its columns."""
        return [
            FactorLayout(part.distribution.kind, part.distribution.draws, part.inputs, part.actions)
            for part in self._parts
        ]

    def mask(self, inputs: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """Return inputs under which illegal choices have no probability, and so get no gradient.

        Args:
            inputs: Shape [rows, input_size].
            legal: One flag for each logit, shape [rows, logits].
        """
        masked = inputs.copy(order="K")
        masked[:, self._logit_columns] = np.where(legal, inputs[:, self._logit_columns], MASKED_LOGIT)
        return masked

    def logits_favouring(self, actions: np.ndarray, other_chance: float) -> np.ndarray:
        """Return inputs under which each discrete entry of `actions` has all but `other_chance`.

        The inputs of a Simplex are centred on its shares, and those of other Boxes are zero.
        """
        inputs = np.zeros((len(actions), self.input_size), np.float32)
        for part in self._parts:
            if not isinstance(part.distribution, _Gaussian):
                inputs[:, part.inputs] = part.distribution.logits_favouring(actions[:, part.actions], other_chance)
        return inputs

    def deviations(self, inputs: np.ndarray) -> np.ndarray:
        """Return the standard deviation of each Box action, shape [rows, Box actions]."""
        return np.exp(_clip_log_std(inputs[:, self.log_std_columns]))

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        """Draw all the random numbers that `sample` needs for some rows."""
        noises = [part.distribution.noise(rng, rows) for part in self._parts]
        return np.concatenate(noises, axis=1, dtype=np.float32)

    def sample(self, inputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """Return the actions that this noise picks, or without noise, the likeliest (of a Simplex, the mean)."""
        if self._only_part is not None:
            return self._only_part.sample(inputs, noise)
        actions = []
        for part in self._parts:
            part_noise = None if noise is None else noise[:, part.noise]
            actions.append(part.distribution.sample(inputs[:, part.inputs], part_noise))
        return np.concatenate(actions, axis=1, dtype=np.float32)

    def terms(self, inputs: np.ndarray, actions: np.ndarray, old_inputs: np.ndarray | None = None) -> Terms:
        """Return the log-probability of the actions, the entropy, the KL divergence, and their gradient.

        Args:
            inputs: Shape [rows, input_size].
            actions: As `sample` returns them.
            old_inputs: The inputs of the distribution that the KL divergence is measured from, if it is wanted.
        """
        if self._only_part is not None:
            return self._only_part.terms(inputs, actions, old_inputs)
        part_terms = []
        for part in self._parts:
            part_old_inputs = None if old_inputs is None else old_inputs[:, part.inputs]
            terms = part.distribution.terms(inputs[:, part.inputs], actions[:, part.actions], part_old_inputs)
            part_terms.append(terms)
        return _joint_terms(part_terms)


def _joint_terms(parts: list[Terms]) -> Terms:
    """Return the terms of a product of independent distributions, which are the sums of theirs."""
    log_prob = np.add.reduce([part.log_prob for part in parts])
    kls = [part.kl for part in parts if part.kl is not None]
    kl = np.add.reduce(kls) if kls else None

    def entropy() -> np.ndarray:
        return np.add.reduce([part.entropy() for part in parts])

    def backward(log_prob_weight: np.ndarray, entropy_weight: float, kl_weight: float) -> np.ndarray:
        gradients = [part.backward(log_prob_weight, entropy_weight, kl_weight) for part in parts]
        return np.concatenate(gradients, axis=1)

    return Terms(log_prob, entropy, kl, backward)

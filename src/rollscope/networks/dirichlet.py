"""The maths of the Dirichlet distribution, in float64.

`concentration` and `log_shares` have shape [..., shares]. Each `*_slope` is a gradient by the concentration, in that
same shape. Other results have one number for each split, shape [...].
"""

import math

import numpy as np

# Each attempt at a gamma draw succeeds over 95% of the time, so all of these fail less than twice in 10**8 draws.
_ATTEMPTS = 6
# A normal and an exponential value for each attempt, and one more exponential.
NOISE_PER_SHARE = 2 * _ATTEMPTS + 1

# The series below are good to about 1e-11 from this argument on. Each function steps up to it by its recurrence.
_SHIFT = 8
_STEPS = np.arange(_SHIFT, dtype=float)


def log_gamma(x: np.ndarray) -> np.ndarray:
    """Return the logarithm of the gamma function for positive values, by Stirling's series."""
    z = x + _SHIFT
    w = 1 / (z * z)
    series = (1 / 12 - w * (1 / 360 - w * (1 / 1260 - w / 1680))) / z
    shifted = (z - 0.5) * np.log(z) - z + 0.5 * math.log(2 * math.pi) + series
    return shifted - np.log(np.prod(x[..., None] + _STEPS, axis=-1))


def digamma(x: np.ndarray) -> np.ndarray:
    """Return the slope of `log_gamma`."""
    z = x + _SHIFT
    w = 1 / (z * z)
    shifted = np.log(z) - 0.5 / z - w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w / 240)))
    return shifted - np.sum(1 / (x[..., None] + _STEPS), axis=-1)


def trigamma(x: np.ndarray) -> np.ndarray:
    """Return the slope of `digamma`."""
    z = x + _SHIFT
    w = 1 / (z * z)
    shifted = (1 + 0.5 / z + w * (1 / 6 - w * (1 / 30 - w * (1 / 42 - w / 30)))) / z
    return shifted + np.sum(1 / np.square(x[..., None] + _STEPS), axis=-1)


def draw_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return what `sample` needs for concentrations of some shape, whatever their values: [*shape, NOISE_PER_SHARE]."""
    normal = rng.standard_normal((*shape, _ATTEMPTS))
    exponential = rng.standard_exponential((*shape, _ATTEMPTS + 1))
    return np.concatenate([normal, exponential], axis=-1)


def sample(concentration: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the shares that some noise picks: independent gamma draws, divided by their sum."""
    # A Gamma(a + 1) value times U ** (1 / a) is a Gamma(a) value. In logarithms it cannot underflow.
    log_draws = _log_gamma_draws(concentration + 1, noise[..., :-1]) - noise[..., -1] / concentration
    draws = np.exp(log_draws - log_draws.max(axis=-1, keepdims=True))
    return draws / draws.sum(axis=-1, keepdims=True)


def _log_gamma_draws(shape_parameter: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return logarithms of gamma draws, by Marsaglia and Tsang's rejection method. The parameter is at least 1."""
    normal = noise[..., :_ATTEMPTS].astype(float)
    log_uniform = -noise[..., _ATTEMPTS:]
    d = shape_parameter[..., None] - 1 / 3
    root = 1 + normal / np.sqrt(9 * d)
    is_positive = root > 0
    log_v = 3 * np.log(np.where(is_positive, root, 1.0))
    is_accepted = is_positive & (log_uniform < 0.5 * normal * normal + d * (log_v - np.expm1(log_v)))
    # If none is accepted this picks the first attempt, which is a positive number all the same.
    first_accepted = is_accepted.argmax(axis=-1)[..., None]
    return np.take_along_axis(np.log(d) + log_v, first_accepted, axis=-1)[..., 0]


def _log_beta(concentration: np.ndarray) -> np.ndarray:
    return log_gamma(concentration).sum(axis=-1) - log_gamma(concentration.sum(axis=-1))


def expected_log_shares(concentration: np.ndarray) -> np.ndarray:
    """Return the mean logarithm of each share, shape [..., shares]. It is also the slope of the log normaliser."""
    return digamma(concentration) - digamma(concentration.sum(axis=-1, keepdims=True))


def log_density(concentration: np.ndarray, log_shares: np.ndarray) -> np.ndarray:
    """Return the log-density of some shares."""
    return ((concentration - 1) * log_shares).sum(axis=-1) - _log_beta(concentration)


def log_density_slope(concentration: np.ndarray, log_shares: np.ndarray) -> np.ndarray:
    """Return the gradient of `log_density`."""
    return log_shares - expected_log_shares(concentration)


def entropy(concentration: np.ndarray) -> np.ndarray:
    """Return the entropy. The log-density is linear in the log shares, so its mean is its value at theirs."""
    return -log_density(concentration, expected_log_shares(concentration))


def entropy_slope(concentration: np.ndarray) -> np.ndarray:
    """Return the gradient of `entropy`."""
    total = concentration.sum(axis=-1, keepdims=True)
    return (total - concentration.shape[-1]) * trigamma(total) - (concentration - 1) * trigamma(concentration)


def kl(old_concentration: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    """Return KL(old || new)."""
    old_log_shares = expected_log_shares(old_concentration)
    return log_density(old_concentration, old_log_shares) - log_density(concentration, old_log_shares)


def kl_slope(old_concentration: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    """Return the gradient of `kl` by the new concentration."""
    return expected_log_shares(concentration) - expected_log_shares(old_concentration)

"""Standardising a network's vector by running statistics, which are part of the policy's weights."""

from collections.abc import Iterable, Mapping

import numpy as np

from rollscope.networks.base import Arrays
from rollscope.utils.running_stats import RunningMeanStd

# Normalised observations are clipped to this many deviations.
OBS_LIMIT = np.float32(10.0)

# How the statistics' names start, among a policy's weights.
_PREFIX = "normalizer.obs"

# A value this many deviations out is a glitch, unless more than this share of its batch is as far out.
_GLITCH_DEVIATIONS = 30.0
_GLITCH_SHARE = 0.01
# A feature that begins to vary in mid-run is faded in over this many updates.
_FADE_UPDATES = 10
_MAX_GAIN = 1e30


class Normalizer:
    """The usual recipe: (value - mean) / sqrt(variance + 1e-8), clipped.

    `apply` computes `clip((vectors - shift) * gain, low, high)`. `update` and `load_state` replace the arrays `shift`
    and `gain`, so code that repeats this formula must read them each time.

    Args:
        is_measurement: Which entries of the vector are standardised.
        is_raw: Which entries are not even clipped.
        dtype: What it computes in. The result is always float32.
    """

    def __init__(self, is_measurement: np.ndarray, is_raw: np.ndarray, dtype: type = np.float32) -> None:
        self._is_measurement = is_measurement
        self._dtype = dtype
        self.active = bool(is_measurement.any())
        """Whether any entry is standardised. If none is, nothing is clipped either."""
        self.moments = RunningMeanStd(is_measurement.shape)

        self.shift: np.ndarray = np.zeros(is_measurement.shape, dtype)
        self.gain: np.ndarray = np.ones(is_measurement.shape, dtype)
        self.high: np.ndarray | np.float32 = OBS_LIMIT
        if is_raw.any():
            self.high = np.where(is_raw, np.float32(np.inf), OBS_LIMIT)
        self.low = -self.high

    @property
    def needs_first_batch(self) -> bool:
        """Whether the statistics should be taken from a batch before it is learnt from, and not after."""
        return False

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Return float32 rows for the network, shape [rows, width]. They may be `vectors` itself."""
        if not self.active:
            return vectors.astype(np.float32, copy=False)
        result = np.subtract(vectors, self.shift, dtype=self._dtype)
        result *= self.gain
        np.maximum(result, self.low, out=result)
        np.minimum(result, self.high, out=result)
        return result.astype(np.float32, copy=False)

    def update(self, pieces: Iterable[np.ndarray]) -> None:
        """Add one batch to the statistics. It is given in pieces, each of shape [rows, width]."""
        for rows in pieces:
            self.moments.update(rows.astype(self._dtype, copy=False))
        self._compute_shift_and_gain()

    def state(self) -> Arrays:
        """Return a copy of the statistics."""
        return self.moments.state(_PREFIX)

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Replace the statistics with those that `state` returned."""
        self.moments.load(_PREFIX, state)
        self._compute_shift_and_gain()

    def _compute_shift_and_gain(self) -> None:
        if not self.active:
            return
        self.shift = np.where(self._is_measurement, self.moments.mean, 0.0).astype(self._dtype)
        self.gain = np.where(self._is_measurement, self._gains(), 1.0).astype(self._dtype)

    def _gains(self) -> np.ndarray:
        return (self.moments.variance + 1e-8) ** -0.5


class RobustNormalizer(Normalizer):
    """Gives the same inputs whatever a feature's unit and offset, so it adds no constant to the variance.

    A feature that has never varied reads as zero wherever it moves: the network has learnt nothing about it, and
    nothing says how large a move is. If it begins to vary in training, it is faded in.
    """

    def __init__(self, is_measurement: np.ndarray, is_raw: np.ndarray, dtype: type) -> None:
        super().__init__(is_measurement, is_raw, dtype)
        self._updates = 0.0
        # For each feature, after how many of those updates it had still not varied.
        self._constant_updates = np.zeros(is_measurement.shape)

    @property
    def needs_first_batch(self) -> bool:
        return self.active and not self.moments.count

    def update(self, pieces: Iterable[np.ndarray]) -> None:
        low, high = self._plausible_range()
        for rows in pieces:
            self.moments.update(_without_glitches(rows, low, high))
        self._updates += 1
        self._constant_updates += self.moments.variance == 0
        self._compute_shift_and_gain()

    def _plausible_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's limits, beyond which a value may be a glitch. One that has not varied has none."""
        moments = self.moments
        has_varied = (moments.variance > 0) & (moments.count > 0)
        reach = np.where(has_varied, np.sqrt(moments.variance) * _GLITCH_DEVIATIONS, np.inf)
        return moments.mean - reach, moments.mean + reach

    def state(self) -> Arrays:
        state = super().state()
        state[f"{_PREFIX}.updates"] = np.array(self._updates)
        state[f"{_PREFIX}.constant_updates"] = self._constant_updates.copy()
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._updates = float(state[f"{_PREFIX}.updates"])
        self._constant_updates = np.array(state[f"{_PREFIX}.constant_updates"], float)
        super().load_state(state)

    def _gains(self) -> np.ndarray:
        deviation = np.sqrt(self.moments.variance)
        gains = np.where(deviation > 0, 1 / np.maximum(deviation, 1 / _MAX_GAIN), 0.0)

        was_constant = self._constant_updates > 0
        if was_constant.any():
            varying_updates = self._updates - self._constant_updates[was_constant]
            # This gives the deviation over only the updates in which the feature has varied.
            correction = np.sqrt(varying_updates / self._updates)
            fade = np.minimum(varying_updates / _FADE_UPDATES, 1.0)
            gains[was_constant] *= correction * fade
        return gains


def _without_glitches(rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Clip the features in which only a few rows are beyond the limits. If many are, the feature has really moved."""
    is_beyond = (rows < low) | (rows > high)
    if not is_beyond.any():
        return rows
    max_glitches = max(_GLITCH_SHARE * len(rows), 1)
    has_only_glitches = is_beyond.sum(axis=0) <= max_glitches
    return np.where(has_only_glitches, np.clip(rows, low, high), rows)

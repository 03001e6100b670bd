"""Standardising a network's vector by running statistics, which are part of the policy's weights."""

from collections.abc import Iterable, Mapping

import numpy as np

from rollscope.networks.base import Arrays
from rollscope.utils.running_stats import RunningMeanStd

# Normalised observations are clipped to this many deviations.
OBS_LIMIT = np.float32(10.0)
_PREFIX = "normalizer.obs"
# A value this many deviations out is a glitch, unless more than this share of its batch is as far out.
_GLITCH_DEVIATIONS, _GLITCH_SHARE = 30.0, 0.01
# A feature that begins to vary in mid-run is faded in over this many updates.
_FADE_UPDATES = 10
_LARGEST_GAIN = 1e30


class Normalizer:
    """The usual recipe, in float32: (value - mean) / sqrt(variance + 1e-8), clipped.

    Only the `measured` entries are standardised, and the `raw` ones are not even clipped.
    """

    def __init__(self, measured: np.ndarray, raw: np.ndarray, stored_dtype: type) -> None:
        self.active = bool(measured.any())
        self.moments = RunningMeanStd(measured.shape)
        self._measured = measured
        self._dtype = self._working_dtype(stored_dtype)
        self._high = np.where(raw, np.float32(np.inf), OBS_LIMIT) if raw.any() else OBS_LIMIT
        self._low = -self._high
        self.shift: np.ndarray = np.zeros(measured.shape, self._dtype)
        self.gain: np.ndarray = np.ones(measured.shape, self._dtype)

    @property
    def needs_first_batch(self) -> bool:
        """Whether the statistics should be taken from a batch before it is learnt from, and not after."""
        return False

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Return float32 rows for the network. They are `vectors` itself if there is nothing to do."""
        if not self.active:
            return vectors.astype(np.float32, copy=False)
        result = np.subtract(vectors, self.shift, dtype=self._dtype)
        result *= self.gain
        np.maximum(result, self._low, out=result)
        np.minimum(result, self._high, out=result)
        return result.astype(np.float32, copy=False)

    def update(self, pieces: Iterable[np.ndarray]) -> None:
        """Take in one batch, given as runs of its rows."""
        for rows in pieces:
            self.moments.update(rows.astype(self._dtype, copy=False))
        self._refresh()

    def state(self) -> Arrays:
        """Return a copy of the statistics."""
        return self.moments.state(_PREFIX)

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take statistics that `state` returned."""
        self.moments.load(_PREFIX, arrays)
        self._refresh()

    def _refresh(self) -> None:
        if not self.active:
            return
        self.shift = np.where(self._measured, self.moments.mean, 0.0).astype(self._dtype)
        self.gain = np.where(self._measured, self._gains(), 1.0).astype(self._dtype)

    def _gains(self) -> np.ndarray:
        return (self.moments.variance + 1e-8) ** -0.5

    @staticmethod
    def _working_dtype(stored_dtype: type) -> type:
        return np.float32


class RobustNormalizer(Normalizer):
    """Gives the same inputs whatever a feature's unit and offset, so it adds no constant to the variance.

    A feature that has never varied reads as zero wherever it moves: the network has learnt nothing about it, and
    nothing says how large a move is. If it begins to vary in training, it is faded in.
    """

    def __init__(self, measured: np.ndarray, raw: np.ndarray, stored_dtype: type) -> None:
        super().__init__(measured, raw, stored_dtype)
        self._updates = 0.0
        # For each feature, after how many of those updates it had still not varied.
        self._constant_updates = np.zeros(measured.shape)

    @property
    def needs_first_batch(self) -> bool:
        return self.active and not self.moments.count

    def update(self, pieces: Iterable[np.ndarray]) -> None:
        reach = np.full(self._measured.shape, np.inf)
        if self.moments.count:
            np.multiply(np.sqrt(self.moments.variance), _GLITCH_DEVIATIONS, out=reach, where=self.moments.variance > 0)
        low, high = self.moments.mean - reach, self.moments.mean + reach
        for rows in pieces:
            self.moments.update(_without_glitches(rows, low, high))
        self._updates += 1
        self._constant_updates += self.moments.variance == 0
        self._refresh()

    def state(self) -> Arrays:
        counts = {"updates": self._updates, "constant_updates": self._constant_updates}
        return super().state() | {f"{_PREFIX}.{name}": np.array(each) for name, each in counts.items()}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._updates = float(arrays[f"{_PREFIX}.updates"])
        self._constant_updates = np.array(arrays[f"{_PREFIX}.constant_updates"], float)
        super().load(arrays)

    def _gains(self) -> np.ndarray:
        deviation = np.sqrt(self.moments.variance)
        gains = (deviation > 0) / np.maximum(deviation, 1 / _LARGEST_GAIN)
        late = self._constant_updates > 0
        if late.any():
            varying = self._updates - self._constant_updates[late]
            # The root gives the deviation over only the updates in which the feature has varied.
            gains[late] *= np.sqrt(varying / self._updates) * np.minimum(varying / _FADE_UPDATES, 1.0)
        return gains

    @staticmethod
    def _working_dtype(stored_dtype: type) -> type:
        return stored_dtype


def _without_glitches(rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Clip the features in which only a few rows are beyond the limits. If many are, the feature has really moved."""
    beyond = (rows < low) | (rows > high)
    if not beyond.any():
        return rows
    glitched = beyond.sum(axis=0) <= max(_GLITCH_SHARE * len(rows), 1)
    return np.where(glitched, np.clip(rows, low, high), rows)

"""A running mean and variance."""

from collections.abc import Mapping

import numpy as np


class RunningMeanStd:
    """The exact mean and variance of all rows seen, merged a batch at a time (Chan, Golub and LeVeque, 1979)."""

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.count = 0.0
        self.mean = np.zeros(shape)
        self.variance = np.ones(shape)

    def update(self, rows: np.ndarray) -> None:
        """Add a batch of rows, of shape [rows] or [rows, features]."""
        if len(rows) == 0:
            return
        # Working with offsets from the first row gives a constant feature exactly its value as mean, and no variance.
        first_row = np.asarray(rows[0], np.float64)
        offsets = np.subtract(rows.T, first_row[..., None], order="C")
        self.merge(len(rows), first_row + offsets.mean(axis=-1), offsets.var(axis=-1))

    def merge(self, count: float, mean: np.ndarray, variance: np.ndarray) -> None:
        """Add `count` rows, given only their mean and variance."""
        if count == 0:
            return
        total = self.count + count
        share = count / total
        shift = mean - self.mean
        self.variance = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        self.mean = self.mean + share * shift
        self.count = total

    def state(self, prefix: str) -> dict[str, np.ndarray]:
        """Return copies of the count, mean and variance, under names that start with `prefix`."""
        return {
            f"{prefix}.count": np.array(self.count, float),
            f"{prefix}.mean": np.array(self.mean, float),
            f"{prefix}.variance": np.array(self.variance, float),
        }

    def load(self, prefix: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Restore the count, mean and variance from arrays that `state` returned."""
        self.count = float(arrays[f"{prefix}.count"])
        self.mean = np.array(arrays[f"{prefix}.mean"], float)
        self.variance = np.array(arrays[f"{prefix}.variance"], float)

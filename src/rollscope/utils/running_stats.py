"""A running mean and variance."""

from collections.abc import Mapping

import numpy as np


class RunningMeanStd:
    """Exact moments of all rows seen, merged a batch at a time (Chan, Golub and LeVeque, 1979)."""

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.count = 0.0
        self.mean = np.zeros(shape)
        self.variance = np.ones(shape)

    def update(self, rows: np.ndarray) -> None:
        """Take in more rows."""
        if not len(rows):
            return
        # Measured from the first row, a feature that is constant has exactly its value as mean, and no variance.
        first = np.asarray(rows[0], np.float64)
        columns = np.subtract(rows.T, first[..., None], order="C")
        self.merge(len(rows), first + columns.mean(axis=-1), columns.var(axis=-1))

    def merge(self, count: float, mean: np.ndarray, variance: np.ndarray) -> None:
        """Take in the moments of `count` more rows."""
        if not count:
            return
        total = self.count + count
        share = count / total
        shift = mean - self.mean
        self.variance = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        self.mean = self.mean + share * shift
        self.count = total

    def state(self, prefix: str) -> dict[str, np.ndarray]:
        """Return copies of the moments, under names that start with `prefix`."""
        return {f"{prefix}.{name}": np.array(getattr(self, name), float) for name in ("count", "mean", "variance")}

    def load(self, prefix: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Undo `state`."""
        self.count = float(arrays[f"{prefix}.count"])
        self.mean = np.array(arrays[f"{prefix}.mean"], float)
        self.variance = np.array(arrays[f"{prefix}.variance"], float)

"""Prioritised replay (Schaul et al., 2016): drawing transitions in proportion to a power of their last error."""

import math

import numpy as np

# Keeps every transition in play.
_LEAST_ERROR = 1e-3


class Priorities:
    """One priority for each row of a replay buffer, which is 0 for a row that starts no transition.

    They are laid out as a square, with the sum of each line. A draw picks a line and then a place in it, which takes
    a few NumPy calls where a sum tree would take some for each level.
    """

    def __init__(self, capacity: int, alpha: float = 0.6, beta: float = 0.5) -> None:
        """`alpha` is the power of an error that gives its priority, and `beta` how much of the bias is undone."""
        self._alpha = alpha
        self._beta = beta
        self._width = math.isqrt(capacity) + 1
        self._square = np.zeros((self._width, self._width))
        self._line_sums = np.zeros(self._width)
        self.by_row = self._square.reshape(-1)[:capacity]
        """A view, to be changed only through `assign`."""
        self.highest = 1.0
        """The highest so far. New transitions get it, so that each is soon drawn."""

    def assign(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities of some rows."""
        self.by_row[rows] = priorities
        lines = np.unique(rows // self._width)
        self._line_sums[lines] = self._square[lines].sum(axis=1)

    def note_errors(self, rows: np.ndarray, errors: np.ndarray) -> None:
        """Set priorities from the errors of an update. One that is not finite leaves its priority as it was."""
        priorities = (np.abs(errors) + _LEAST_ERROR) ** self._alpha
        is_finite = np.isfinite(priorities)
        self.highest = float(priorities[is_finite].max(initial=self.highest))
        self.assign(rows[is_finite], priorities[is_finite])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return some rows, each with a chance in proportion to its priority."""
        # These shares are above 0, so they never pick an entry of 0, not even the first.
        line_shares, place_shares = 1.0 - rng.random((2, count))
        running_sums = np.cumsum(self._line_sums)
        lines = np.searchsorted(running_sums, line_shares * running_sums[-1])
        in_line = np.cumsum(self._square[lines], axis=1)
        places = np.count_nonzero(in_line < (place_shares * in_line[:, -1])[:, None], axis=1)
        return lines * self._width + places

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Return the weights in the loss of rows that were just drawn, of which the largest is 1."""
        weights = self.by_row[rows] ** -self._beta
        return (weights / weights.max()).astype(np.float32)

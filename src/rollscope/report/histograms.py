"""From one histogram an iteration to a heat map over time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollscope.report.limits import digits_for, rounded, shortened, spread

BINS, MAX_COLUMNS = 36, 100


class _Column(NamedTuple):
    env_steps: int
    edges: np.ndarray
    counts: np.ndarray


class _Film:
    """Evenly spaced columns of a series of unknown length, and its latest."""

    def __init__(self) -> None:
        self.columns: list[_Column] = []
        self._seen, self._stride = 0, 1

    def add(self, column: _Column) -> None:
        if self._seen and (self._seen - 1) % self._stride:
            self.columns.pop()
        self.columns.append(column)
        self._seen += 1
        if len(self.columns) > 2 * MAX_COLUMNS and (self._seen - 1) % self._stride == 0:
            self.columns, self._stride = self.columns[::2], 2 * self._stride


class Heatmaps:
    """Every histogram of a run."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._films: dict[str, _Film] = {}
        self.overflowed = False

    def add(self, record: Mapping[str, Any]) -> None:
        """Take one record of the `histograms` table."""
        if record["key"] not in self._films and len(self._films) >= self._most:
            self.overflowed = True
            return
        column = _Column(record["env_steps"], np.array(record["edges"], float), np.array(record["counts"], float))
        self._films.setdefault(record["key"], _Film()).add(column)

    def for_page(self, columns: int) -> list[dict[str, Any]]:
        """Return the heat maps, with about `columns` columns among them."""
        each = min(columns // max(len(self._films), 1), MAX_COLUMNS)
        return [{"key": shortened(key)} | _heatmap(spread(film.columns, each)) for key, film in self._films.items()]


def _heatmap(columns: Sequence[_Column]) -> dict[str, Any]:
    """Put all columns on the same bins. Each cell is its column's share, in thousandths, and 0 only if it is empty."""
    columns = list({column.env_steps: column for column in columns}.values())
    edges = np.linspace(min(each.edges[0] for each in columns), max(each.edges[-1] for each in columns), BINS + 1)
    shares = []
    for column in columns:
        # A bin's values are taken to lie evenly within it.
        below = np.interp(edges, column.edges, np.concatenate([[0.0], np.cumsum(column.counts)]))
        thousandths = np.diff(below) * 1000 / max(below[-1], 1)
        shares.append(np.where(thousandths > 1e-9, np.maximum(np.rint(thousandths), 1), 0))
    centres = ((edges[:-1] + edges[1:]) / 2).tolist()
    return {
        "env_steps": [column.env_steps for column in columns],
        "centres": [rounded(centre, digits_for(centres)) for centre in centres],
        "shares": np.array(shares, int).T.tolist(),
    }

"""From one histogram an iteration to a heat map over time, in which each histogram is a column."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollscope.report.limits import PageData, digits_for, evenly_spaced, rounded, shortened

BINS = 36
MAX_COLUMNS = 100


class _Column(NamedTuple):
    env_steps: int
    edges: np.ndarray
    counts: np.ndarray


class _ColumnSample:
    """Keeps every `stride`th column of a series of unknown length, and the latest. The stride doubles as it fills."""

    def __init__(self) -> None:
        self._on_stride: list[_Column] = []
        self._latest_off_stride: _Column | None = None
        self._stride = 1
        self._added_count = 0

    def add(self, column: _Column) -> None:
        if self._added_count % self._stride == 0:
            self._on_stride.append(column)
            self._latest_off_stride = None
        else:
            self._latest_off_stride = column
        self._added_count += 1
        if len(self._on_stride) > 2 * MAX_COLUMNS:
            self._on_stride = self._on_stride[::2]
            self._stride *= 2

    def columns(self) -> list[_Column]:
        if self._latest_off_stride is None:
            return self._on_stride
        return [*self._on_stride, self._latest_off_stride]


class Heatmaps:
    """A heat map for each of a run's histograms, up to `max_heatmaps`."""

    def __init__(self, max_heatmaps: int) -> None:
        self.overflowed = False
        """Whether a histogram got no heat map."""
        self._max_heatmaps = max_heatmaps
        self._samples: dict[str, _ColumnSample] = {}

    def add(self, record: Mapping[str, Any]) -> None:
        """Take one record of the run's `histograms` table."""
        key = record["key"]
        if key not in self._samples:
            if len(self._samples) >= self._max_heatmaps:
                self.overflowed = True
                return
            self._samples[key] = _ColumnSample()
        edges = np.array(record["edges"], float)
        counts = np.array(record["counts"], float)
        self._samples[key].add(_Column(record["env_steps"], edges, counts))

    def for_page(self, total_columns: int) -> list[PageData]:
        """Return the heat maps, with about `total_columns` columns among them."""
        even_share = total_columns // max(len(self._samples), 1)
        max_columns = min(even_share, MAX_COLUMNS)
        return [_heatmap(key, evenly_spaced(sample.columns(), max_columns)) for key, sample in self._samples.items()]


def _heatmap(key: str, columns: Sequence[_Column]) -> PageData:
    """Put all columns on the same bins. `shares` has shape [bins, columns]."""
    # Of columns at the same step, as after an on-demand evaluation, the last is drawn.
    by_env_steps = {column.env_steps: column for column in columns}
    columns = list(by_env_steps.values())
    lowest = min(column.edges[0] for column in columns)
    highest = max(column.edges[-1] for column in columns)
    edges = np.linspace(lowest, highest, BINS + 1)
    centres = ((edges[:-1] + edges[1:]) / 2).tolist()
    digits = digits_for(centres)
    shares = np.array([_thousandths_by_bin(column, edges) for column in columns], int)
    return {
        "key": shortened(key),
        "env_steps": list(by_env_steps),
        "centres": [rounded(centre, digits) for centre in centres],
        "shares": shares.T.tolist(),
    }


def _thousandths_by_bin(column: _Column, edges: np.ndarray) -> np.ndarray:
    """Return each new bin's share of a column's values, in whole thousandths. Only an empty bin gets 0."""
    counts_below_old_edges = np.concatenate([[0.0], np.cumsum(column.counts)])
    # An old bin's values are taken to lie evenly within it.
    counts_below_edges = np.interp(edges, column.edges, counts_below_old_edges)
    total = max(counts_below_edges[-1], 1)
    thousandths = np.diff(counts_below_edges) * 1000 / total
    has_values = thousandths > 1e-9
    return np.where(has_values, np.maximum(np.rint(thousandths), 1), 0)

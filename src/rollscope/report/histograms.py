"""A bounded sample of each histogram's iterations. `assets/histograms.js` puts them on one scale."""

from collections.abc import Mapping
from typing import Any

from rollscope.report.limits import Limits, PageData, digits_for, rounded, shortened

MAX_COLUMNS = 100
_MIN_COLUMNS = 4


class _ColumnSample:
    """Keeps every `stride`th histogram of a series, and the latest. The stride doubles as it fills."""

    def __init__(self, key: str) -> None:
        self._key = shortened(key)
        self._on_stride: list[PageData] = []
        self._latest_off_stride: PageData | None = None
        self._stride = 1
        self._added_count = 0

    def add(self, column: PageData, max_columns: int) -> None:
        if self._added_count % self._stride == 0:
            self._on_stride = [*self._on_stride, column]
            self._latest_off_stride = None
        else:
            self._latest_off_stride = column
        self._added_count += 1
        if len(self._on_stride) > max_columns:
            if len(self._on_stride) % 2 == 0:
                self._latest_off_stride = column
            self._on_stride = self._on_stride[::2]
            self._stride *= 2

    def for_page(self) -> PageData:
        return {"key": self._key, "columns": self._on_stride, "last": self._latest_off_stride}


class Histograms:
    """Each of a run's histograms, up to `limits.histograms`."""

    def __init__(self, limits: Limits) -> None:
        self.overflowed = False
        """Whether a histogram was left out."""
        self._limits = limits
        self._samples: dict[str, _ColumnSample] = {}

    def add(self, line: Mapping[str, Any]) -> None:
        """Take one line of `histograms.jsonl`."""
        for key in line["histograms"]:
            if key in self._samples:
                continue
            if len(self._samples) < self._limits.histograms:
                self._samples[key] = _ColumnSample(key)
            else:
                self.overflowed = True
        even_share = self._limits.histogram_columns // max(len(self._samples), 1)
        max_columns = min(max(even_share, _MIN_COLUMNS), MAX_COLUMNS)
        for key, histogram in line["histograms"].items():
            if key in self._samples:
                self._samples[key].add(_column(line, histogram), max_columns)

    def for_page(self) -> list[PageData]:
        """Return the histograms."""
        return [sample.for_page() for sample in self._samples.values()]


def _column(line: Mapping[str, Any], histogram: Mapping[str, Any]) -> PageData:
    edges = histogram["edges"]
    # The outermost edges may be those of outliers.
    digits = digits_for(edges[1:-1] or edges)
    return {
        "iteration": line["iteration"],
        "env_steps": line["env_steps"],
        "edges": [rounded(edge, digits) for edge in edges],
        "counts": histogram["counts"],
    }

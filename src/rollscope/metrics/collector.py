"""What hooks log during one iteration. Raw values are kept until it ends, so merging workers is exact."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollscope.errors import brief, suggest

MAX_DEPTH = 16
_MIN_VALUES_FOR_OUTLIERS = 8
HISTOGRAM_BINS = 30
# The square of a larger value could overflow.
_LARGEST_VALUE = 1e150
# The metric that an env's own word on success is logged as.
SUCCESS = "success"
REDUCERS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": lambda values: math.fsum(values) / len(values),
    "sum": math.fsum,
    "min": min,
    "max": max,
    "last": lambda values: values[-1],
}


def named_values(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, list[float]]]:
    """Yield the numbers in a logged value, by name. Nested dicts become `a/b` names, and an array is many values."""
    if not isinstance(name, str) or not name:
        raise TypeError(f"A metric's name must be text, but is {brief(name)}.")
    if isinstance(value, Mapping):
        if depth >= MAX_DEPTH:
            raise ValueError(f"The metric {brief(name)} nests more than {MAX_DEPTH} levels deep.")
        for key, inner in value.items():
            yield from named_values(f"{name}/{key}", inner, depth + 1)
        return
    is_tensor = hasattr(value, "detach")
    try:
        array = np.asarray(value.detach().cpu() if is_tensor else value)
    except ValueError:
        # A ragged list, which is refused below.
        array = np.empty(0, object)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"The metric {name!r} must be a number, an array or a dict of these, but is {brief(value)}.")
    yield name, array.astype(float).ravel().tolist()


def check_log(name: str, reduce: str | None, earlier: str | None) -> None:
    """Refuse a name that rollscope logs itself, an unknown reduction, or a change of reduction."""
    if name in ("return", "length"):
        raise ValueError(f"rollscope logs {name!r} itself. Give your metric another name.")
    if reduce is not None and reduce not in REDUCERS:
        raise ValueError(f"There is no reduce={reduce!r}. {suggest(reduce, REDUCERS)}")
    if earlier != reduce:
        raise ValueError(f"The metric {name!r} was logged with reduce={earlier!r} and now {reduce!r}. Use two names.")


def statistics(key: str, values: Sequence[float]) -> dict[str, float]:
    """Return the six result keys of a metric, or none if it has no values."""
    if not len(values):
        return {}
    total = math.fsum(values)
    mean = total / len(values)
    # `dist` gives the root of the summed squares of the differences, and does not overflow on the way.
    deviation = math.dist(values, [mean] * len(values)) / math.sqrt(len(values))
    return {
        f"{key}/mean": mean,
        f"{key}/min": min(values),
        f"{key}/max": max(values),
        f"{key}/std": deviation,
        f"{key}/sum": total,
        f"{key}/count": len(values),
    }


@dataclass(frozen=True)
class Histogram:
    """Counts between `edges`, which has one entry more."""

    edges: list[float]
    counts: list[int]
    total: float
    total_of_squares: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Histogram":
        """Bin some finite values. Far outliers share one wide bin at their end, so that the rest keep their shape."""
        array = np.asarray(values, float)
        low, high = _range_without_outliers(array)
        # Bins cannot be narrower than the gap between floats, so values that are all alike get a wider range.
        least_range = abs(low) * 1e-9
        pad = max(0.5, least_range) if high - low <= least_range else 0.0
        outliers_below = int(np.count_nonzero(array < low - pad))
        outliers_above = int(np.count_nonzero(array > high + pad))
        bins = HISTOGRAM_BINS - bool(outliers_below) - bool(outliers_above)
        counts, edges = (part.tolist() for part in np.histogram(array, bins, (low - pad, high + pad)))
        if outliers_below:
            edges.insert(0, float(array.min()))
            counts.insert(0, outliers_below)
        if outliers_above:
            edges.append(float(array.max()))
            counts.append(outliers_above)
        return cls(edges, counts, float(array.sum()), float(array @ array))


def _range_without_outliers(array: np.ndarray) -> tuple[float, float]:
    """Return the lowest and highest value that lie within three widths of the middle nine tenths."""
    kept = array
    if len(array) >= _MIN_VALUES_FOR_OUTLIERS:
        trimmed = max(len(array) // 20, 1)
        low, high = np.partition(array, [trimmed, -trimmed - 1])[[trimmed, -trimmed - 1]].tolist()
        if high > low:
            margin = 3 * (high - low)
            kept = array[(array >= low - margin) & (array <= high + margin)]
    return float(kept.min()), float(kept.max())


@dataclass(frozen=True)
class Media:
    """An encoded video or image on its way to the run folder. It travels as bytes, so nodes need no shared disk."""

    name: str
    suffix: str
    data: bytes = field(repr=False)
    episode_id: str | None = None


class MetricCollector:
    """Values that belong to no episode, and everything else that goes from a worker to the trainer.

    Hooks reach it through `HookMetrics`.
    """

    __slots__ = ("attachments", "dropped", "histograms", "media", "reductions", "summed", "values", "warnings")

    def __init__(self) -> None:
        self._start_empty()

    def _start_empty(self) -> None:
        self.values: dict[str, list[float]] = {}
        self.reductions: dict[str, str | None] = {}
        """The `reduce` that each metric was logged with."""
        self.summed: set[str] = set()
        """The metrics that episodes fold by their sum."""
        self.dropped: Counter[str] = Counter()
        """How many values of each metric were left out for not being finite."""
        self.histograms: dict[str, list[float]] = {}
        self.media: list[Media] = []
        self.attachments: dict[str, list[Any]] = {}
        self.warnings: dict[str, str] = {}
        """Each message, by the key under which it is shown only once."""

    def add(self, name: str, values: Iterable[float]) -> None:
        """Add values that are known to be floats, under any name."""
        self.values.setdefault(name, []).extend(values)

    def warn(self, message: str, once_as: str | None = None) -> None:
        """Have the trainer show a warning once in the run. Messages with the same `once_as` count as one."""
        self.warnings.setdefault(once_as or message, message)

    def rename(self, name: str, new_name: str) -> None:
        """Move a metric's values to another name."""
        self.add(new_name, self.values.pop(name))
        self.reductions[new_name] = self.reductions.pop(name, None)

    def drain(self) -> "MetricCollector":
        """Move everything into a new collector, and return that. This one stays in use, since hooks may keep it."""
        drained = copy.copy(self)
        self._start_empty()
        return drained

    def merge(self, other: "MetricCollector") -> None:
        """Add everything that another collector holds, after what is here."""
        _extend_lists(self.values, other.values)
        _extend_lists(self.histograms, other.histograms)
        _extend_lists(self.attachments, other.attachments)
        self.reductions |= other.reductions
        self.summed |= other.summed
        self.dropped += other.dropped
        self.media += other.media
        self.warnings |= other.warnings

    def drop_non_finite(self, name: str, values: list[float]) -> list[float]:
        """Take NaN, infinity and huge numbers out of a metric's values, count them, and return the list."""
        # `hypot` is a quick way to see that no value is large. It gives NaN or infinity if any value is that.
        if math.hypot(*values) < _LARGEST_VALUE:
            return values
        finite = [value for value in values if abs(value) < _LARGEST_VALUE]
        if len(finite) == len(values):
            return values
        self.warn(
            f"The metric {name!r} was given NaN, infinity or a number beyond 1e150. Such values are left out and "
            f"counted in {name}/dropped. In an evaluation, the metric then ranks no checkpoint."
        )
        self.dropped[name] += len(values) - len(finite)
        # In place, so that none is counted twice.
        values[:] = finite
        return values

    def result_keys(self, section: str) -> dict[str, float]:
        """Return the statistics of every metric, under `train/` or `eval/`."""
        keys: dict[str, float] = {}
        for name in sorted(self.values):
            values = self.drop_non_finite(name, self.values[name])
            keys |= statistics(f"{section}/{name}", values)
            reduce = self.reductions.get(name)
            if values and reduce:
                keys[f"{section}/{name}"] = REDUCERS[reduce](values)
        for name, count in self.dropped.items():
            keys[f"{section}/{name}/dropped"] = count
        return keys

    def binned_histograms(self, section: str) -> dict[str, Histogram]:
        """Return every histogram that has values, under `train/` or `eval/`."""
        binned = {}
        for name, values in self.histograms.items():
            if self.drop_non_finite(name, values):
                binned[f"{section}/{name}"] = Histogram.of(values)
        return binned


def _extend_lists(lists: dict[str, list[Any]], more: Mapping[str, list[Any]]) -> None:
    for name, values in more.items():
        lists.setdefault(name, []).extend(values)

"""What hooks log during one iteration. Raw values are kept until it ends, so merging workers is exact."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollscope.errors import brief, suggest
from rollscope.utils.copying import SCALARS

MAX_DEPTH = 16
HISTOGRAM_BINS = 30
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
        for key, each in value.items():
            yield from named_values(f"{name}/{key}", each, depth + 1)
        return
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except ValueError:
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
    deviation = math.dist(values, [mean] * len(values)) / math.sqrt(len(values))
    figures = {"mean": mean, "min": min(values), "max": max(values), "std": deviation, "sum": total}
    return {f"{key}/{name}": figure for name, figure in figures.items()} | {f"{key}/count": len(values)}


@dataclass(frozen=True)
class Histogram:
    """Counts between `edges`, which has one entry more."""

    edges: list[float]
    counts: list[int]
    total: float
    total_of_squares: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Histogram":
        """Bin some finite values."""
        array = np.asarray(values, float)
        low, high = float(array.min()), float(array.max())
        # Bins cannot be narrower than the gap between floats.
        pad = max(0.5, abs(low) * 1e-9) if high - low <= abs(low) * 1e-9 else 0.0
        counts, edges = np.histogram(array, HISTOGRAM_BINS, (low - pad, high + pad))
        return cls(edges.tolist(), counts.tolist(), float(array.sum()), float(array @ array))


@dataclass(frozen=True)
class Media:
    """An encoded video or image on its way to the run folder. It travels as bytes, so nodes need no shared disk."""

    name: str
    suffix: str
    data: bytes = field(repr=False)
    episode_id: str | None = None


class MetricCollector:
    """Values that belong to no episode, and everything else that goes from a worker to the trainer."""

    def __init__(self) -> None:
        self._values: dict[str, list[float]] = {}
        self._reduce: dict[str, str | None] = {}
        # The metrics that episodes fold by their sum.
        self._summed: set[str] = set()
        # How many values of each metric were left out for not being finite.
        self._dropped: Counter[str] = Counter()
        self._histograms: dict[str, list[float]] = {}
        self._media: list[Media] = []
        self._attachments: dict[str, list[Any]] = {}
        self._notices: dict[str, str] = {}

    def log(self, name: str, value: Any, reduce: str | None = None) -> None:
        """Pool a number, an array of numbers, or a dict of these, for `train/<name>/mean` and the rest.

        With `reduce` (mean, sum, min, max or last), that one figure is also the result key `train/<name>`.
        """
        if type(value) in SCALARS and self._reduce.get(name, "") == reduce:
            self._values[name].append(float(value))
            return
        for leaf, numbers in named_values(name, value):
            check_log(leaf, reduce, self._reduce.get(leaf, reduce))
            self._reduce[leaf] = reduce
            self._values.setdefault(leaf, []).extend(numbers)

    def histogram(self, name: str, values: Any) -> None:
        """Add values to this iteration's histogram `train/<name>`."""
        for leaf, numbers in named_values(name, values):
            self._histograms.setdefault(leaf, []).extend(numbers)

    def attach(self, name: str, value: Any) -> None:
        """Send any picklable value to the trainer, where `result.attachments[name]` lists them."""
        self._attachments.setdefault(name, []).append(value)

    def warn(self, message: str, once_as: str | None = None) -> None:
        """Have the trainer show a warning once in the run. Messages with the same `once_as` count as one."""
        self._notices.setdefault(once_as or message, message)

    def _add(self, name: str, values: Iterable[float]) -> None:
        """Pool values that are known to be floats, under any name."""
        self._values.setdefault(name, []).extend(values)

    def _drain(self) -> "MetricCollector":
        """Move everything into a new pool. Hooks may keep this one, so it stays in use."""
        drained, empty = MetricCollector(), vars(MetricCollector())
        for name, fresh in empty.items():
            setattr(drained, name, getattr(self, name))
            setattr(self, name, fresh)
        return drained

    def _merge(self, other: "MetricCollector") -> None:
        for name in ("_values", "_histograms", "_attachments"):
            for key, values in getattr(other, name).items():
                getattr(self, name).setdefault(key, []).extend(values)
        self._reduce |= other._reduce
        self._summed |= other._summed
        self._dropped += other._dropped
        self._media += other._media
        self._notices |= other._notices

    def _finite(self, name: str, values: list[float]) -> list[float]:
        if math.isfinite(sum(values)):
            return values
        self.warn(
            f"The metric {name!r} was given NaN, infinity or a number beyond 1e150. Such values are left out and "
            f"counted in {name}/dropped. In an evaluation, the metric then ranks no checkpoint."
        )
        finite = [value for value in values if abs(value) < 1e150]
        self._dropped[name] += len(values) - len(finite)
        # In place, so that none is counted twice.
        values[:] = finite
        return values

    def _figures(self, prefix: str) -> dict[str, float]:
        figures: dict[str, float] = {}
        for name in sorted(self._values):
            values = self._finite(name, self._values[name])
            figures |= statistics(f"{prefix}/{name}", values)
            if values and (reduce := self._reduce.get(name)):
                figures[f"{prefix}/{name}"] = REDUCERS[reduce](values)
        return figures | {f"{prefix}/{name}/dropped": count for name, count in self._dropped.items()}

    def _binned(self, prefix: str) -> dict[str, Histogram]:
        finite = {name: self._finite(name, values) for name, values in self._histograms.items()}
        return {f"{prefix}/{name}": Histogram.of(values) for name, values in finite.items() if values}

"""`MetricsLogger`. Raw values travel to the algorithm, so merging workers is exact."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollscope.errors import brief, suggest
from rollscope.rllib.data.preprocessing import to_numpy
from rollscope.rllib.data.unsupported import Partial
from rollscope.utils.copying import SCALARS

Key = str | tuple[Any, ...]
_UNSET: Any = object()
_ABSENT = object()
_ITEMS = ("item", "item_series")
_REDUCTIONS = ("mean", "min", "max", "sum", "ema", "lifetime_sum", "percentiles", *_ITEMS)
_PERCENTILES = (0, 50, 75, 90, 95, 99, 100)


@dataclass
class Stat:
    """One key: how it is reduced, its values in this iteration, and what it keeps from earlier ones."""

    reduce: str
    window: int | None = None
    coefficient: float = 0.01
    percentiles: Sequence[float] = _PERCENTILES
    # Whether the window reaches back into earlier iterations.
    spans: bool = False
    fresh: list[Any] = field(default_factory=list)
    earlier: list[float] = field(default_factory=list)
    carried: float = math.nan

    def peek(self) -> Any:
        """Return the reduced value as it stands."""
        values = self.earlier + self.fresh if self.fresh else []
        if self.window:
            values = values[-self.window :]
        if self.reduce == "item_series":
            return values
        if self.reduce == "item":
            return values[-1] if values else None
        # NaN is not equal to itself.
        return self._reduced([value for value in values if value == value])

    def _reduced(self, numbers: list[float]) -> Any:
        if self.reduce == "lifetime_sum":
            return _whole(math.fsum(numbers) + (0.0 if math.isnan(self.carried) else self.carried))
        if self.reduce == "ema":
            average = self.carried
            for number in numbers:
                average = number if math.isnan(average) else average + self.coefficient * (number - average)
            return average
        if self.reduce == "percentiles":
            return {level: float(np.percentile(numbers, level)) if numbers else None for level in self.percentiles}
        if not numbers:
            return math.nan
        if self.reduce == "min":
            return min(numbers)
        if self.reduce == "max":
            return max(numbers)
        if self.reduce == "sum":
            return _whole(sum(numbers))
        return sum(numbers) / len(numbers)

    def __float__(self) -> float:
        return float(self.peek())

    def __format__(self, spec: str) -> str:
        return format(self.peek(), spec)

    def settle(self) -> "Stat":
        """End the iteration, and return its values alone."""
        taken = replace(self, earlier=[], carried=math.nan)
        if self.reduce in ("ema", "lifetime_sum"):
            self.carried = self.peek()
        elif self.spans and self.window:
            self.earlier = (self.earlier + self.fresh)[-self.window :]
        self.fresh = []
        return taken


def _whole(total: float) -> float:
    return int(total) if float(total).is_integer() else total


def _path(key: Any) -> tuple[Any, ...]:
    if isinstance(key, tuple | list):
        return tuple(part for each in key for part in _path(each))
    return () if key is None else (key,)


def _leaves(tree: Mapping[Any, Any], path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, path + _path(key))
        else:
            yield path + _path(key), value


def _nested(flat: Mapping[tuple[Any, ...], Any]) -> dict[Any, Any]:
    tree: dict[Any, Any] = {}
    for path, value in flat.items():
        branch = tree
        for part in path[:-1]:
            branch = branch.setdefault(part, {})
        branch[path[-1]] = value
    return tree


def stats_in(tree: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return nested dicts with each `Stat` that `reduce` returned replaced by its value."""
    values = {}
    for key, item in tree.items():
        if isinstance(item, Stat):
            values[key] = item.peek()
        elif isinstance(item, dict):
            values[key] = stats_in(item)
        else:
            values[key] = item
    return values


def _new_stat(value: Any, reduce: Any, window: Any, ema_coeff: Any, percentiles: Any, clear: bool | None) -> Stat:
    window = None if window in (None, math.inf) else int(window)
    if reduce is _UNSET:
        is_media = getattr(value, "ndim", 0) >= 3
        reduce = None if is_media else "percentiles" if percentiles else "mean" if window else "ema"
    if reduce is None:
        reduce = "percentiles" if percentiles else "item_series"
    if reduce == "sum" and clear is False and not window:
        reduce = "lifetime_sum"
    if reduce not in _REDUCTIONS:
        raise ValueError(f"There is no reduce={reduce!r}. {suggest(reduce, _REDUCTIONS)}")
    if reduce == "ema" and window:
        raise ValueError("reduce='ema' takes no window. Use reduce='mean', or set ema_coeff.")
    if reduce != "ema" and ema_coeff is not None:
        raise ValueError(f"reduce={reduce!r} takes no ema_coeff. Use reduce='ema', or set a window.")
    chosen = tuple(percentiles) if isinstance(percentiles, Sequence) else _PERCENTILES
    return Stat(reduce, window, 0.01 if ema_coeff is None else ema_coeff, chosen, not clear and reduce not in _ITEMS)


class MetricStore:
    """What stands behind a `MetricsLogger`, for the runner or algorithm that owns it."""

    def __init__(self) -> None:
        self.stats: dict[tuple[Any, ...], Stat] = {}
        self.built_in: Mapping[Any, Any] = {}
        """Values that RLlib logs itself, which `peek` finds too."""
        # Inside `keeping`: the values that the latest `settle` took from each key.
        self._taken: dict[tuple[Any, ...], list[Any]] | None = None

    def below(self, path: tuple[Any, ...]) -> dict[tuple[Any, ...], Stat]:
        """Return the stats at and below a path, each by the rest of its own path."""
        return {own[len(path) :]: stat for own, stat in self.stats.items() if own[: len(path)] == path}

    def logged(self, key: Key | None, default: Any) -> Any:
        """Return a key's reduced value, or a dict of those below it. Built-in values do not count."""
        path = _path(key)
        if path in self.stats:
            return self.stats[path].peek()
        below = self.below(path)
        if path and not below:
            return default
        return _nested({rest: stat.peek() for rest, stat in below.items()})

    def settle(self, path: tuple[Any, ...]) -> dict[tuple[Any, ...], Stat]:
        """End the iteration for the stats at and below a path, and return that iteration's values."""
        taken = {rest: stat.settle() for rest, stat in self.below(path).items()}
        if self._taken is not None:
            self._taken |= {path + rest: list(stat.fresh) for rest, stat in taken.items()}
        return taken

    @contextlib.contextmanager
    def keeping(self, section: str) -> Iterator[None]:
        """After a `with` block, put back what its last `reduce` took from each key of a section."""
        taken: dict[tuple[Any, ...], list[Any]] = {}
        self._taken = taken
        try:
            yield
        finally:
            self._taken = None
        for path, values in taken.items():
            stat = self.stats.get(path)
            if path[0] == section and stat and not stat.fresh and stat.reduce not in ("ema", "lifetime_sum"):
                stat.fresh = values
                stat.earlier = []


class MetricsLogger(Partial):
    """Values by key, each reduced once an iteration. A tuple key nests, and a key's first call fixes its options."""

    def __init__(self, root: bool = False, *, store: MetricStore | None = None) -> None:
        self._store = store or MetricStore()
        self._stats = self._store.stats

    def log_value(
        self,
        key: Key,
        value: Any,
        *,
        reduce: str | None = _UNSET,
        window: float | None = None,
        ema_coeff: float | None = None,
        percentiles: Any = None,
        clear_on_reduce: bool | None = None,
        **throughput_options: Any,
    ) -> None:
        """Log a number; with `reduce` None, "item" or "item_series", anything. The default is a moving average."""
        path = (key,) if type(key) is str else _path(key)
        stat = self._stats.get(path)
        if stat is None:
            stat = self._add(path, _new_stat(value, reduce, window, ema_coeff, percentiles, clear_on_reduce))
        if stat.reduce in _ITEMS:
            stat.fresh.append(to_numpy(value).copy() if hasattr(value, "detach") else value)
        elif type(value) in SCALARS:
            stat.fresh.append(float(value))
        elif (array := to_numpy(value)).dtype.kind in "biuf":
            stat.fresh += array.astype(float).ravel().tolist()
        else:
            raise ValueError(f"The metric {key!r} is {brief(value)}, not a number. Log it with reduce='item'.")

    def _add(self, path: tuple[Any, ...], stat: Stat) -> Stat:
        for other in self._stats:
            if other[: len(path)] == path[: len(other)]:
                raise ValueError(f"The metrics {path!r} and {other!r} clash: a key cannot hold a value and other keys.")
        self._stats[path] = stat
        return stat

    def log_dict(self, value_dict: Mapping[Any, Any], *, key: Key | None = None, **options: Any) -> None:
        """Log every leaf of a nested dict. The default is the mean."""
        options.setdefault("reduce", "mean" if options.get("ema_coeff") is None else "ema")
        for path, value in _leaves(value_dict, _path(key)):
            if isinstance(value, Stat):
                stat = self._stats.get(path) or self._add(path, replace(value, fresh=[]))
                stat.fresh += value.fresh
            else:
                self.log_value(path, value, **options)

    @contextlib.contextmanager
    def log_time(self, key: Key, **options: Any) -> Iterator[None]:
        """Log the seconds that a block takes."""
        started = time.perf_counter()
        yield
        self.log_value(key, time.perf_counter() - started, **options)

    def set_value(self, key: Key, value: Any, **options: Any) -> None:
        """Replace whatever a key holds."""
        self.delete(key, key_error=False)
        self.log_value(key, value, reduce="item")

    def aggregate(self, stats_dicts: Sequence[Mapping[Any, Any]], *, key: Key | None = None, **options: Any) -> None:
        """Take in what other loggers' `reduce` returned."""
        for stats in stats_dicts:
            self.log_dict(stats, key=key, **options)

    merge_and_log_n_dicts = aggregate

    def __contains__(self, key: Key) -> bool:
        return self.peek(key, _ABSENT) is not _ABSENT

    def peek(self, key: Key | None = None, default: Any = _UNSET, **options: Any) -> Any:
        """Return a key's value, or a dict of those below it, and clear nothing."""
        found = self._store.logged(key, _ABSENT)
        if found is _ABSENT:
            found = self._store.built_in
            for part in _path(key):
                found = found.get(part, _ABSENT) if isinstance(found, Mapping) else _ABSENT
        if found is _ABSENT and default is _UNSET:
            raise KeyError(key)
        return default if found is _ABSENT else found

    def reduce(self, key: Key | None = None, *, return_stats_obj: bool = True, compile: bool = False) -> Any:
        """End the iteration for the keys below `key`. Returns what `aggregate` takes, or with `compile` the values."""
        values = self._store.logged(key, {}) if compile or not return_stats_obj else None
        taken = self._store.settle(_path(key))
        return values if values is not None else taken.get(()) or _nested(taken)

    def compile(self) -> dict[Any, Any]:
        """End the iteration, and return every value."""
        return self.reduce(compile=True)

    def delete(self, *key: Any, key_error: bool = True) -> None:
        """Forget a key and all below it."""
        path = _path(key)
        if key_error and not self._store.below(path):
            raise KeyError(path)
        for rest in self._store.below(path):
            del self._stats[path + rest]

    def reset(self) -> None:
        """Forget everything."""
        self._stats.clear()

    def get_state(self) -> list[Any]:
        """Return, as plain data, what outlasts an iteration."""
        kept = ((path, stat) for path, stat in self._stats.items() if stat.reduce not in _ITEMS)
        return [(path, vars(stat)) for path, stat in kept]

    def set_state(self, state: Sequence[Any]) -> None:
        """Replace everything with what `get_state` returned."""
        self._stats.clear()
        self._stats.update({tuple(path): Stat(**fields) for path, fields in state})

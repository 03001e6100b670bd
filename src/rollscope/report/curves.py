"""From a log of results to curves of bounded length."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from rollscope.config.direction import METRIC_STATS
from rollscope.report.limits import Limits, PageData, digits_for, only_numbers, rounded, shortened

MIN_POINTS = 12

# "spread" is a metric with its six stats, "value" a lone key, "counter" a running total, and "interval" a difference
# from a baseline or a match's score.
CurveKind = Literal["spread", "value", "counter", "interval"]

# The last parts of the keys that make up an interval: its centre, its bounds and its size.
_INTERVAL_STATS = (("diff", "ci_low", "ci_high", "count"), ("score", "ci_low", "ci_high", "games"))
_COUNTERS = {"iteration", "env_steps", "agent_steps", "episodes", "time/total_s", "eval_env_steps"}
# These get a curve, at full length, however many others there are. The page takes its time axis from the last.
_HEADLINES = {"train/return", "train/return/recent", "eval/return", "time/env_steps_per_s", "time/total_s"}
_STD_DIGITS = 5


class Point(NamedTuple):
    """The values of one or more results, placed at the last. `assets/data.js` knows the order of these fields."""

    env_steps: float
    iteration: float
    mean: float
    low: float
    """The lowest value, or an interval's lower bound."""
    high: float
    """The highest value, or an interval's upper bound."""
    size: float
    """The number of values."""
    std: float
    total: float
    """The sum of the values."""
    results: float
    """How many results it pools."""


_WIDTH = len(Point._fields)
# How many of a point's fields the page needs.
_FIELDS_FOR_PAGE: dict[CurveKind, int] = {"spread": _WIDTH, "interval": 6, "value": 6, "counter": 3}


def _pool(first: Point, last: Point) -> Point:
    """Return what one iteration would have reported had it held the values of both points."""
    size = first.size + last.size
    first_share = first.size / size
    last_share = last.size / size
    gap = last.mean - first.mean
    # The variance within each point, plus that between the points.
    variance = first_share * first.std**2 + last_share * last.std**2 + first_share * last_share * gap**2
    return last._replace(
        mean=first.mean + last_share * gap,
        low=min(first.low, last.low),
        high=max(first.high, last.high),
        size=size,
        std=math.sqrt(variance),
        total=first.total + last.total,
        results=first.results + last.results,
    )


class _Curve:
    """Takes points in order. Whenever it has too many, neighbours are pooled in pairs."""

    def __init__(self, key: str, kind: CurveKind, on_demand: bool) -> None:
        self._about = {"key": shortened(key), "kind": kind, "on_demand": on_demand}
        self._kind = kind
        self._results_per_point = 1
        self._open_point: Point | None = None
        # The fields of each full point, end to end. Thousands of curves fit in far less memory this way.
        self._full_points = array("d")
        self._lowest_mean = math.inf
        self._highest_mean = -math.inf
        # The full points as the page has them so far, and the digits that they were rounded to.
        self._rows: list[list[float]] = []
        self._digits = 0
        self._for_page: PageData | None = None

    def add(self, point: Point, max_points: int) -> None:
        """Add one result's point."""
        self._for_page = None
        self._lowest_mean = min(self._lowest_mean, point.mean)
        self._highest_mean = max(self._highest_mean, point.mean)
        if self._open_point is None:
            self.shrink_to(max_points - 1)
        self._extend_open_point(point)

    def _extend_open_point(self, point: Point) -> None:
        self._open_point = point if self._open_point is None else self._merge(self._open_point, point)
        if self._open_point.results >= self._results_per_point:
            self._full_points.extend(self._open_point)
            self._open_point = None

    def shrink_to(self, max_points: int) -> None:
        """Pool neighbours until at most this many points are full."""
        while len(self._full_points) > max_points * _WIDTH:
            points = [*self._points_from(0), *filter(None, [self._open_point])]
            self._results_per_point *= 2
            self._full_points = array("d")
            self._open_point = None
            self._rows = []
            self._for_page = None
            for point in points:
                self._extend_open_point(point)

    def _merge(self, first: Point, last: Point) -> Point:
        # Intervals from different weights cannot be pooled, so the latest stands for them all.
        if self._kind in ("interval", "counter"):
            return last._replace(results=first.results + last.results)
        return _pool(first, last)

    def _points_from(self, first: int) -> list[Point]:
        numbers = self._full_points
        return [Point(*numbers[start : start + _WIDTH]) for start in range(first * _WIDTH, len(numbers), _WIDTH)]

    def for_page(self) -> PageData:
        """Return the curve. Its points are rows, in `points` and then in `last`, which holds one that is not full."""
        if self._for_page is None:
            digits = digits_for([self._lowest_mean, self._highest_mean])
            if digits != self._digits:
                self._digits = digits
                self._rows = []
            if new_points := self._points_from(len(self._rows)):
                self._rows = self._rows + [self._row(point) for point in new_points]
            last = None if self._open_point is None else self._row(self._open_point)
            is_pooled = self._results_per_point > 1 and self._kind in ("spread", "value")
            self._for_page = {**self._about, "pooled": is_pooled, "points": self._rows, "last": last}
        return self._for_page

    def _row(self, point: Point) -> list[float]:
        if self._kind == "value" and point.results == 1:
            fields: Sequence[float] = point[:3]
        else:
            fields = point._replace(std=rounded(point.std, _STD_DIGITS))[: _FIELDS_FOR_PAGE[self._kind]]
        return [rounded(value, self._digits) for value in fields]


class _CurveId(NamedTuple):
    key: str
    kind: CurveKind
    on_demand: bool


class Curves:
    """Every curve of a run. Keys that first appear once it has `limits.curves` get none, unless they are headlines."""

    def __init__(self, limits: Limits) -> None:
        self.overflowed = False
        """Whether a key got no curve."""
        self._limits = limits
        self._curves: dict[_CurveId, _Curve] = {}
        # The lone keys that have ever differed from `<key>/mean`, as a metric that is reduced by its sum does.
        self._keys_unlike_their_mean: set[str] = set()

    def add(self, result: Mapping[str, Any], *, on_demand: bool = False) -> None:
        """Take one result. On-demand evaluations may have other settings, so they get curves of their own."""
        even_share = self._even_share()
        for key, kind, point in _points(result):
            if kind == "counter" and on_demand:
                continue
            if kind == "value" and point.mean != result.get(f"{key}/mean"):
                self._keys_unlike_their_mean.add(key)
            curve_id = _CurveId(key, kind, on_demand)
            curve = self._curves.get(curve_id)
            if curve is None:
                if len(self._curves) >= self._limits.curves and key not in _HEADLINES:
                    self.overflowed = True
                    continue
                curve = self._curves[curve_id] = _Curve(key, kind, on_demand)
            curve.add(point, self._limits.points_per_curve if key in _HEADLINES else even_share)

    def _even_share(self) -> int:
        share = self._limits.points // max(len(self._curves), 1)
        return min(max(share, MIN_POINTS), self._limits.points_per_curve)

    def result_keys(self) -> list[str]:
        """Return the key of every curve."""
        return [curve_id.key for curve_id in self._curves]

    def for_page(self) -> list[PageData]:
        """Return the curves."""
        even_share = self._even_share()
        curves = []
        for curve_id, curve in self._curves.items():
            if self._only_repeats_a_mean(curve_id):
                continue
            if curve_id.key not in _HEADLINES:
                # Its share may have shrunk since its last point.
                curve.shrink_to(even_share)
            curves.append(curve.for_page())
        return curves

    def _only_repeats_a_mean(self, curve_id: _CurveId) -> bool:
        """Say whether a curve is a lone key that always equalled the mean of a metric that is drawn anyway."""
        if curve_id.kind != "value" or curve_id.key in self._keys_unlike_their_mean:
            return False
        return _CurveId(curve_id.key, "spread", curve_id.on_demand) in self._curves


def _points(result: Mapping[str, Any]) -> Iterator[tuple[str, CurveKind, Point]]:
    """Yield the key, the kind and the next point of each curve that a result adds to. Each number is in one of them."""
    env_steps = result["env_steps"]
    iteration = result["iteration"]
    numbers = only_numbers(result)
    used_keys: set[str] = set()
    for metric in [key.removesuffix("/std") for key in numbers if key.endswith("/std")]:
        stat_keys = [f"{metric}/{stat}" for stat in METRIC_STATS]
        if all(key in numbers for key in stat_keys) and numbers[f"{metric}/count"] > 0:
            used_keys.update(stat_keys)
            mean, std, low, high, total, count = [numbers[key] for key in stat_keys]
            yield metric, "spread", Point(env_steps, iteration, mean, low, high, count, std, total, 1)
    for stats in _INTERVAL_STATS:
        for metric in _interval_names(numbers, stats):
            stat_keys = [f"{metric}/{stat}" for stat in stats]
            used_keys.update(stat_keys)
            # One episode gives no interval.
            centre, low, high, count = [numbers.get(key, numbers[stat_keys[0]]) for key in stat_keys]
            yield stat_keys[0], "interval", Point(env_steps, iteration, centre, low, high, count, 0.0, 0.0, 1)
    for key, value in numbers.items():
        if key not in used_keys:
            kind: CurveKind = "counter" if key in _COUNTERS else "value"
            yield key, kind, Point(env_steps, iteration, value, value, value, 1, 0.0, value, 1)


def _interval_names(numbers: Mapping[str, float], stats: Sequence[str]) -> list[str]:
    centre, _, _, size = stats
    names = [key.removesuffix(f"/{centre}") for key in numbers if key.endswith(f"/{centre}")]
    return [name for name in names if name.startswith("eval/") and f"{name}/{size}" in numbers]

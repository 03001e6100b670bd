"""From a log of results to curves of bounded length."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from rollscope.config.direction import METRIC_STATS
from rollscope.report.limits import PageData, digits_for, only_numbers, rounded, shortened

MAX_POINTS = 500
MIN_POINTS = 12

# "spread" is a metric with its six stats, "value" a lone key, and "interval" a difference from a baseline.
CurveKind = Literal["spread", "value", "interval"]

_MATCH_STATS = ("score", "ci_low", "ci_high", "games")
_BASELINE_PREFIX = "eval/vs/"
# Running totals, which would only draw a rising line.
_COUNTERS = {"iteration", "env_steps", "agent_steps", "episodes", "time/total_s"}
# These get a curve, at full length, however many others there are.
_HEADLINES = {"train/return", "train/return/recent", "eval/return", "time/env_steps_per_s"}
# A window's points are merged whenever there are more than this, so that memory stays flat.
_MAX_PENDING_POINTS = 32
_STD_DIGITS = 4


class Point(NamedTuple):
    """The values of one or more iterations, placed at the last. The page's scripts read these fields by name."""

    env_steps: float
    iteration: float
    mean: float
    std: float
    low: float
    """The lowest value, or an interval's lower bound."""
    high: float
    """The highest value, or an interval's upper bound."""
    size: float
    """The number of values."""


def _pool(points: Sequence[Point]) -> Point:
    """Return what one iteration would have reported had it held all these points' values."""
    size = sum(point.size for point in points)
    mean = math.fsum(point.mean * (point.size / size) for point in points)
    # The variance within each point, plus that between the points.
    variance = math.fsum((point.std**2 + (point.mean - mean) ** 2) * (point.size / size) for point in points)
    low = min(point.low for point in points)
    high = max(point.high for point in points)
    last = points[-1]
    return Point(last.env_steps, last.iteration, mean, math.sqrt(variance), low, high, size)


class _Curve:
    """Takes points in order, and keeps one for each window of iterations."""

    def __init__(self, kind: CurveKind) -> None:
        self._kind = kind
        self._window = 0
        self._pending_points: list[Point] = []
        # The fields of each closed window's point, end to end. Thousands of curves fit in far less memory this way.
        self._closed_points = array("d")
        self._has_pooled = False

    def add(self, window: int, point: Point) -> None:
        """Add one iteration's point. Successive points with the same `window` become one."""
        if window != self._window:
            self._close_window()
            self._window = window
        self._pending_points.append(point)
        if len(self._pending_points) > _MAX_PENDING_POINTS:
            self._pending_points = [self._merge(self._pending_points)]

    def for_page(self, max_points: int) -> PageData:
        """Return at most `max_points` points, as one list for each field of `Point` that the page uses."""
        points = self._merged_points(max_points)
        digits = digits_for([point.mean for point in points])
        data: PageData = {"kind": self._kind, "pooled": self._has_pooled}
        for field in self._fields_for_page():
            field_digits = _STD_DIGITS if field == "std" else digits
            data[field] = [rounded(getattr(point, field), field_digits) for point in points]
        return data

    def _fields_for_page(self) -> tuple[str, ...]:
        if self._kind == "spread":
            return Point._fields
        if self._kind == "interval":
            return ("env_steps", "iteration", "mean", "low", "high", "size")
        if self._has_pooled:
            return ("env_steps", "iteration", "mean", "low", "high")
        return ("env_steps", "iteration", "mean")

    def _merged_points(self, max_points: int) -> list[Point]:
        """Return the whole curve, with neighbours merged until it has at most `max_points`."""
        self._close_window()
        numbers = self._closed_points
        width = len(Point._fields)
        points = [Point(*numbers[start : start + width]) for start in range(0, len(numbers), width)]
        group_size = math.ceil(len(points) / max_points)
        return [self._merge(points[start : start + group_size]) for start in range(0, len(points), group_size)]

    def _close_window(self) -> None:
        if self._pending_points:
            self._closed_points.extend(self._merge(self._pending_points))
            self._pending_points = []

    def _merge(self, points: Sequence[Point]) -> Point:
        # Intervals from different weights cannot be pooled, so the latest stands for them all.
        if self._kind == "interval" or len(points) == 1:
            return points[-1]
        self._has_pooled = True
        return _pool(points)


class _CurveId(NamedTuple):
    key: str
    kind: CurveKind
    on_demand: bool


class Curves:
    """Every curve of a run."""

    def __init__(self, result_count: int, max_curves: int) -> None:
        """Prepare to read a run's results.

        Args:
            result_count: The length of the run's log, which sets how many iterations share a point.
            max_curves: Keys that first appear once there are this many curves get none, unless they are headlines.
        """
        self.overflowed = False
        """Whether a key got no curve."""
        self._iterations_per_point = max(math.ceil(result_count / MAX_POINTS), 1)
        self._max_curves = max_curves
        self._curves: dict[_CurveId, _Curve] = {}
        self._on_demand_count = 0
        # The lone keys that have ever differed from `<key>/mean`, as a metric that is reduced by its sum does.
        self._keys_unlike_their_mean: set[str] = set()

    def add(self, result: Mapping[str, Any], *, on_demand: bool = False) -> None:
        """Take one result. On-demand evaluations may have other settings, so they get curves of their own."""
        window = (result["iteration"] - 1) // self._iterations_per_point
        if on_demand and self._iterations_per_point == 1:
            # Two evaluations of one iteration stay two points.
            self._on_demand_count += 1
            window = self._on_demand_count
        for key, kind, point in _points(result):
            if kind == "value" and point.mean != result.get(f"{key}/mean"):
                self._keys_unlike_their_mean.add(key)
            curve_id = _CurveId(key, kind, on_demand)
            if curve_id not in self._curves:
                if len(self._curves) >= self._max_curves and key not in _HEADLINES:
                    self.overflowed = True
                    continue
                self._curves[curve_id] = _Curve(kind)
            self._curves[curve_id].add(window, point)

    def result_keys(self) -> list[str]:
        """Return the key of every curve."""
        return [curve_id.key for curve_id in self._curves]

    def for_page(self, total_points: int) -> list[PageData]:
        """Return the curves, with about `total_points` points among them."""
        even_share = total_points // max(len(self._curves), 1)
        points_per_curve = min(max(even_share, MIN_POINTS), MAX_POINTS)
        curves: list[PageData] = []
        for curve_id, curve in self._curves.items():
            if self._only_repeats_a_mean(curve_id):
                continue
            max_points = MAX_POINTS if curve_id.key in _HEADLINES else points_per_curve
            points = curve.for_page(max_points)
            curves.append({"key": shortened(curve_id.key), "on_demand": curve_id.on_demand, **points})
        return curves

    def _only_repeats_a_mean(self, curve_id: _CurveId) -> bool:
        """Say whether a curve is a lone key that always equalled the mean of a metric that is drawn anyway."""
        if curve_id.kind != "value" or curve_id.key in self._keys_unlike_their_mean:
            return False
        return _CurveId(curve_id.key, "spread", curve_id.on_demand) in self._curves


def _points(result: Mapping[str, Any]) -> Iterator[tuple[str, CurveKind, Point]]:
    """Yield the key, the kind and the next point of each curve that a result adds to."""
    env_steps = result["env_steps"]
    iteration = result["iteration"]
    numbers = only_numbers(result)
    metrics = [key.removesuffix("/count") for key in numbers if key.endswith("/count")]
    used_keys = set(_COUNTERS)
    for metric in metrics:
        if metric.startswith(_BASELINE_PREFIX) and f"{metric}/diff" in numbers:
            yield from _comparison_points(metric, numbers, env_steps, iteration)
            continue
        stat_keys = [f"{metric}/{stat}" for stat in METRIC_STATS]
        if not all(key in numbers for key in stat_keys):
            continue
        mean, std, low, high, _total, count = [numbers[key] for key in stat_keys]
        if count > 0:
            used_keys.update(stat_keys)
            yield metric, "spread", Point(env_steps, iteration, mean, std, low, high, count)
    for key in numbers:
        if key.endswith("/wins") and (point := _match_point(key.removesuffix("wins"), numbers, env_steps, iteration)):
            prefix = key.removesuffix("wins")
            used_keys.update(prefix + stat for stat in _MATCH_STATS)
            yield f"{prefix}score", "interval", point
    for key, value in numbers.items():
        if key not in used_keys and not key.startswith(_BASELINE_PREFIX):
            yield key, "value", _single_value_point(env_steps, iteration, value)


def _match_point(prefix: str, numbers: Mapping[str, float], env_steps: int, iteration: int) -> Point | None:
    """Return the score of a match with its interval, or None if the keys under `prefix` are not those of one."""
    if not all(prefix + stat in numbers for stat in _MATCH_STATS):
        return None
    score, low, high, games = [numbers[prefix + stat] for stat in _MATCH_STATS]
    return Point(env_steps, iteration, mean=score, std=0.0, low=low, high=high, size=games)


def _comparison_points(
    metric: str, numbers: Mapping[str, float], env_steps: int, iteration: int
) -> Iterator[tuple[str, CurveKind, Point]]:
    """Yield the difference from a baseline with its interval, and then the baseline's own mean."""
    difference = numbers[f"{metric}/diff"]
    low = numbers.get(f"{metric}/ci_low", difference)
    high = numbers.get(f"{metric}/ci_high", difference)
    count = numbers[f"{metric}/count"]
    yield metric, "interval", Point(env_steps, iteration, mean=difference, std=0.0, low=low, high=high, size=count)
    mean_key = f"{metric}/mean"
    if mean_key in numbers:
        yield mean_key, "value", _single_value_point(env_steps, iteration, numbers[mean_key])


def _single_value_point(env_steps: int, iteration: int, value: float) -> Point:
    return Point(env_steps, iteration, mean=value, std=0.0, low=value, high=value, size=1)

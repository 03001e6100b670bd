"""From a log of results to curves of bounded length."""

import itertools
import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from rollscope.report.limits import digits_for, is_number, rounded, shortened

MAX_POINTS, MIN_POINTS = 500, 12
# "spread" is a metric with its six keys, "value" a lone key, and "interval" a difference from a baseline.
Kind = Literal["spread", "value", "interval"]
_COUNTERS = {"iteration", "env_steps", "agent_steps", "episodes", "time/total_s"}
_STATISTICS = ("mean", "std", "min", "max", "sum", "count")
# These get a curve however many others there are.
_HEADLINES = {"train/return", "train/return/recent", "eval/return", "time/env_steps_per_s"}


class Point(NamedTuple):
    """The values of one or more iterations, placed at the last. An interval's bounds are in `low` and `high`."""

    env_steps: float
    iteration: float
    mean: float
    std: float
    low: float
    high: float
    size: float


def pool(points: Sequence[Point]) -> Point:
    """Return what one iteration would have reported had it held all these points' values."""
    if len(points) == 1:
        return points[0]
    size = sum(point.size for point in points)
    mean = math.fsum(point.mean * (point.size / size) for point in points)
    variance = math.fsum((point.std**2 + (point.mean - mean) ** 2) * (point.size / size) for point in points)
    low, high = min(point.low for point in points), max(point.high for point in points)
    return Point(points[-1].env_steps, points[-1].iteration, mean, math.sqrt(variance), low, high, size)


class Curve:
    """Takes points in order, and keeps one for each window of iterations."""

    def __init__(self, kind: Kind) -> None:
        self._kind, self._window = kind, 0
        self._pending: list[Point] = []
        self._closed = array("d")
        self._pooled = False

    def add(self, window: int, point: Point) -> None:
        """Add one iteration's point."""
        if window != self._window:
            self._close_window()
            self._window = window
        self._pending.append(point)
        if len(self._pending) > 32:
            self._pending = [self._merge(self._pending)]

    def _merge(self, points: Sequence[Point]) -> Point:
        # Intervals from different weights cannot be pooled, so the latest stands for its window.
        if self._kind == "interval":
            return points[-1]
        self._pooled |= len(points) > 1
        return pool(points)

    def _close_window(self) -> None:
        if self._pending:
            self._closed.extend(self._merge(self._pending))
            self._pending = []

    def columns(self, most: int) -> dict[str, Any]:
        """Return at most `most` points as the page takes them."""
        self._close_window()
        width = len(Point._fields)
        points = [Point(*self._closed[start : start + width]) for start in range(0, len(self._closed), width)]
        group = math.ceil(len(points) / most)
        points = [self._merge(points[start : start + group]) for start in range(0, len(points), group)]
        columns = dict(zip(Point._fields, zip(*points, strict=True), strict=True))
        unused = {"spread": (), "interval": ("std",), "value": ("std", "size") + ("low", "high") * (not self._pooled)}
        digits = digits_for(columns["mean"])
        kept = {name: values for name, values in columns.items() if name not in unused[self._kind]}
        short = {name: [rounded(value, 4 if name == "std" else digits) for value in kept[name]] for name in kept}
        return {"kind": self._kind, "pooled": self._pooled} | short


def _points(result: Mapping[str, Any]) -> Iterator[tuple[str, Kind, Point]]:
    numbers = {key: value for key, value in result.items() if is_number(value)}
    at, claimed = (result["env_steps"], result["iteration"]), set(_COUNTERS)
    for name in [key.removesuffix("/count") for key in numbers if key.endswith("/count")]:
        keys = [f"{name}/{each}" for each in _STATISTICS]
        mean, std, low, high, _, size = figures = [numbers.get(key) for key in keys]
        if name.startswith("eval/vs/") and f"{name}/diff" in numbers:
            yield from _compared(name, numbers, at)
        elif None not in figures and numbers[keys[-1]] > 0:
            claimed.update(keys)
            yield name, "spread", Point._make((*at, mean, std, low, high, size))
    for key, value in numbers.items():
        if key not in claimed and not key.startswith("eval/vs/"):
            yield key, "value", Point(*at, value, 0.0, value, value, 1)


def _compared(name: str, numbers: Mapping[str, float], at: tuple[int, int]) -> Iterator[tuple[str, Kind, Point]]:
    difference, size = numbers[f"{name}/diff"], numbers[f"{name}/count"]
    low, high = (numbers.get(f"{name}/{bound}", difference) for bound in ("ci_low", "ci_high"))
    yield name, "interval", Point(*at, difference, 0.0, low, high, size)
    if (mean := numbers.get(f"{name}/mean")) is not None:
        yield f"{name}/mean", "value", Point(*at, mean, 0.0, mean, mean, 1)


class Curves:
    """Every curve of a run. `lines`, the length of its log, sets how many iterations share a point."""

    def __init__(self, lines: int, most: int) -> None:
        self._stride, self._most = max(math.ceil(lines / MAX_POINTS), 1), most
        self._curves: dict[tuple[str, Kind, bool], Curve] = {}
        self._evaluations = itertools.count(1)
        # Lone keys that have not always been their metric's mean, as a sum is not.
        self._own_figures: set[str] = set()
        self.overflowed = False

    def add(self, result: Mapping[str, Any], *, on_demand: bool = False) -> None:
        """Take one result. On-demand evaluations may have other settings, so they get curves of their own."""
        window = (result["iteration"] - 1) // self._stride
        for name, kind, point in _points(result):
            if kind == "value" and point.mean != result.get(f"{name}/mean"):
                self._own_figures.add(name)
            curve = self._curves.get((name, kind, on_demand))
            if curve is None:
                if len(self._curves) >= self._most and name not in _HEADLINES:
                    self.overflowed = True
                    continue
                curve = self._curves[name, kind, on_demand] = Curve(kind)
            # Two evaluations of one iteration stay two points.
            curve.add(next(self._evaluations) if on_demand and self._stride == 1 else window, point)

    def names(self) -> list[str]:
        """Return the key of every curve."""
        return [name for name, _, _ in self._curves]

    def for_page(self, points: int) -> list[dict[str, Any]]:
        """Return the curves, with about `points` points among them."""
        each = min(max(points // max(len(self._curves), 1), MIN_POINTS), MAX_POINTS)
        return [
            {"key": shortened(name), "on_demand": on_demand} | curve.columns(MAX_POINTS if name in _HEADLINES else each)
            for (name, kind, on_demand), curve in self._curves.items()
            if kind != "value" or name in self._own_figures or (name, "spread", on_demand) not in self._curves
        ]

"""How much of a run the page holds, and the helpers that keep it within that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeGuard, TypeVar

T = TypeVar("T")

# A part of the JSON that the page's scripts read.
PageData = dict[str, object]

MAX_RUNS = 500

_DEFAULT_DIGITS = 6
_DIGITS_OF_A_CONSTANT = 7
# The most that a float holds.
_MAX_DIGITS = 15
_MAX_EXACT_INTEGER = 2**53
_MAX_TEXT_LENGTH = 300


@dataclass(frozen=True)
class Limits:
    """The most of each thing that one run puts on the page. The defaults come to about 10 MB of JSON."""

    curves: int = 4000
    points: int = 64_000
    """Over all curves."""
    points_per_curve: int = 500
    episodes: int = 5000
    histograms: int = 240
    histogram_columns: int = 4000
    """Over all histograms."""
    media: int = 2000
    settings: int = 2000

    def shared_by(self, run_count: int) -> "Limits":
        """Return one run's limits on a page that shows `run_count` runs."""
        # Rounded up to a power of four, since a live page reads its logs again whenever the limits change.
        shares = 4 ** math.ceil(math.log2(max(run_count, 1)) / 2)
        return Limits(
            curves=max(self.curves // shares, 120),
            points=self.points // shares,
            points_per_curve=min(max(self.points // shares // 2, 60), self.points_per_curve),
            episodes=max(self.episodes // shares, 30),
            histograms=max(self.histograms // shares, 1),
            histogram_columns=self.histogram_columns // shares,
            media=max(self.media // shares, 2),
            settings=self.settings,
        )


def is_number(value: object) -> TypeGuard[float]:
    """Say whether a logged value can be plotted, and squared without overflow."""
    return isinstance(value, int | float) and abs(value) < 1e150


def only_numbers(values: Mapping[str, object]) -> dict[str, float]:
    """Return the entries that can be plotted."""
    return {name: value for name, value in values.items() if is_number(value)}


def evenly_spaced(items: Sequence[T], max_items: int) -> list[T]:
    """Return at most `max_items` evenly spaced items: always the last, and the first if there is room."""
    if len(items) <= max_items:
        return list(items)
    last = len(items) - 1
    gap = last / max(max_items - 1, 1)
    return [items[last - round(gaps_from_end * gap)] for gaps_from_end in reversed(range(max_items))]


def digits_for(values: Sequence[float]) -> int:
    """Return the significant digits that keep a curve's shape, even if it moves little beside its size."""
    span = max(values) - min(values)
    if not span:
        return _DIGITS_OF_A_CONSTANT
    size = max(abs(value) for value in values)
    unchanging_digits = int(math.log10(max(size / span, 1)))
    return min(unchanging_digits + _DEFAULT_DIGITS, _MAX_DIGITS)


def rounded(value: float, digits: int = _DEFAULT_DIGITS) -> float:
    """Round to significant digits, so that the JSON is short. Whole numbers stay exact."""
    if value % 1 == 0 and abs(value) < _MAX_EXACT_INTEGER:
        return int(value)
    return float(f"{value:.{digits}g}")


def shortened(text: str) -> str:
    """Cut text that is too long to show."""
    if len(text) <= _MAX_TEXT_LENGTH:
        return text
    return text[: _MAX_TEXT_LENGTH - 1] + "…"

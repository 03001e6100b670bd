"""How much of a run the page holds, and the helpers that keep it within that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Allowance:
    """One run's share of the page. The defaults are the whole page's, and come to under 10 MB of JSON."""

    curves: int = 4000
    points: int = 64_000
    episodes: int = 5000
    histograms: int = 240
    histogram_columns: int = 8000
    media: int = 2000
    settings: int = 2000

    def shared_by(self, runs: int) -> "Allowance":
        """Return an even share."""
        return Allowance(**{name: max(total // runs, 1) for name, total in vars(self).items()})


def is_number(value: Any) -> bool:
    """Say whether a logged value can be plotted, and squared without overflow."""
    return isinstance(value, int | float) and abs(value) < 1e150


def count_lines(path: Path) -> int:
    """Return how many whole lines a log has now, without parsing any."""
    if not path.is_file():
        return 0
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(2**20), b""))


def spread(items: Sequence[T], most: int) -> list[T]:
    """Return at most `most` evenly spaced items: always the last, and the first if there is room."""
    if len(items) <= most:
        return list(items)
    gap = (len(items) - 1) / max(most - 1, 1)
    return [items[len(items) - 1 - round(place * gap)] for place in reversed(range(most))]


def digits_for(values: Sequence[float]) -> int:
    """Return the significant digits that keep a curve's shape, even if it moves little beside its size."""
    size, span = max(map(abs, values)), max(values) - min(values)
    return min(5 + int(math.log10(max(size / span, 1))), 15) if span else 6


def rounded(value: float, digits: int = 6) -> float:
    """Return a number whose JSON is short. Whole numbers stay exact."""
    if value % 1 == 0 and abs(value) < 2**53:
        return int(value)
    return float(f"{value:.{digits}g}")


def shortened(text: str, most: int = 300) -> str:
    """Cut text that is too long to show."""
    return text if len(text) <= most else text[: most - 1] + "…"

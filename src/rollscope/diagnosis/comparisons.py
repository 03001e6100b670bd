"""Comparing two ways to play on the same seeds, with no more episodes than the answer needs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rollscope.diagnosis.findings import number
from rollscope.evaluation import intervals

_MIN_PAIRS = 3
# The answer is looked at after this many pairs, and again each time that they have doubled.
_FIRST_LOOK = 8
MAX_PAIRS = 512
# Each look is another chance of a false alarm. So a verdict needs the 95% interval to hold at this many times its
# width, which over all the looks errs about once in a hundred.
_STRETCH = 1.5


@dataclass(frozen=True)
class Difference:
    """The mean scores of two ways to play, and the 95% interval of the first less the second."""

    first: float
    second: float
    low: float
    high: float
    pairs: int

    @classmethod
    def of(cls, pairs: Sequence[tuple[float, float]]) -> "Difference":
        """Compare the scores of two or more pairs of episodes."""
        first, second = zip(*pairs, strict=True)
        stats = intervals.paired(first, second, lower_is_better=False)
        return cls(stats["trained_mean"], stats["mean"], stats["ci_low"], stats["ci_high"], len(pairs))

    @property
    def mean(self) -> float:
        """The first's mean score less the second's."""
        return self.first - self.second

    @property
    def at_least(self) -> float:
        """What the true difference is surely above."""
        return self.mean - _STRETCH * (self.mean - self.low) - self._rounding

    @property
    def at_most(self) -> float:
        """What the true difference is surely below."""
        return self.mean + _STRETCH * (self.high - self.mean) + self._rounding

    @property
    def _rounding(self) -> float:
        return 1e-9 * max(abs(self.first), abs(self.second))

    @property
    def is_clear(self) -> bool:
        """Whether one of the two is surely the better."""
        return self.at_least > 0 or self.at_most < 0

    def describe(self, first_name: str, second_name: str) -> str:
        """Return a sentence with both scores and the interval."""
        return (
            f"Over {self.pairs} pairs of episodes, {first_name} scored {number(self.first)} and {second_name} "
            f"{number(self.second)}. The difference is {number(self.mean)} ({number(self.low)} to {number(self.high)})."
        )


def compare(pairs: Iterable[tuple[float, float]], is_settled: Callable[[Difference], bool]) -> Difference | None:
    """Take pairs of scores until their difference is settled, or they run out. None means that they were too few."""
    taken = []
    next_look = _FIRST_LOOK
    for pair in pairs:
        taken.append(pair)
        if len(taken) == next_look:
            next_look *= 2
            if len(taken) >= MAX_PAIRS or is_settled(Difference.of(taken)):
                break
    return Difference.of(taken) if len(taken) >= _MIN_PAIRS else None

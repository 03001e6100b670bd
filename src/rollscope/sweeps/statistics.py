"""Scores over seeds: their interquartile mean, and whether one setting's are higher than another's.

The interquartile mean drops the highest and lowest quarter, so that one lucky or broken seed does not decide (Agarwal
et al., 2021). Its intervals here are Student's. A bootstrap over a handful of seeds would be far too narrow.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rollscope.evaluation.intervals import t_critical

# With fewer, even the clearest order of the seeds arises too often by chance.
MIN_SEEDS = 3
MAX_ADVISED_SEEDS = 100
# With fewer, the middle half is two to five scores, which say too little of their spread. That of all is taken instead.
_SEEDS_FOR_WINSORIZING = 8
# For normal scores, the interquartile mean's variance is up to this many times the mean's.
_COST_OF_TRIMMING = 1.2
_Z_ONE_SIDED = NormalDist().inv_cdf(0.95)
# The advice on seeds aims at a verdict four times in five.
_Z_POWER = NormalDist().inv_cdf(0.8)


class Estimate(NamedTuple):
    """A number with its 95% interval, which is None if a side has only one seed."""

    value: float
    low: float | None
    high: float | None


class _Summary(NamedTuple):
    """What intervals need to know of one setting's scores."""

    seeds: int
    mean: float
    """The interquartile mean."""
    variance: float
    winsorized_variance: float
    """That of all the scores, after each that was dropped is replaced by the nearest that was kept."""

    @classmethod
    def of(cls, scores: Sequence[float]) -> "_Summary":
        ordered = np.sort(np.array(scores, float))
        kept = ordered[len(scores) // 4 : len(scores) - len(scores) // 4]
        if len(scores) < 2:
            return cls(len(scores), float(kept.mean()), math.nan, math.nan)
        winsorized = np.clip(ordered, kept[0], kept[-1])
        return cls(len(scores), float(kept.mean()), float(ordered.var(ddof=1)), float(winsorized.var(ddof=1)))

    @property
    def kept_count(self) -> int:
        return self.seeds - 2 * (self.seeds // 4)

    def uncertainty(self, more_seeds: int = 0) -> tuple[float, int]:
        """Return the variance of `mean` and its degrees of freedom, as they would be with some more seeds."""
        grown = self._replace(seeds=self.seeds + more_seeds)
        kept = grown.kept_count
        if self.seeds >= _SEEDS_FOR_WINSORIZING:
            return (grown.seeds - 1) * self.winsorized_variance / (kept * (kept - 1)), kept - 1
        cost_of_trimming = _COST_OF_TRIMMING if kept < grown.seeds else 1.0
        return cost_of_trimming * self.variance / grown.seeds, grown.seeds - 1


def interquartile_mean(scores: Sequence[float]) -> Estimate:
    """Return it with the interval of Tukey and McLaughlin (1963)."""
    summary = _Summary.of(scores)
    if summary.seeds < 2:
        return Estimate(summary.mean, None, None)
    margin = t_critical(summary.kept_count - 1) * math.sqrt(summary.winsorized_variance / summary.seeds) / 0.5
    return Estimate(summary.mean, summary.mean - margin, summary.mean + margin)


def difference(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """Return the first interquartile mean less the second. The interval is Yuen's (1974), or for few seeds Welch's."""
    one, other = _Summary.of(first), _Summary.of(second)
    gap = one.mean - other.mean
    if min(one.seeds, other.seeds) < 2:
        return Estimate(gap, None, None)
    error, critical = _error_and_critical_t(one, other)
    return Estimate(gap, gap - critical * error, gap + critical * error)


def _error_and_critical_t(one: _Summary, other: _Summary, more_seeds: int = 0) -> tuple[float, float]:
    sides = [side.uncertainty(more_seeds) for side in (one, other)]
    variance = sum(side_variance for side_variance, _ in sides)
    if not variance:
        return 0.0, t_critical(1)
    # The Welch-Satterthwaite equation, rounded down. The small term keeps a whole number from falling by one.
    shares = sum((side_variance / variance) ** 2 / degrees for side_variance, degrees in sides)
    return math.sqrt(variance), t_critical(max(int(1 / shares + 1e-9), 1))


def chance_of_beating(first: Sequence[float], second: Sequence[float]) -> float:
    """Return how often a seed of the first setting scores above a seed of the second. A tie counts half."""
    return float((np.sign(np.subtract.outer(first, second)).mean() + 1) / 2)


def beats(first: Sequence[float], second: Sequence[float]) -> bool:
    """Say whether the first setting's scores are higher than the second's beyond chance.

    It also holds its error rate for the best and the second best of many settings, since those two lie closer together
    than any two that were chosen in advance (Hung and Fithian, 2019).
    """
    if min(len(first), len(second)) < MIN_SEEDS:
        return False
    low = difference(first, second).low
    # Where a seed either solves the task or fails, all may agree by luck, and leave an interval of no width.
    return low is not None and low > 0 and _ranks_agree(chance_of_beating(first, second), len(first), len(second))


def _ranks_agree(chance: float, first_count: int, second_count: int) -> bool:
    """Do the one-sided test of Mann and Whitney at 5%, by its normal approximation."""
    pairs = first_count * second_count
    deviation = math.sqrt(pairs * (first_count + second_count + 1) / 12)
    return ((chance - 0.5) * pairs - 0.5) / deviation >= _Z_ONE_SIDED


def seeds_needed(first: Sequence[float], second: Sequence[float]) -> int | None:
    """Return about how many more seeds of each would give a verdict if the scores went on as so far.

    None means more than `MAX_ADVISED_SEEDS`, or that the first does not lead at all.
    """
    one, other = _Summary.of(first), _Summary.of(second)
    fewest = min(one.seeds, other.seeds)
    if fewest < 2:
        return MIN_SEEDS - fewest
    chance = chance_of_beating(first, second)
    for more in range(1, MAX_ADVISED_SEEDS + 1):
        error, critical = _error_and_critical_t(one, other, more)
        is_clear = one.mean - other.mean > (critical + _Z_POWER) * error
        if is_clear and _ranks_agree(chance, one.seeds + more, other.seeds + more):
            return more
    return None

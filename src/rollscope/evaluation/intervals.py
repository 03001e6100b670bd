"""The difference between the trained policies' scores and a baseline's, with its 95% confidence interval."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# 95% of the standard normal distribution lies within this distance of 0.
_Z_CRITICAL = statistics.NormalDist().inv_cdf(0.975)


class _Interval(NamedTuple):
    """Its fields are named as the result keys are."""

    ci_low: float
    ci_high: float


class _ScoreRange(NamedTuple):
    """The scores of a loss and of a win."""

    loss: float
    win: float

    @property
    def width(self) -> float:
        return self.win - self.loss


def paired(trained: Sequence[float], baseline: Sequence[float], lower_is_better: bool) -> dict[str, float]:
    """Compare scores from the same episodes.

    Returns:
        `mean` (the baseline's), `trained_mean`, `diff` (trained less baseline), `win_rate` and `count`. With more
        than one pair, also `ci_low` and `ci_high`, the interval of `diff`.
    """
    differences = [ours - theirs for ours, theirs in zip(trained, baseline, strict=True)]
    stats = {
        "mean": statistics.fmean(baseline),
        "trained_mean": statistics.fmean(trained),
        "diff": statistics.fmean(differences),
        "win_rate": statistics.fmean([_win(difference, lower_is_better) for difference in differences]),
        "count": len(differences),
    }
    if len(differences) > 1:
        score_range = _win_loss_range(trained, baseline)
        if score_range is None:
            interval = _paired_t_interval(differences)
        else:
            interval = _bonett_price_interval(differences, score_range)
        stats |= interval._asdict()
    return stats


def unpaired(trained: Sequence[float], baseline: Sequence[float]) -> dict[str, float]:
    """Compare scores from different episodes. The keys are those of `paired`, less `win_rate`."""
    trained_mean = statistics.fmean(trained)
    baseline_mean = statistics.fmean(baseline)
    difference = trained_mean - baseline_mean
    count = min(len(trained), len(baseline))
    stats = {"mean": baseline_mean, "trained_mean": trained_mean, "diff": difference, "count": count}
    if count > 1:
        score_range = _win_loss_range(trained, baseline)
        if score_range is None:
            interval = _welch_interval(trained, baseline, difference)
        else:
            interval = _agresti_caffo_interval(trained, baseline, difference, score_range)
        stats |= interval._asdict()
    return stats


def _win(difference: float, lower_is_better: bool) -> float:
    """Return 1 if the trained policies did better, 0 if they did worse, and a half for a tie."""
    if difference == 0:
        return 0.5
    is_lower = difference < 0
    return 1.0 if is_lower == lower_is_better else 0.0


# Scores of any size: Student's t.


def _paired_t_interval(differences: Sequence[float]) -> _Interval:
    count = len(differences)
    standard_error = statistics.stdev(differences) / math.sqrt(count)
    return _t_interval(statistics.fmean(differences), standard_error, degrees_of_freedom=count - 1)


def _welch_interval(trained: Sequence[float], baseline: Sequence[float], difference: float) -> _Interval:
    # The variances are those of the two means.
    trained_variance = statistics.variance(trained) / len(trained)
    baseline_variance = statistics.variance(baseline) / len(baseline)
    variance = trained_variance + baseline_variance
    degrees_of_freedom = 1
    if variance:
        # The Welch-Satterthwaite equation, rounded down. The small term keeps a whole number from falling by one.
        trained_term = (trained_variance / variance) ** 2 / (len(trained) - 1)
        baseline_term = (baseline_variance / variance) ** 2 / (len(baseline) - 1)
        degrees_of_freedom = max(int(1 / (trained_term + baseline_term) + 1e-9), 1)
    return _t_interval(difference, math.sqrt(variance), degrees_of_freedom)


def _t_interval(difference: float, standard_error: float, degrees_of_freedom: int) -> _Interval:
    margin = t_critical(degrees_of_freedom) * standard_error
    return _Interval(difference - margin, difference + margin)


@functools.cache
def t_critical(degrees_of_freedom: int) -> float:
    """Return the t within which 95% of Student's distribution lies."""
    # Bisection. The answer is 12.71 for one degree of freedom, and falls towards 1.96.
    low = 1.9
    high = 13.0
    for _ in range(48):
        middle = (low + high) / 2
        if _t_coverage(middle, degrees_of_freedom) < 0.95:
            low = middle
        else:
            high = middle
    return high


def _t_coverage(t: float, degrees_of_freedom: int) -> float:
    """Return P(|T| < t), by the finite series for whole degrees of freedom (Abramowitz and Stegun, 26.7.3-4)."""
    angle = math.atan(t / math.sqrt(degrees_of_freedom))
    is_odd = degrees_of_freedom % 2 == 1
    # The series has the odd powers of the cosine for odd degrees of freedom, and the even ones for even.
    first_power = 1 if is_odd else 0
    term = math.cos(angle) ** first_power
    series = 0.0
    for power in range(first_power, degrees_of_freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    if is_odd:
        return (angle + math.sin(angle) * series) * 2 / math.pi
    return math.sin(angle) * series


# Wins and losses. Ten successes in ten have no spread, and yet prove little, so made-up outcomes are added.


def _win_loss_range(trained: Sequence[float], baseline: Sequence[float]) -> _ScoreRange | None:
    """Return the lowest and highest score, if scores are wins and losses: 0 or c, or -c, 0 or c, for some c."""
    scores = {*trained, *baseline}
    if len(scores) == 1:
        # A score that never varies is taken for a win or a loss only if it is 1 or 0.
        return _ScoreRange(0.0, 1.0) if scores <= {0, 1} else None
    magnitudes = {abs(score) for score in scores if score != 0}
    if len(magnitudes) > 1:
        return None
    return _ScoreRange(min(scores), max(scores))


def _bonett_price_interval(differences: Sequence[float], score_range: _ScoreRange) -> _Interval:
    """Add one pair that is won and one that is lost (Bonett and Price, 2012)."""
    padded = [*differences, score_range.width, -score_range.width]
    variance = statistics.pvariance(padded) / len(padded)
    return _normal_interval(statistics.fmean(differences), statistics.fmean(padded), variance, score_range)


def _agresti_caffo_interval(
    trained: Sequence[float], baseline: Sequence[float], difference: float, score_range: _ScoreRange
) -> _Interval:
    """Add one win and one loss to each side (Agresti and Caffo, 2000)."""
    padded_trained = [*trained, score_range.loss, score_range.win]
    padded_baseline = [*baseline, score_range.loss, score_range.win]
    trained_variance = statistics.pvariance(padded_trained) / len(padded_trained)
    baseline_variance = statistics.pvariance(padded_baseline) / len(padded_baseline)
    centre = statistics.fmean(padded_trained) - statistics.fmean(padded_baseline)
    return _normal_interval(difference, centre, trained_variance + baseline_variance, score_range)


def _normal_interval(difference: float, centre: float, variance: float, score_range: _ScoreRange) -> _Interval:
    """Return the interval around `centre`, cut to the differences that are possible, and holding the observed one."""
    margin = _Z_CRITICAL * math.sqrt(variance)
    low = max(centre - margin, -score_range.width)
    high = min(centre + margin, score_range.width)
    return _Interval(min(low, difference), max(high, difference))

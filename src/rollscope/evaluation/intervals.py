"""The difference between two players' scores, with its 95% interval."""

import functools
import math
import statistics
from collections.abc import Sequence

_Z = statistics.NormalDist().inv_cdf(0.975)


def _t_coverage(t: float, freedom: int) -> float:
    """Return P(|T| < t), by the finite series for whole degrees of freedom (Abramowitz and Stegun, 26.7.3-4)."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total


@functools.cache
def t_critical(freedom: int) -> float:
    """Return the t within which 95% of Student's distribution lies."""
    low, high = 1.9, 13.0
    for _ in range(48):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_coverage(middle, freedom) < 0.95 else (low, middle)
    return high


def _interval(difference: float, error: float, freedom: int) -> dict[str, float]:
    reach = t_critical(freedom) * error
    return {"ci_low": difference - reach, "ci_high": difference + reach}


def _stake(trained: Sequence[float], baseline: Sequence[float]) -> tuple[float, float] | None:
    """Return the lowest and highest score, if scores are wins and losses: 0 or c, or -c, 0 or c, for some c."""
    values = {*trained, *baseline}
    sizes = {abs(value) for value in values} - {0}
    if len(sizes) > 1 or (len(values) == 1 and not values <= {0, 1}):
        return None
    return (0.0, 1.0) if len(values) == 1 else (min(values), max(values))


def _normal_interval(difference: float, centre: float, variance: float, span: float) -> dict[str, float]:
    reach = _Z * math.sqrt(variance)
    return {
        "ci_low": min(max(centre - reach, -span), difference),
        "ci_high": max(min(centre + reach, span), difference),
    }


def paired(trained: Sequence[float], baseline: Sequence[float], lower_is_better: bool) -> dict[str, float]:
    """Compare scores from the same episodes. One pair gives no interval."""
    differences = [ours - theirs for ours, theirs in zip(trained, baseline, strict=True)]
    wins = [0.5 if each == 0 else float((each < 0) == lower_is_better) for each in differences]
    figures = {"diff": statistics.fmean(differences), "win_rate": statistics.fmean(wins), "count": len(wins)}
    if len(wins) > 1 and (stake := _stake(trained, baseline)):
        # Ten successes in ten have no spread, and prove little. So one win and one loss are added
        # (Bonett and Price, 2012).
        span = stake[1] - stake[0]
        padded = [*differences, span, -span]
        variance = statistics.pvariance(padded) / len(padded)
        figures |= _normal_interval(figures["diff"], statistics.fmean(padded), variance, span)
    elif len(wins) > 1:
        figures |= _interval(figures["diff"], statistics.stdev(differences) / math.sqrt(len(wins)), len(wins) - 1)
    return {"mean": statistics.fmean(baseline), "trained_mean": statistics.fmean(trained)} | figures


def unpaired(trained: Sequence[float], baseline: Sequence[float]) -> dict[str, float]:
    """Compare scores from different episodes, with Welch's interval. There are no wins to count."""
    figures = {"mean": statistics.fmean(baseline), "trained_mean": statistics.fmean(trained)}
    figures |= {"diff": figures["trained_mean"] - figures["mean"], "count": min(len(trained), len(baseline))}
    if figures["count"] > 1 and (stake := _stake(trained, baseline)):
        # Each side gets one success and one failure more (Agresti and Caffo, 2000).
        ours, theirs = [*trained, *stake], [*baseline, *stake]
        variance = sum(statistics.pvariance(each) / len(each) for each in (ours, theirs))
        centre = statistics.fmean(ours) - statistics.fmean(theirs)
        figures |= _normal_interval(figures["diff"], centre, variance, stake[1] - stake[0])
    elif figures["count"] > 1:
        parts = [(statistics.variance(each) / len(each), len(each) - 1) for each in (trained, baseline)]
        variance = sum(part for part, _ in parts)
        freedom = 1 / sum((part / variance) ** 2 / each for part, each in parts) if variance else 1
        figures |= _interval(figures["diff"], math.sqrt(variance), max(int(freedom + 1e-9), 1))
    return figures

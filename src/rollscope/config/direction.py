"""Whether the highest or the lowest value of a metric is the best."""

from collections.abc import Collection, Iterable
from typing import Literal

# The last parts of the result keys that every metric gets. `metrics.collector.statistics` computes them.
METRIC_STATS = ("mean", "std", "min", "max", "sum", "count")
# The last parts of result keys that rise and fall with the metric before them. A `count`, for one, does not.
_RISING_STATS = {*METRIC_STATS, "recent", "diff", "trained_mean", "ci_low", "ci_high"} - {"count"}


def is_about(key: str, metric: str) -> bool:
    """Say whether a result key, such as `eval/vs/rule/crashes/diff`, grows with a metric, such as `crashes`."""
    if _ends_with_metric(key, metric):
        return True
    key_without_stat, _, stat = key.rpartition("/")
    return stat in _RISING_STATS and _ends_with_metric(key_without_stat, metric)


def _ends_with_metric(key: str, metric: str) -> bool:
    return key == metric or key.endswith(f"/{metric}")


def best_mode(key: str, mode: str | None, lower_is_better: Iterable[str]) -> Literal["max", "min"]:
    """Say whether the max or the min of a result key is best.

    Args:
        key: A result key, such as `eval/crashes/mean`.
        mode: `stop.mode` or `checkpoint.mode`. If it is set, it decides.
        lower_is_better: The metrics in `evaluation.lower_is_better`.
    """
    if mode is not None:
        return "min" if mode == "min" else "max"
    if any(is_about(key, metric) for metric in lower_is_better):
        return "min"
    return "max"


def better_sign(metric: str, lower: Collection[str], higher: Collection[str]) -> Literal[-1, 0, 1]:
    """Return 1 if more of a metric is better, -1 if less is, and 0 if that is not known.

    Args:
        metric: A metric's name, such as `crashes` or `agent/left/return`.
        lower: The metrics in `evaluation.lower_is_better`.
        higher: The metrics in `evaluation.higher_is_better`. Returns and success need not be listed.
    """
    if metric in lower:
        return -1
    if metric in higher or metric in ("success", "is_success") or _is_return(metric):
        return 1
    return 0


def _is_return(metric: str) -> bool:
    if metric == "return":
        return True
    return metric.startswith(("agent/", "policy/")) and metric.endswith("/return")

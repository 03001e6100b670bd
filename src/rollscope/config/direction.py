"""Whether the highest or the lowest value of a result key is the best."""

from collections.abc import Collection, Iterable
from typing import Literal

_FIGURES = ("mean", "min", "max", "std", "sum", "recent", "diff", "trained_mean", "ci_low", "ci_high")


def is_about(key: str, metric: str) -> bool:
    """Say whether a result key, such as `eval/vs/rule/crashes/diff`, grows with a metric, such as `crashes`."""
    name, _, figure = key.rpartition("/")
    names = [key, name] if figure in _FIGURES else [key]
    return any(each == metric or each.endswith(f"/{metric}") for each in names)


def direction(key: str, mode: str | None, lower_is_better: Iterable[str]) -> Literal["max", "min"]:
    """Return the `mode` that was asked for, or else the one that the key's metric was declared with."""
    if mode is not None:
        return "min" if mode == "min" else "max"
    return "min" if any(is_about(key, metric) for metric in lower_is_better) else "max"


def direction_of(metric: str, lower: Collection[str], higher: Collection[str]) -> Literal[-1, 0, 1]:
    """Return 1 if more of a metric is better, -1 if less is, and 0 if nobody has said."""
    if metric in lower:
        return -1
    is_return = metric == "return" or (metric.startswith(("agent/", "policy/")) and metric.endswith("/return"))
    return 1 if is_return or metric in ("success", "is_success") or metric in higher else 0

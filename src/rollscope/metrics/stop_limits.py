"""Whether a result has reached one of the limits in the `stop` settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from rollscope.config import StopConfig
from rollscope.config.direction import best_mode
from rollscope.metrics.results import is_unbiased

# The result key that counts the values of `stop.metric` since its best.
SINCE_BEST = "stop/since_best"
# The result key that each plain limit is held against.
_KEY_BY_LIMIT = {"env_steps": "env_steps", "iterations": "iteration", "seconds": "time/total_s"}


def share_done(stop: StopConfig, result: Mapping[str, Any]) -> float:
    """Return how far a run has come towards the nearest of its limits on steps, iterations and time."""
    shares = [result.get(key, 0) / limit for name, key in _KEY_BY_LIMIT.items() if (limit := getattr(stop, name))]
    return min(max(shares, default=0.0), 1.0)


def reached(stop: StopConfig, result: Mapping[str, Any], lower_is_better: Iterable[str]) -> str | None:
    """Return words for the limit that a result has reached, or None if it has reached none."""
    for name, key in _KEY_BY_LIMIT.items():
        limit = getattr(stop, name)
        if limit is not None and result.get(key, 0) >= limit:
            return f"stop.{name} = {limit:,}"
    if stop.patience is not None and result.get(SINCE_BEST, 0) >= stop.patience:
        return f"stop.patience = {stop.patience:,} with no better {stop.metric}"

    if stop.metric is None or stop.at is None:
        return None
    value = result.get(stop.metric)
    if not isinstance(value, int | float) or not is_unbiased(result, stop.metric):
        return None
    wants_low = best_mode(stop.metric, stop.mode, lower_is_better) == "min"
    is_reached = value <= stop.at if wants_low else value >= stop.at
    return f"{stop.metric} = {value:g}" if is_reached else None

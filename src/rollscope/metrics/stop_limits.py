"""Whether a result has reached one of the limits in the `stop` settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from rollscope.config import StopConfig
from rollscope.config.direction import direction
from rollscope.metrics.results import is_whole

SINCE_BEST = "stop/since_best"


def reached(stop: StopConfig, result: Mapping[str, Any], lower_is_better: Iterable[str]) -> str | None:
    """Return the limit that a result has reached, if any. An iteration without the watched metric reaches nothing."""
    for name, key in (("env_steps", "env_steps"), ("iterations", "iteration"), ("seconds", "time/total_s")):
        if (limit := getattr(stop, name)) is not None and result.get(key, 0) >= limit:
            return f"stop.{name} = {limit:,}"
    if stop.patience is not None and result.get(SINCE_BEST, 0) >= stop.patience:
        return f"stop.patience = {stop.patience:,} with no better {stop.metric}"
    value = result.get(stop.metric or "")
    if (
        stop.metric is None
        or stop.at is None
        or not isinstance(value, int | float)
        or not is_whole(result, stop.metric)
    ):
        return None
    is_reached = value <= stop.at if direction(stop.metric, stop.mode, lower_is_better) == "min" else value >= stop.at
    return f"{stop.metric} = {value:g}" if is_reached else None

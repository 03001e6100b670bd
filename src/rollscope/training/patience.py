"""The count behind `stop.patience`."""

import math
from collections.abc import Mapping
from typing import Any

from rollscope.config import Config
from rollscope.config.direction import best_mode
from rollscope.metrics.results import is_unbiased
from rollscope.metrics.stop_limits import SINCE_BEST


class Patience:
    """Counts the values of `stop.metric` that have come since its best."""

    def __init__(self, config: Config) -> None:
        self._is_on = config.stop.patience is not None
        self._key = config.stop.metric or ""
        self._mode = best_mode(self._key, config.stop.mode, config.evaluation.lower_is_better)
        self._best: float | None = None
        self._since_best = 0

    def count(self, result: Mapping[str, Any]) -> None:
        """Count a result's value of the metric, if it has one that can be trusted."""
        value = result.get(self._key)
        if not (isinstance(value, int | float) and math.isfinite(value) and is_unbiased(result, self._key)):
            return
        if self._is_new_best(value):
            self._best = value
            self._since_best = 0
        else:
            self._since_best += 1

    def _is_new_best(self, value: float) -> bool:
        if self._best is None:
            return True
        return value < self._best if self._mode == "min" else value > self._best

    def result_keys(self) -> dict[str, int]:
        """Return the count as a result shows it. A run without `stop.patience` shows none."""
        return {SINCE_BEST: self._since_best} if self._is_on else {}

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        return {"key": self._key, "mode": self._mode, "best": self._best, "since_best": self._since_best}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Go on with a saved count. One of another metric, or an empty state, starts the count afresh."""
        if state.get("key") == self._key and state.get("mode") == self._mode:
            self._best = state["best"]
            self._since_best = state["since_best"]
        else:
            self._best = None
            self._since_best = 0

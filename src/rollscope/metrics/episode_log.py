"""The values that hooks log for one episode, which become one number each when it ends."""

import math
from dataclasses import dataclass, field
from typing import Any

from rollscope.metrics.collector import REDUCERS, MetricCollector, check_log, named_values

# A metric with more values than this is folded at the end of a batch.
_MAX_VALUES = 2000


@dataclass(slots=True)
class EpisodeMetric:
    """One metric of one episode."""

    reduce: str
    values: list[float] = field(default_factory=list)
    folded: int = 0
    """For a mean: how many more values were logged than `values` holds, since some were replaced by their sum."""


class EpisodeLog:
    """Every metric of one episode."""

    def __init__(self) -> None:
        self.metrics: dict[str, EpisodeMetric] = {}

    def add(self, name: str, value: Any, reduce: str) -> None:
        """Check and add what `Episode.log` was given."""
        for leaf, numbers in named_values(name, value):
            earlier = self.metrics.get(leaf)
            check_log(leaf, str(reduce), str(reduce) if earlier is None else earlier.reduce)
            self.metrics.setdefault(leaf, EpisodeMetric(reduce)).values.extend(numbers)

    def shorten(self, collector: MetricCollector) -> None:
        """Fold each long list into one value, so that an episode that never ends does not grow."""
        for name, metric in self.metrics.items():
            if len(metric.values) <= _MAX_VALUES:
                continue
            values = collector.drop_non_finite(name, metric.values)
            if not values:
                continue
            if metric.reduce == "mean":
                metric.folded += len(values) - 1
                metric.values = [math.fsum(values)]
            else:
                metric.values = [REDUCERS[metric.reduce](values)]

    def finish(self, collector: MetricCollector) -> dict[str, float]:
        """Return one number for each metric that has values, and add those numbers to the iteration's metrics."""
        numbers = {}
        for name, metric in self.metrics.items():
            values = collector.drop_non_finite(name, metric.values)
            if not values:
                continue
            if metric.reduce == "mean":
                numbers[name] = math.fsum(values) / (len(values) + metric.folded)
            else:
                numbers[name] = REDUCERS[metric.reduce](values)
            collector.add(name, [numbers[name]])
            if metric.reduce == "sum":
                collector.summed.add(name)
        return numbers

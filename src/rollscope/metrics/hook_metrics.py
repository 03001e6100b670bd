"""The part of the hooks' `metrics` object that takes numbers. `video/hook_metrics.py` adds images and videos."""

from typing import Any

from rollscope.metrics.collector import MetricCollector, check_log, named_values
from rollscope.utils.copying import SCALARS


class HookMetrics:
    """Takes values that belong to an iteration, and not to one episode."""

    def __init__(self) -> None:
        self.collector = MetricCollector()

    def log(self, name: str, value: Any, reduce: str | None = None) -> None:
        """Add a value to this iteration's metric, for `train/<name>/mean` and the other statistics.

        Args:
            name: The metric's name.
            value: A number, an array of numbers, or a dict of these, whose keys extend the name.
            reduce: One of mean, sum, min, max and last. That statistic is then also the result key `train/<name>`.
        """
        collector = self.collector
        # Hooks log at every step, so a number for a known metric skips the checks.
        if type(value) in SCALARS and collector.reductions.get(name, "") == reduce:
            collector.values[name].append(float(value))
            return
        for leaf, numbers in named_values(name, value):
            check_log(leaf, reduce, collector.reductions.get(leaf, reduce))
            collector.reductions[leaf] = reduce
            collector.add(leaf, numbers)

    def histogram(self, name: str, values: Any) -> None:
        """Add values to this iteration's histogram `train/<name>`.

        Args:
            name: The histogram's name.
            values: A number, an array of numbers, or a dict of these, whose keys extend the name.
        """
        for leaf, numbers in named_values(name, values):
            self.collector.histograms.setdefault(leaf, []).extend(numbers)

    def attach(self, name: str, value: Any) -> None:
        """Send a value to the trainer.

        Args:
            name: Where it is listed in `result.attachments`.
            value: Anything that can be pickled.
        """
        self.collector.attachments.setdefault(name, []).append(value)

    def warn(self, message: str, once_as: str | None = None) -> None:
        """Have the trainer show a warning, once in the run.

        Args:
            message: What to say.
            once_as: Messages that share this key count as one.
        """
        self.collector.warn(message, once_as)

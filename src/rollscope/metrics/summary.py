"""From episode records and pooled values to result keys."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rollscope.metrics.collector import MAX_DEPTH, SUCCESS, MetricCollector, statistics
from rollscope.metrics.results import EpisodeRecord, Result

OTHER_AGENTS = "(others)"


class AgentNames:
    """The first agents of a run get keys of their own and the rest share one, so keys stay few if ids never repeat."""

    def __init__(self, limit: int, known: Iterable[str] = ()) -> None:
        self._limit, self.known = limit, dict.fromkeys(known)

    def __call__(self, agent: object) -> str:
        name = str(agent)
        if len(self.known) < self._limit:
            self.known[name] = None
        return name if name in self.known else OTHER_AGENTS


def summarize(
    section: str, records: Sequence[EpisodeRecord], metrics: MetricCollector, agent_names: AgentNames
) -> Result:
    """Return the `train/` or `eval/` keys of some episodes and of what was logged beside them."""
    series: dict[str, list[float]] = {
        "return": [record.total_reward for record in records],
        "length": [record.length for record in records],
    }
    for record in records:
        for policy, value in record.lives:
            series.setdefault(f"policy/{policy}/return", []).append(value)
        for agent, value in record.named_returns().items():
            series.setdefault(f"agent/{agent_names(agent)}/return", []).append(value)
    if any(record.success_from_info for record in records):
        # Many envs speak of success only when it happens.
        series[SUCCESS] = [record.metrics.get(SUCCESS, 0.0) for record in records]
    result = Result()
    for name, values in series.items():
        result.update(statistics(f"{section}/{name}", values))
    result.update(metrics.result_keys(section))
    result.episodes, result.histograms = list(records), metrics.binned_histograms(section)
    result.attachments = metrics.attachments
    return result


def flatten(result: dict[str, Any]) -> None:
    """Turn the nested dicts that hooks wrote into `a/b` keys, and NumPy and torch numbers into Python's."""
    for _ in range(MAX_DEPTH):
        nested = [key for key, value in result.items() if type(value) is not float and isinstance(value, Mapping)]
        for key in nested:
            result.update({f"{key}/{inner}": value for inner, value in result.pop(key).items()})
        if not nested:
            break
    result.update({key: value.item() for key, value in result.items() if getattr(value, "shape", None) == ()})

"""From episode records and logged values to the `train/` and `eval/` keys of a result."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rollscope.metrics.collector import MAX_DEPTH, SUCCESS, MetricCollector, statistics
from rollscope.metrics.results import EpisodeRecord, Result
from rollscope.utils.copy_names import pool_of

OTHER_AGENTS = "(others)"


class AgentNames:
    """Names agents in result keys, so that keys stay few even if ids never repeat.

    The first `limit` agents of a run get names of their own, and the rest share one.
    """

    def __init__(self, limit: int, known: Iterable[str] = ()) -> None:
        self._limit = limit
        self.known = dict.fromkeys(known)
        """The agents that have their own names, in order of arrival."""

    def __call__(self, agent: object) -> str:
        name = str(agent)
        if len(self.known) < self._limit:
            self.known[name] = None
        return name if name in self.known else OTHER_AGENTS


def summarize(
    section: str, records: Sequence[EpisodeRecord], metrics: MetricCollector, agent_names: AgentNames
) -> Result:
    """Return the keys of some episodes, and of what was logged beside them.

    Args:
        section: "train" or "eval", with which every key starts.
        records: The episodes that finished.
        metrics: What hooks logged. The episodes' own metrics are among it.
        agent_names: Says which agents get keys of their own.
    """
    result = Result()
    for name, values in _episode_series(records, agent_names).items():
        if name in metrics.values and name != SUCCESS:
            metrics.rename(name, f"logged/{name}")
            metrics.warn(f"rollscope logs {name!r} itself, so the metric of that name is shown as 'logged/{name}'.")
        result.update(statistics(f"{section}/{name}", values))
    result.update(metrics.result_keys(section))
    result.episodes = list(records)
    result.histograms = metrics.binned_histograms(section)
    result.attachments = metrics.attachments
    return result


def _episode_series(records: Sequence[EpisodeRecord], agent_names: AgentNames) -> dict[str, list[float]]:
    """Return the values that rollscope itself takes from finished episodes. Each series gives six result keys."""
    series: dict[str, list[float]] = defaultdict(list)
    series["return"] = [record.total_reward for record in records]
    series["length"] = [record.length for record in records]
    for record in records:
        for policy, life_return in record.lives:
            series[f"policy/{pool_of(policy)}/return"].append(life_return)
        for agent, agent_return in record.named_returns().items():
            series[f"agent/{agent_names(agent)}/return"].append(agent_return)
    if any(record.success_from_info for record in records):
        # Many envs speak of success only when it happens.
        series[SUCCESS] = [record.metrics.get(SUCCESS, 0.0) for record in records]
    return series


def flatten(result: dict[str, Any]) -> None:
    """In place, turn the nested dicts that hooks wrote into `a/b` keys, and NumPy and torch numbers into Python's."""
    for _ in range(MAX_DEPTH):
        # Nearly every value is a float, and the check for a Mapping is slow.
        nested_keys = [key for key, value in result.items() if type(value) is not float and isinstance(value, Mapping)]
        if not nested_keys:
            break
        for key in nested_keys:
            for inner_key, value in result.pop(key).items():
                result[f"{key}/{inner_key}"] = value
    for key, value in result.items():
        if getattr(value, "shape", None) == ():
            result[key] = value.item()

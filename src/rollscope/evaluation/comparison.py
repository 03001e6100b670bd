"""The result keys that compare the trained policies with one baseline."""

from collections.abc import Sequence

from rollscope.config import EvaluationConfig
from rollscope.config.direction import better_sign
from rollscope.episode import BASELINE_PREFIX
from rollscope.evaluation import intervals
from rollscope.metrics.collector import REDUCERS, SUCCESS
from rollscope.metrics.summary import OTHER_AGENTS, AgentNames
from rollscope.rollout.single_episode import EpisodeResult

# The value of each metric in one episode.
Scores = dict[str, float]


def compare(
    trained: Sequence[EpisodeResult],
    baseline: Sequence[EpisodeResult],
    settings: EvaluationConfig,
    agent_names: AgentNames,
    *,
    is_paired: bool,
) -> dict[str, float]:
    """Return the key `paired`, and `<metric>/<stat>` for each metric that both sides have.

    Args:
        trained: The trained policies' result on each seed.
        baseline: The baseline's result on the same seeds.
        settings: Say in which direction each metric is better.
        agent_names: Gives agents their names in result keys.
        is_paired: Whether both sides got the same episode from each seed.
    """
    if are_one_episode(trained) and _all_same(baseline):
        trained = trained[:1]
        baseline = baseline[:1]

    zero_if_absent = sorted({name for result in (*trained, *baseline) for name in _zero_if_absent(result)})
    trained_scores = []
    baseline_scores = []
    for trained_result, baseline_result in zip(trained, baseline, strict=True):
        trained_scores.append(_with_zeros(scores_of(trained_result, agent_names), zero_if_absent))
        baseline_scores.append(_with_zeros(scores_of(baseline_result, agent_names), zero_if_absent))

    keys: dict[str, float] = {"paired": int(is_paired)}
    metrics = dict.fromkeys(metric for scores in trained_scores for metric in scores)
    for metric in metrics:
        stats = _compare_metric(metric, trained_scores, baseline_scores, settings, is_paired=is_paired)
        keys |= {f"{metric}/{stat}": value for stat, value in stats.items()}
    return keys


def _compare_metric(
    metric: str, trained: Sequence[Scores], baseline: Sequence[Scores], settings: EvaluationConfig, *, is_paired: bool
) -> dict[str, float]:
    """Return the stats of one metric, or none if one side has no value for it."""
    trained_values = []
    baseline_values = []
    for ours, theirs in zip(trained, baseline, strict=True):
        if is_paired and not (metric in ours and metric in theirs):
            continue
        if metric in ours:
            trained_values.append(ours[metric])
        if metric in theirs:
            baseline_values.append(theirs[metric])
    if not trained_values or not baseline_values:
        return {}

    direction = better_sign(metric, settings.lower_is_better, settings.higher_is_better)
    if is_paired:
        stats = intervals.paired(trained_values, baseline_values, lower_is_better=direction < 0)
    else:
        stats = intervals.unpaired(trained_values, baseline_values)
    return stats | {"direction": direction}


def scores_of(result: EpisodeResult, agent_names: AgentNames) -> Scores:
    """Return the value of every metric in one episode."""
    record = result.record
    collector = result.metrics
    scores = {"return": record.total_reward, "length": float(record.length)}

    for name, logged in collector.values.items():
        values = collector.drop_non_finite(name, logged)
        if values:
            reduction = collector.reductions.get(name) or "mean"
            scores[name] = REDUCERS[reduction](values)
    scores |= record.metrics

    returns_by_policy: dict[str, list[float]] = {}
    for policy, life_return in record.lives:
        returns_by_policy.setdefault(policy.removeprefix(BASELINE_PREFIX), []).append(life_return)
    for policy, returns in returns_by_policy.items():
        scores[f"policy/{policy}/return"] = REDUCERS["mean"](returns)

    for agent, agent_return in record.named_returns().items():
        name = agent_names(agent)
        if name != OTHER_AGENTS:
            scores[f"agent/{name}/return"] = agent_return
    return scores


def are_one_episode(results: Sequence[EpisodeResult]) -> bool:
    """Say whether there are several results, and all are of the very same episode, so that they count as one."""
    if len(results) < 2:
        return False
    first = results[0]
    if first.record.total_reward in (0, 1):
        # Draws of success or failure may all agree by chance, and their interval allows for that.
        return False
    return are_identical(results) and all(result.record.metrics == first.record.metrics for result in results)


def are_identical(results: Sequence[EpisodeResult]) -> bool:
    """Say whether all of some episodes had the same observations, actions and return."""
    return _all_same(results) and all(_action_bytes(result) == _action_bytes(results[0]) for result in results)


def _all_same(results: Sequence[EpisodeResult]) -> bool:
    return all(result.same_as(results[0]) for result in results)


def _action_bytes(result: EpisodeResult) -> list[bytes]:
    if result.action_log is None:
        return []
    return [life_actions.tobytes() for life_actions in result.action_log.actions]


def _zero_if_absent(result: EpisodeResult) -> set[str]:
    """Return the metrics of a result that count as 0 in an episode that lacks them.

    A policy that never crashes logs no crash, and has a sum of 0.
    """
    names = set(result.metrics.summed)
    names.update(name for name, reduction in result.metrics.reductions.items() if reduction == "sum")
    if result.record.success_from_info:
        names.add(SUCCESS)
    return names


def _with_zeros(scores: Scores, names: Sequence[str]) -> Scores:
    return scores | {name: 0.0 for name in names if name not in scores}

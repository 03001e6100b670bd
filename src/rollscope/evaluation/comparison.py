"""The result keys that compare the trained policies with one baseline."""

import difflib
import re
from collections.abc import Collection, Sequence

from rollscope.config import EvaluationConfig
from rollscope.config.direction import direction_of
from rollscope.episode import BASELINE_PREFIX
from rollscope.errors import ConfigError
from rollscope.evaluation import intervals
from rollscope.metrics.collector import REDUCERS, SUCCESS, MetricCollector
from rollscope.metrics.summary import OTHER_AGENTS, AgentNames
from rollscope.rollout.single_episode import EpisodeResult


def scores_of(outcome: EpisodeResult, agent_names: AgentNames) -> dict[str, float]:
    """Return every figure of one episode, by metric."""
    record, metrics = outcome.record, outcome.metrics
    scores = {"return": record.total_reward, "length": float(record.length)}
    for name, logged in metrics.values.items():
        if values := metrics.drop_non_finite(name, logged):
            scores[name] = REDUCERS[metrics.reductions.get(name) or "mean"](values)
    scores |= record.metrics
    by_policy: dict[str, list[float]] = {}
    for policy, value in record.lives:
        by_policy.setdefault(f"policy/{policy.removeprefix(BASELINE_PREFIX)}/return", []).append(value)
    scores |= {name: REDUCERS["mean"](values) for name, values in by_policy.items()}
    named = {agent_names(agent): value for agent, value in record.named_returns().items()}
    return scores | {f"agent/{name}/return": value for name, value in named.items() if name != OTHER_AGENTS}


def are_one_episode(outcomes: Sequence[EpisodeResult]) -> bool:
    """Say whether several plays were all the same episode, and so count as one."""
    first = outcomes[0]
    # Draws of success or failure may all agree by chance, and their interval allows for that.
    is_success_or_failure = first.record.total_reward in (0, 1)
    return (
        len(outcomes) > 1
        and not is_success_or_failure
        and all(each.same_as(first) and each.record.metrics == first.record.metrics for each in outcomes)
        and all(_actions(each) == _actions(first) for each in outcomes)
    )


def _actions(outcome: EpisodeResult) -> list[bytes]:
    return [life.tobytes() for life in outcome.recording.actions] if outcome.recording else []


def compare(
    pairs: Sequence[tuple[EpisodeResult, EpisodeResult]],
    is_paired: bool,
    settings: EvaluationConfig,
    agent_names: AgentNames,
) -> dict[str, float]:
    """Return `<metric>/<figure>` for each metric, from the trained and the baseline's outcome on each seed."""
    trained, baseline = zip(*pairs, strict=True)
    if are_one_episode(trained) and (are_one_episode(baseline) or _all_same(baseline)):
        pairs = pairs[:1]
    # A player that never crashes logs no crash, and has a sum of 0.
    zeros = dict.fromkeys(sorted({name for pair in pairs for each in pair for name in _counted(each)}), 0.0)
    scored = [[_or(scores_of(each, agent_names), zeros) for each in pair] for pair in pairs]
    keys: dict[str, float] = {"paired": int(is_paired)}
    for metric in dict.fromkeys(metric for ours, _ in scored for metric in ours):
        usable = [(ours, theirs) for ours, theirs in scored if not is_paired or (metric in ours and metric in theirs)]
        our_values = [ours[metric] for ours, _ in usable if metric in ours]
        their_values = [theirs[metric] for _, theirs in usable if metric in theirs]
        if not (our_values and their_values):
            continue
        direction = direction_of(metric, settings.lower_is_better, settings.higher_is_better)
        if is_paired:
            figures = intervals.paired(our_values, their_values, lower_is_better=direction < 0)
        else:
            figures = intervals.unpaired(our_values, their_values)
        keys |= {f"{metric}/{figure}": value for figure, value in (figures | {"direction": direction}).items()}
    return keys


def _all_same(outcomes: Sequence[EpisodeResult]) -> bool:
    return all(each.same_as(outcomes[0]) for each in outcomes)


def _counted(outcome: EpisodeResult) -> set[str]:
    """Return the metrics of an outcome that count as 0 in an episode that lacks them."""
    metrics = outcome.metrics
    sums = metrics.summed | {name for name, reduce in metrics.reductions.items() if reduce == "sum"}
    return sums | ({SUCCESS} if outcome.record.success_from_info else set())


def _or(scores: dict[str, float], defaults: dict[str, float]) -> dict[str, float]:
    return scores | {name: value for name, value in defaults.items() if name not in scores}


def check_directions(settings: EvaluationConfig, logged: Collection[str], notes: MetricCollector | None) -> None:
    """Refuse a misspelt metric in `lower_is_better` or `higher_is_better`. With `notes`, warn of an absent one."""
    declared = {"lower_is_better": settings.lower_is_better, "higher_is_better": settings.higher_is_better}
    undeclared = [name for name in logged if not any(name in names for names in declared.values())]
    for setting, names in declared.items():
        for name in (name for name in names if name not in logged):
            if meant := next(filter(lambda each: _is_misspelling(name, each), undeclared), None):
                raise ConfigError(
                    f"evaluation.{setting} has {name!r}, which no episode logged. Did you mean {meant!r}?"
                )
            if notes is not None:
                notes.warn(f"evaluation.{setting} has {name!r}, which no evaluation episode has logged so far.")


def _is_misspelling(name: str, logged: str) -> bool:
    # goal_1 and goal_2 are two metrics, and so are speed_x and speed_y.
    are_siblings = re.sub(r"\d+", "", name) == re.sub(r"\d+", "", logged) or (
        name[:-1] == logged[:-1] and name[-2:-1] in "_/-"
    )
    name, logged = name.lower().removeprefix("eval/").removesuffix("/mean"), logged.lower()
    return not are_siblings and difflib.SequenceMatcher(None, name, logged).ratio() >= 0.82

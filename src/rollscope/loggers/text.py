"""Results as lines and tables of plain text."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from rollscope.config.imitation import SOURCE
from rollscope.errors import printable
from rollscope.loggers import game_text
from rollscope.loggers.layout import aligned_table

_MAX_TRAINING_METRICS_IN_LINE = 8
_MAX_AGENT_ROWS = 4
# Each comparison with a baseline has exactly one such key.
_PAIRED_KEY = re.compile(r"eval/(?:(?P<suite>[^/]+)/)?vs/(?P<baseline>[^/]+)/paired")


def format_number(value: float) -> str:
    """Return a number with about four significant digits."""
    size = abs(value)
    if not math.isfinite(value) or 0 < size < 1e-3 or size >= 1e9:
        return f"{value:.3g}"
    if size >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def format_duration(seconds: float) -> str:
    """Return a time as h:mm:ss."""
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{whole_seconds:02d}"


def encodable(message: str, stream: TextIO) -> str:
    """Return `message` with backslash escapes in place of the characters that `stream` cannot encode."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return message.encode(encoding, "backslashreplace").decode(encoding)


def metric_names(result: Mapping[str, Any], section: str) -> list[str]:
    """Return the metrics of `section`, "train" or "eval", that people want to see: return, length and their own.

    Each agent's return is left out, and so is a policy's return where there is only one policy.
    """
    # A metric has a mean, a deviation and so on. Lone values, which have no `/std`, are not listed.
    names = _names_between(result, f"{section}/", "/std")
    hidden_prefixes = ("agent/",) if _count_under("policy/", names) >= 2 else ("agent/", "policy/")
    return [name for name in names if not (name.startswith(hidden_prefixes) and name.endswith("/return"))]


def iteration_line(result: Mapping[str, Any]) -> str:
    """Return one iteration on one line: its counts, its first training metrics and its evaluation's return."""
    parts = [
        f"iteration {result['iteration']}",
        f"steps {result['env_steps']:,}",
        f"{format_number(result['time/env_steps_per_s'])}/s",
    ]
    if "self_play/rating" in result:
        parts.append(f"rating {result['self_play/rating']:.0f}")
    for name in metric_names(result, "train")[:_MAX_TRAINING_METRICS_IN_LINE]:
        parts.append(_name_and_value(result, "train", name))
    for name in metric_names(result, "eval")[:1]:
        parts.append(f"eval {_name_and_value(result, 'eval', name)}")
    return " | ".join(parts)


def _name_and_value(result: Mapping[str, Any], section: str, name: str) -> str:
    # A metric with a reduction of its own, such as a sum, has that value under its bare name.
    value = result.get(f"{section}/{name}", result[f"{section}/{name}/mean"])
    return f"{printable(name)} {format_number(value)}"


def scores_table(result: Mapping[str, Any]) -> str:
    """Return an evaluation's metrics as a table."""
    stat_names = ("mean", "std", "min", "max", "count")
    rows = [["metric", *stat_names]]
    for name in metric_names(result, "eval"):
        stats = [format_number(result[f"eval/{name}/{stat}"]) for stat in stat_names]
        rows.append([printable(name), *stats])
    lines = [aligned_table(rows)]
    episodes_played = len(getattr(result, "episodes", ()))
    if episodes_played > 1 and result["eval/return/count"] == 1:
        lines.append(f"All {episodes_played} episodes were the same, so they count as one.")
    return "\n".join(lines)


def comparison_tables(result: Mapping[str, Any]) -> str:
    """Return a table for each baseline, in each suite, and one of the matches. With none of these, return ""."""
    tables = []
    for key in result:
        match = _PAIRED_KEY.fullmatch(str(key))
        if match:
            tables.append(_comparison(result, match["suite"], match["baseline"]))
    return "\n\n".join(filter(None, [*tables, game_text.match_table(result)]))


def source_verdict(result: Mapping[str, Any]) -> str:
    """Return one line that says whether an evaluation's return beats that of `imitate.source`."""
    if f"eval/match/{SOURCE}/score" in result:
        return _match_verdict(result, f"eval/match/{SOURCE}/")
    prefix = f"eval/vs/{SOURCE}/return/"
    if f"{prefix}diff" not in result:
        return (
            "The policy cannot be compared with the source. That takes whole recorded episodes of the task that is "
            "scored, and returns that do not sum to zero."
        )
    scores = f"{format_number(result[f'{prefix}trained_mean'])} against {format_number(result[f'{prefix}mean'])}"
    if f"{prefix}ci_low" not in result:
        return f"The policy scores {scores} for the source, in one episode, which cannot tell whether it was beaten."

    low = result[f"{prefix}ci_low"]
    high = result[f"{prefix}ci_high"]
    evidence = (
        f"{scores}, a difference of {_format_difference(result[f'{prefix}diff'])} "
        f"(95% interval {format_number(low)} to {format_number(high)}, n = {result[f'{prefix}count']})"
    )
    if low <= 0 <= high:
        return f"The source was not clearly beaten: {evidence}. More evaluation.episodes would narrow that."
    is_better = (low > 0) == (result[f"{prefix}direction"] > 0)
    return f"The source was beaten: {evidence}." if is_better else f"The source was not beaten: {evidence}."


def _match_verdict(result: Mapping[str, Any], prefix: str) -> str:
    evidence = (
        f"the policy scores {result[f'{prefix}score']:.2f} against it "
        f"(95% interval {game_text.score_interval(result, prefix)}, n = {result[f'{prefix}games']})"
    )
    if result[f"{prefix}ci_low"] > 0.5:
        return f"The source was beaten: {evidence}."
    if result[f"{prefix}ci_high"] < 0.5:
        return f"The source was not beaten: {evidence}."
    return f"The source was not clearly beaten: {evidence}."


def _comparison(result: Mapping[str, Any], suite: str | None, baseline: str) -> str:
    prefix = f"eval/{suite}/vs/{baseline}/" if suite else f"eval/vs/{baseline}/"
    baseline_name = printable(baseline)
    in_suite = f" in {suite}" if suite else ""
    episodes = "the same episodes" if result[f"{prefix}paired"] else "different episodes (unpaired)"
    count = result.get(f"{prefix}return/count")
    title = f"Trained against {baseline_name}{in_suite}, on {episodes} (n = {count})"

    metrics = _compared_metrics(result, prefix)
    if f"{prefix.replace('/vs/', '/match/', 1)}score" in result and not result.get(f"{prefix}return/diff"):
        # The returns sum to zero, and the policy's own is in the rows of its agents.
        metrics = [metric for metric in metrics if metric != "return"]
    rows = [["metric", "trained", baseline_name, "difference", "95% interval", "wins"]]
    for metric in metrics:
        rows.append([printable(metric), *_comparison_cells(result, prefix + metric)])
    lines = [title, aligned_table(rows)]

    # Nobody expects a winner in an episode's length or in how often an action is taken.
    judged_metrics = [metric for metric in metrics if metric != "length" and not metric.startswith("actions/")]
    if any(not result[f"{prefix}{metric}/direction"] for metric in judged_metrics):
        lines.append("For a metric's wins, list it in evaluation.lower_is_better or evaluation.higher_is_better.")
    return "\n".join(lines)


def _compared_metrics(result: Mapping[str, Any], prefix: str) -> list[str]:
    """Return the metrics that get a row. Agents get rows only if they are few, and policies if there are several."""
    metrics = _names_between(result, prefix, "/diff")
    if _count_under("agent/", metrics) > _MAX_AGENT_ROWS:
        metrics = [metric for metric in metrics if not metric.startswith("agent/")]
    if _count_under("policy/", metrics) < 2:
        metrics = [metric for metric in metrics if not metric.startswith("policy/")]
    return metrics


def _comparison_cells(result: Mapping[str, Any], key: str) -> list[str]:
    """Return the trained mean, the baseline's mean, the difference, its interval and the win rate under `key`."""
    interval = "-"
    low = result.get(f"{key}/ci_low")
    high = result.get(f"{key}/ci_high")
    if low is not None and high is not None:
        interval = f"{format_number(low)} to {format_number(high)}"

    wins = "-"
    win_rate = result.get(f"{key}/win_rate")
    if win_rate is not None and result[f"{key}/direction"]:
        wins = f"{win_rate:.0%}"

    return [
        format_number(result[f"{key}/trained_mean"]),
        format_number(result[f"{key}/mean"]),
        _format_difference(result.get(f"{key}/diff")),
        interval,
        wins,
    ]


def _format_difference(difference: float | None) -> str:
    if not difference:
        return "0"
    sign = "+" if difference > 0 else ""
    return sign + format_number(difference)


def _names_between(result: Mapping[str, Any], prefix: str, suffix: str) -> list[str]:
    """Return `name` for each key of the form `<prefix><name><suffix>`."""
    # A hook may have written keys that are not strings.
    keys = [key for key in map(str, result) if key.startswith(prefix) and key.endswith(suffix)]
    return [key[len(prefix) : -len(suffix)] for key in keys]


def _count_under(prefix: str, names: Sequence[str]) -> int:
    return sum(name.startswith(prefix) for name in names)

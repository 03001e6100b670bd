"""Results as lines and tables of plain text."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.errors import printable

_MAX_AGENT_ROWS = 4


def number(value: float) -> str:
    """Return a figure with about four significant digits."""
    if not math.isfinite(value) or (value and not 1e-3 <= abs(value) < 1e9):
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def duration(seconds: float) -> str:
    """Return a time as h:mm:ss."""
    minutes, whole = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{whole:02d}"


def metric_names(result: Mapping[str, Any], section: str) -> list[str]:
    """Return the metrics of `train` or `eval` that people want to see first: return, length and their own."""
    prefix = f"{section}/"
    names = [str(key)[len(prefix) : -4] for key in result if str(key).startswith(prefix) and str(key).endswith("/std")]
    policies = [name for name in names if name.startswith("policy/")]
    hidden = ("agent/", "policy/") if len(policies) < 2 else ("agent/",)
    return [name for name in names if not (name.startswith(hidden) and name.endswith("/return"))]


def line(result: Mapping[str, Any], *, limit: int = 8) -> str:
    """Return one iteration on one line."""
    parts = [f"iteration {result['iteration']}", f"steps {result['env_steps']:,}"]
    parts.append(f"{number(result['time/env_steps_per_s'])}/s")
    for section, label in (("train", ""), ("eval", "eval ")):
        for name in metric_names(result, section)[: limit if section == "train" else 1]:
            value = result.get(f"{section}/{name}", result[f"{section}/{name}/mean"])
            parts.append(f"{label}{printable(name)} {number(value)}")
    return " | ".join(parts)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Align rows under their header: the first column to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[row[0].ljust(widths[0]), *(c.rjust(w) for c, w in zip(row[1:], widths[1:], strict=True))] for row in rows]
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def scores(result: Mapping[str, Any]) -> str:
    """Return an evaluation's metrics as a table."""
    columns = ("mean", "std", "min", "max", "count")
    rows = [[printable(n), *(number(result[f"eval/{n}/{c}"]) for c in columns)] for n in metric_names(result, "eval")]
    lines = [table([["metric", *columns], *rows])]
    played = len(getattr(result, "episodes", ()))
    if played > 1 and result["eval/return/count"] == 1:
        lines.append(f"All {played} episodes were the same, so they count as one.")
    return "\n".join(lines)


def comparisons(result: Mapping[str, Any]) -> str:
    """Return a table for each baseline in a result, and in each of its suites, or nothing."""
    found = (re.fullmatch(r"eval/(?:([^/]+)/)?vs/([^/]+)/paired", str(key)) for key in result)
    return "\n\n".join(_comparison(result, match[1], match[2]) for match in found if match)


def _comparison(result: Mapping[str, Any], suite: str | None, baseline: str) -> str:
    prefix = f"eval/{suite}/vs/{baseline}/" if suite else f"eval/vs/{baseline}/"
    keys = [key for key in map(str, result) if key.startswith(prefix) and key.endswith("/diff")]
    metrics = [key.removeprefix(prefix).removesuffix("/diff") for key in keys]
    if sum(metric.startswith("agent/") for metric in metrics) > _MAX_AGENT_ROWS:
        metrics = [metric for metric in metrics if not metric.startswith("agent/")]
    if sum(metric.startswith("policy/") for metric in metrics) < 2:
        metrics = [metric for metric in metrics if not metric.startswith("policy/")]
    name, count = printable(baseline), result.get(f"{prefix}return/count")
    how = "the same episodes" if result[f"{prefix}paired"] else "different episodes (unpaired)"
    lines = [f"Trained against {name}{f' in {suite}' if suite else ''}, on {how} (n = {count})"]
    rows = [[printable(metric), *_compared(result, prefix + metric)] for metric in metrics]
    lines.append(table([["metric", "trained", name, "difference", "95% interval", "wins"], *rows]))
    own = [metric for metric in metrics if metric != "length" and not metric.startswith("actions/")]
    if any(not result[f"{prefix}{metric}/direction"] for metric in own):
        lines.append("For a metric's wins, list it in evaluation.lower_is_better or evaluation.higher_is_better.")
    return "\n".join(lines)


def _compared(result: Mapping[str, Any], key: str) -> list[str]:
    low, high, wins, difference = (result.get(f"{key}/{each}") for each in ("ci_low", "ci_high", "win_rate", "diff"))
    return [
        number(result[f"{key}/trained_mean"]),
        number(result[f"{key}/mean"]),
        "0" if not difference else f"{'+' * (difference > 0)}{number(difference)}",
        "-" if low is None or high is None else f"{number(low)} to {number(high)}",
        "-" if wins is None or not result[f"{key}/direction"] else f"{wins:.0%}",
    ]

"""A result as tables, which is how a notebook shows it."""

from collections.abc import Mapping
from typing import Any

from rollscope.utils import notebook_html
from rollscope.utils.readable_json import to_readable

_MAX_ROWS = 50
_METRIC_STATS = ("mean", "std", "min", "max", "count")
_COMPARISON_STATS = {
    "trained": "trained_mean",
    "baseline": "mean",
    "difference": "diff",
    "95% from": "ci_low",
    "to": "ci_high",
    "episodes": "count",
}
_MATCH_STATS = {
    "wins": "wins",
    "draws": "draws",
    "losses": "losses",
    "score": "score",
    "95% from": "ci_low",
    "to": "ci_high",
}


def result_tables(result: Mapping[str, Any]) -> str:
    """Return a table each of the metrics, the comparisons and the matches, and a folded one of all keys."""
    keys = to_readable(result)
    parts = []
    if "iteration" in keys and "env_steps" in keys:
        parts.append(notebook_html.paragraph(f"Iteration {keys['iteration']}, after {keys['env_steps']:,} env steps"))
    parts.append(_table_of(keys, "/std", "metric", {stat: stat for stat in _METRIC_STATS}, ""))
    parts.append(_table_of(keys, "/diff", "comparison", _COMPARISON_STATS, "Against baselines"))
    parts.append(_table_of(keys, "/losses", "match", _MATCH_STATS, "Matches"))
    parts.append(notebook_html.folded(f"All {len(keys)} keys", notebook_html.table(["key", "value"], [*keys.items()])))
    return "".join(parts)


def _table_of(keys: Mapping[str, Any], marker: str, title: str, columns: Mapping[str, str], caption: str) -> str:
    """Return a table with a row for each key that ends in `marker`. `columns` gives the last part of each one's key."""
    names = [key.removesuffix(marker) for key in keys if key.endswith(marker)]
    # An env may have any number of agents, whose returns must not push out the rest.
    names.sort(key=lambda name: "/agent/" in name)
    rows = [[name, *(keys.get(f"{name}/{stat}", "") for stat in columns.values())] for name in names[:_MAX_ROWS]]
    return notebook_html.table([title, *columns], rows, caption) if rows else ""

"""Matches and cross tables as plain text."""

import re
from collections.abc import Mapping
from typing import Any

from rollscope.errors import printable
from rollscope.loggers.layout import aligned_table
from rollscope.metrics.ratings import CrossTable

_WINS_KEY = re.compile(r"eval/(?:(?P<suite>[^/]+)/)?match/(?P<opponent>[^/]+)/wins")
_MAX_SEAT_COLUMNS = 4
# A larger table shows an even spread of its players, so that it fits a terminal.
_MAX_PLAYERS = 12


def match_scores(result: Mapping[str, Any]) -> dict[str, str]:
    """Return how the keys of each match in a result begin, by what people call that match."""
    prefixes = {}
    for key in result:
        if found := _WINS_KEY.fullmatch(str(key)):
            in_suite = f" in {found['suite']}" if found["suite"] else ""
            prefixes[printable(found["opponent"]) + in_suite] = key.removesuffix("wins")
    return prefixes


def match_table(result: Mapping[str, Any]) -> str:
    """Return a row for each opponent, or "" if there was no match."""
    prefixes = match_scores(result)
    if not prefixes:
        return ""
    seats = [
        seat
        for seat in range(1, _MAX_SEAT_COLUMNS + 1)
        if any(f"{prefix}seat/{seat}/score" in result for prefix in prefixes.values())
    ]
    rows = [["against", "wins", "draws", "losses", "score", "95% interval", *(f"seat {seat}" for seat in seats)]]
    for opponent, prefix in prefixes.items():
        counts = [f"{result[prefix + outcome]:,}" for outcome in ("wins", "draws", "losses")]
        by_seat = [_score(result.get(f"{prefix}seat/{seat}/score")) for seat in seats]
        rows.append([opponent, *counts, _score(result[f"{prefix}score"]), score_interval(result, prefix), *by_seat])

    lines = [aligned_table(rows)]
    repeated = [opponent for opponent, prefix in prefixes.items() if result[f"{prefix}repeated"]]
    if repeated:
        lines.append(
            f"Every seed gave the same games against {', '.join(repeated)}, so they count once. "
            "For more games, set evaluation.opening_moves or evaluation.sample."
        )
    return "\n".join(lines)


def score_interval(result: Mapping[str, Any], prefix: str) -> str:
    """Return the interval of the match whose keys begin with `prefix`."""
    return f"{_score(result[f'{prefix}ci_low'])} to {_score(result[f'{prefix}ci_high'])}"


def cross_table(table: CrossTable) -> str:
    """Return each player's rating, and its score against each other one."""
    count = len(table.players)
    shown = min(count, _MAX_PLAYERS)
    places = [round(step * (count - 1) / max(shown - 1, 1)) for step in range(shown)]
    rows = [["player", "rating", *(str(place + 1) for place in places)]]
    for row in places:
        scores = [_score(table.scores[row][column]) for column in places]
        rows.append([f"{row + 1} {printable(table.players[row])}", f"{table.ratings[row]:.0f}", *scores])
    title = "The pool of self-play" if table.kind == "self_play" else "Cross table"
    return f"{title}: each row's score against each column\n{aligned_table(rows)}"


def _score(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"

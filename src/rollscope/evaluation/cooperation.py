"""Telling an env in which all sides share one reward, so that nobody wins it."""

from collections.abc import Sequence

from rollscope.metrics.results import Side

COOPERATIVE = (
    "In most episodes every side got the same return, as in a task that the agents solve together, and so nobody won. "
    "If it is one, {cure}."
)

# True draws tend to have one return, or a few. A shared reward differs from episode to episode.
_DIFFERENT_RETURNS = 3


def looks_cooperative(games: Sequence[Sequence[Side]]) -> bool:
    """Say whether most of these episodes were draws, at several different returns."""
    draws = [sides for sides in games if len(sides) > 1 and all(set(side.points) == {0.5} for side in sides)]
    return len(draws) > len(games) / 2 and len({sides[0].mean_return for sides in draws}) >= _DIFFERENT_RETURNS

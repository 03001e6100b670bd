"""Ratings on the Elo scale, and the interval of a match's score.

A player who is rated 400 above another is expected to take 10 points of 11 from it. A win is a point, and a draw half.
Ratings are fitted to all games at once (Bradley and Terry, 1952), so the order of the games does not matter.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

BASE_RATING = 1000.0

_POINTS_PER_LOGIT = 400 / math.log(10)
_Z_CRITICAL = statistics.NormalDist().inv_cdf(0.975)
_MAX_NEWTON_STEPS = 200


class Tally(NamedTuple):
    """What one player has taken from another. Neither number need be whole, since old games may count for less."""

    points: float = 0.0
    games: float = 0.0

    def plus(self, other: "Tally") -> "Tally":
        """Return both tallies as one."""
        return Tally(self.points + other.points, self.games + other.games)


# One made-up draw. It keeps the rating of a player who has won every game finite.
DRAW = Tally(0.5, 1.0)


def expected_score(rating: float, opponent_rating: float) -> float:
    """Return the share of points that a player is expected to take."""
    return 0.5 + 0.5 * math.tanh((rating - opponent_rating) / (2 * _POINTS_PER_LOGIT))


def fit_ratings(players: Sequence[str], tallies: Mapping[tuple[str, str], Tally]) -> dict[str, float]:
    """Return the likeliest ratings, with a mean of `BASE_RATING`. Each pair that has played gets a `DRAW` more.

    Args:
        players: Their names.
        tallies: What the first of a pair has taken from the second. Each pair is listed once.
    """
    place = {player: index for index, player in enumerate(players)}
    points = np.zeros((len(players), len(players)))
    for (first, second), played in tallies.items():
        tally = played.plus(DRAW)
        points[place[first], place[second]] += tally.points
        points[place[second], place[first]] += tally.games - tally.points
    games = points + points.T

    logits = np.zeros(len(players))
    for _ in range(_MAX_NEWTON_STEPS):
        expected = 0.5 + 0.5 * np.tanh((logits[:, None] - logits) / 2)
        gradient = (points - games * expected).sum(axis=1)
        weights = games * expected * expected.T
        # Adding a constant to all ratings changes nothing, and least squares picks the step whose mean is 0.
        step = np.linalg.lstsq(np.diag(weights.sum(axis=1)) - weights, gradient, rcond=1e-12)[0]
        longest = np.abs(step).max()
        logits += step / max(longest, 1.0)
        if longest < 1e-9:
            break
    return dict(zip(players, (BASE_RATING + _POINTS_PER_LOGIT * logits).tolist(), strict=True))


def performance_rating(tallies: Sequence[tuple[float, Tally]]) -> float:
    """Return the rating at which a player would be expected to take just the points that it took.

    Args:
        tallies: Each opponent's rating, with what was taken from it. Some points must have been won, and some lost.
    """
    points = sum(tally.points for _, tally in tallies)
    low = min(rating for rating, _ in tallies) - 4000
    high = max(rating for rating, _ in tallies) + 4000
    while high - low > 1e-3:
        middle = (low + high) / 2
        if sum(tally.games * expected_score(middle, rating) for rating, tally in tallies) < points:
            low = middle
        else:
            high = middle
    return (low + high) / 2


def score_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Return the 95% interval of the mean of independent scores from 0 to 1.

    Ten wins in ten have no spread and yet prove little, so two wins and two losses are added (Agresti and Coull, 1998).
    """
    padded = [*scores, 0.0, 0.0, 1.0, 1.0]
    centre = statistics.fmean(padded)
    margin = _Z_CRITICAL * math.sqrt(statistics.pvariance(padded) / len(padded))
    mean = statistics.fmean(scores)
    return max(min(centre - margin, mean), 0.0), min(max(centre + margin, mean), 1.0)


@dataclass(frozen=True)
class CrossTable:
    """Who has scored what against whom. The run's `cross_tables.jsonl` stores these fields by name."""

    kind: str
    """Where the games come from: "match" or "self_play"."""
    players: list[str]
    """From the highest rating to the lowest."""
    ratings: list[float]
    scores: list[list[float | None]]
    """The share of points that each row's player took from each column's. None if they have not met."""

    @classmethod
    def of(cls, kind: str, ratings: Mapping[str, float], tallies: Mapping[tuple[str, str], Tally]) -> "CrossTable":
        """Return the table of the players that have ratings. A pair may be listed in either order, or in both."""
        players = sorted(ratings, key=lambda player: -ratings[player])
        scores = [[_score_between(row, column, tallies) for column in players] for row in players]
        return cls(kind, players, [round(ratings[player], 1) for player in players], scores)


def _score_between(first: str, second: str, tallies: Mapping[tuple[str, str], Tally]) -> float | None:
    own = tallies.get((first, second), Tally())
    other = tallies.get((second, first), Tally())
    games = own.games + other.games
    return round((own.points + other.games - other.points) / games, 3) if games else None

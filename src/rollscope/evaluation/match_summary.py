"""Turning the games of a match into result keys."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rollscope.config import Config, EvaluationConfig
from rollscope.envs.teams import Teams
from rollscope.errors import ConfigError, listing, suggest
from rollscope.evaluation.comparison import are_identical
from rollscope.evaluation.cooperation import COOPERATIVE, looks_cooperative
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.ratings import Tally, score_interval
from rollscope.workers.matches import Game, Match, SeedGames

# What a game's record holds among its metrics, beside those of hooks.
SEAT = "match/seat"
SCORE = "match/score"


class MatchSummary(NamedTuple):
    """One match, from the first player's side."""

    keys: dict[str, float]
    """What goes under `eval/match/<opponent>/`."""
    tally: Tally
    games: list[Game]
    """All that were played, those that count as one too."""


def summarize_match(
    match: Match, seeds: Sequence[SeedGames], config: Config, settings: EvaluationConfig, outbox: MetricCollector
) -> MatchSummary:
    """Count a match's games. `outbox` gets their videos and warnings."""
    played = [seed.games for seed in seeds if seed.games]
    dropped = sum(seed.has_failed for seed in seeds)
    if dropped:
        outbox.warn("A match left out the seeds on which the env failed twice, so it ranks no checkpoint.")
    if not played and dropped:
        return MatchSummary({"dropped": dropped}, Tally(), [])
    _require_a_contest(match, played, config, settings)

    all_games = [game for games in played for game in games]
    for game in all_games:
        game.result.record.metrics |= {SEAT: game.seat + 1, SCORE: statistics.fmean(game.own.points)}
        outbox.media += game.result.metrics.media
        outbox.warnings |= game.result.metrics.warnings

    if looks_cooperative([game.result.record.sides for game in all_games]):
        outbox.warn(COOPERATIVE.format(cure="compare returns, with evaluation.baselines"))

    is_repeated = _is_one_seed_repeated(played)
    counted = played[:1] if is_repeated else played
    games = [game for games in counted for game in games]
    points = _points_of(games)
    # The games on one seed are not independent, so the interval goes by seeds.
    seed_scores = [statistics.fmean(_points_of(games)) for games in counted]
    score = statistics.fmean(points)
    low, high = score_interval(seed_scores)
    keys = {
        "wins": sum(point > 0.5 for point in points),
        "draws": sum(point == 0.5 for point in points),
        "losses": sum(point < 0.5 for point in points),
        "score": score,
        "ci_low": min(low, score),
        "ci_high": max(high, score),
        "games": len(points),
        "repeated": int(is_repeated),
        "dropped": dropped,
        "return": statistics.fmean(game.own.mean_return for game in games),
        "opponent_return": statistics.fmean(game.opposing_return for game in games),
    }
    return MatchSummary(keys | _means_by_seat_and_metric(games), Tally(sum(points), len(points)), all_games)


def _points_of(games: Sequence[Game]) -> list[float]:
    return [point for game in games for point in game.own.points]


def _require_a_contest(
    match: Match, played: Sequence[Sequence[Game]], config: Config, settings: EvaluationConfig
) -> None:
    sides_by_game = [game.result.record.sides for games in played for game in games]
    teams = list(dict.fromkeys(side.team for sides in sides_by_game for side in sides))
    taken = {game.own.team for games in played for game in games}
    for seat in map(str, settings.seats):
        if seat not in taken:
            hint = suggest(seat, teams) if teams else "Give a team's name, or that of an agent in none."
            raise ConfigError(f"evaluation.seats has {seat!r}, where no learned policy has played. {hint}")
    if not played:
        raise ConfigError(f"No learned policy can take a seat against {match.opponent.name!r}.")
    if all(len(sides) < 2 for sides in sides_by_game):
        raise ConfigError(f"A match needs two teams, and the only one in each game was {listing(teams)}.")
    Teams(config.teams).require_stated([side.team for side in max(sides_by_game, key=len)])


def _is_one_seed_repeated(played: Sequence[Sequence[Game]]) -> bool:
    """Say whether every seed gave the very same games, as with two players who never vary in a fixed opening.

    Games that recur only now and then are draws like any other, and dropping those would bias the score.
    """
    if len(played) < 2 or any(len(games) != len(played[0]) for games in played):
        return False
    for same_seat in zip(*played, strict=True):
        has_one_outcome = all(game.own[2:] == same_seat[0].own[2:] for game in same_seat)
        if not (has_one_outcome and are_identical([game.result for game in same_seat])):
            return False
    return True


def _means_by_seat_and_metric(games: Sequence[Game]) -> dict[str, float]:
    values: dict[str, list[float]] = defaultdict(list)
    for game in games:
        values[f"seat/{game.seat + 1}/score"] += game.own.points
        for name, value in game.result.record.metrics.items():
            if name not in (SEAT, SCORE):
                values[f"metrics/{name}"].append(value)
    return {key: statistics.fmean(values[key]) for key in sorted(values)}

"""The pools of self-play: which copies join, play and leave, and the ratings that their games give.

Ratings cost no extra games. A copy keeps the rating that the learner had when it was taken, and the learner's is fitted
to its recent training episodes against the copies.
"""

import statistics
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollscope.config import Config
from rollscope.envs.teams import Teams
from rollscope.errors import ConfigError, RollscopeWarning
from rollscope.evaluation.cooperation import COOPERATIVE, looks_cooperative
from rollscope.metrics.ratings import (
    BASE_RATING,
    DRAW,
    CrossTable,
    Tally,
    expected_score,
    fit_ratings,
    performance_rating,
)
from rollscope.metrics.results import EpisodeRecord, Side
from rollscope.policies.self_play import NO_TWO_SIDES, PoolDraw
from rollscope.policy_store import PolicyStore
from rollscope.utils import seeding
from rollscope.utils.copy_names import copy_name, is_copy, original_of, short_name

RATING = "self_play/rating"

# Each copy that plays costs a pass of its network at every step, so only this many are drawn for an iteration.
_DRAWS = 4
# A copy's chance goes by the square of the share of points that the learner loses to it (Vinyals et al., 2019).
# This much is added, so that one that is always beaten still plays now and then, and forgetting is noticed.
_LEAST_WEIGHT = 0.02
# An env is taken for no game once this many episodes have ended, and none had two sides.
_EPISODES_TO_JUDGE = 20


@dataclass
class _Copy:
    rating: float
    met: dict[str, Tally]
    """What the learner had lately taken from each earlier copy, when this one was made."""
    conceded: dict[str, Tally] = field(default_factory=dict)
    """What each learned policy has lately taken from this copy."""


class SelfPlay:
    """Keeps what is known of each copy. Their weights are in `PolicyStore.copies`."""

    def __init__(self, config: Config, store: PolicyStore) -> None:
        self._config = config
        self._settings = config.self_play
        self._store = store
        # By id, from the oldest to the newest.
        self._copies: dict[str, _Copy] = {}
        self._seats = 2
        self._has_seen_two_sides = False
        self._has_placed_sides = False
        self._episodes_seen = 0
        self._first_games: list[Sequence[Side]] = []

    # An iteration.

    def before_sampling(self, iterations_done: int) -> None:
        """Draw the copies that play in the next iteration. A policy that has none gets its first."""
        if not self._settings.every:
            return
        self._follow_store(iterations_done)
        rng = np.random.default_rng(seeding.derive(self._config.seed, "pool", iterations_done))
        drawn = {}
        for policy in sorted(self._store.learners):
            pool = self._pool_of(policy)
            weights = np.array([(1 - self._score_against(name)) ** 2 + _LEAST_WEIGHT for name in pool])
            drawn[policy] = tuple(pool[place] for place in rng.choice(len(pool), _DRAWS, p=weights / weights.sum()))
        self._store.pool_draw = PoolDraw(drawn, self._seats)

    def after_update(self, iteration: int, records: Sequence[EpisodeRecord]) -> dict[str, float]:
        """Count an iteration's episodes, add the copies that are due, and return the `self_play/` keys."""
        if not self._settings.every:
            return {}
        self._follow_store(iteration)
        self._fade_tallies()
        games = [record.sides for record in records if record.sides]
        for sides in games:
            self._count(sides)
        self._note_seats(games)
        self._warn_of_cooperation(games)
        if not self._has_placed_sides and any(copy.conceded for copy in self._copies.values()):
            self._place_sides()

        ratings = {policy: self._rating(policy) for policy in self._store.learners}
        if self.adds_copies_after(iteration):
            for policy, rating in ratings.items():
                self._add_copy(policy, iteration, rating)
        for policy in ratings:
            self._trim_pool(policy)

        keys = {RATING: statistics.fmean(ratings.values() or [BASE_RATING]), "self_play/pool": len(self._copies)}
        if len(ratings) > 1:
            keys |= {f"self_play/{policy}/rating": rating for policy, rating in ratings.items()}
        return keys

    def adds_copies_after(self, iteration: int) -> bool:
        """Say whether copies join the pools at the end of an iteration."""
        return bool(self._settings.every) and iteration % self._settings.every == 0

    def cross_table(self) -> CrossTable | None:
        """Return what each copy had scored against those before it. None unless there are two."""
        if len(self._copies) < 2:
            return None
        ratings = {short_name(name): copy.rating for name, copy in self._copies.items()}
        tallies: dict[tuple[str, str], Tally] = {}
        for name, copy in self._copies.items():
            # Less than a game is only a trace of what a much earlier policy did.
            tallies |= {(short_name(name), short_name(other)): met for other, met in copy.met.items() if met.games >= 1}
        return CrossTable.of("self_play", ratings, tallies)

    # Results.

    def _fade_tallies(self) -> None:
        """Let a game count for a quarter by the time of the next copy, since the learner is then another player."""
        factor = 0.25 ** (1 / self._settings.every)
        for copy in self._copies.values():
            for policy, tally in copy.conceded.items():
                copy.conceded[policy] = Tally(tally.points * factor, tally.games * factor)

    def _count(self, sides: Sequence[Side]) -> None:
        copies = {name for side in sides for name in side.policies if name in self._copies}
        for side in sides:
            if not copies.isdisjoint(side.policies):
                continue
            # One game against several copies is shared out among them.
            for name in copies:
                conceded = self._copies[name].conceded
                tally = Tally(sum(side.points) / len(copies), len(side.points) / len(copies))
                for policy in self._store.learners.keys() & side.policies:
                    conceded[policy] = conceded.get(policy, Tally()).plus(tally)

    def _note_seats(self, games: Sequence[Sequence[Side]]) -> None:
        """Find out how many seats the learner can take, and refuse an env in which it has no rival."""
        seats = 0
        for sides in games:
            teams = [side.team for side in sides if any(self._is_own(policy) for policy in side.policies)]
            if len(teams) > seats:
                seats = len(teams)
                Teams(self._config.teams).require_stated(teams)
        if seats >= 2:
            self._seats = seats
            self._has_seen_two_sides = True
        self._episodes_seen += len(games)
        if not self._has_seen_two_sides and self._episodes_seen >= _EPISODES_TO_JUDGE:
            raise ConfigError(NO_TWO_SIDES.format(found=f"none of {self._episodes_seen} episodes had two such teams"))

    def _warn_of_cooperation(self, games: Sequence[Sequence[Side]]) -> None:
        if len(self._first_games) >= _EPISODES_TO_JUDGE:
            return
        self._first_games += games
        if len(self._first_games) >= _EPISODES_TO_JUDGE and looks_cooperative(self._first_games):
            warnings.warn(COOPERATIVE.format(cure="leave self_play out"), RollscopeWarning, stacklevel=1)

    def _place_sides(self) -> None:
        """Start the pools as far apart as their first games show, or a role's advantage would count as progress."""
        tallies: dict[tuple[str, str], Tally] = {}
        for name, copy in self._copies.items():
            for policy, tally in copy.conceded.items():
                if policy != original_of(name):
                    pair = (policy, original_of(name))
                    tallies[pair] = tallies.get(pair, Tally()).plus(tally)
        ratings = fit_ratings(list(self._store.learners), tallies)
        for name, copy in self._copies.items():
            copy.rating = ratings[original_of(name)]
        self._has_placed_sides = True

    def _is_own(self, policy: str) -> bool:
        return is_copy(policy) or policy in self._store.learners

    def _rating(self, policy: str) -> float:
        """Return a learned policy's rating. Until it has played, that is the rating of its newest copy."""
        tallies = [(copy.rating, copy.conceded[policy]) for copy in self._copies.values() if policy in copy.conceded]
        newest = self._copies[self._pool_of(policy)[-1]]
        return performance_rating([*tallies, (newest.rating, DRAW)]) if tallies else newest.rating

    def _score_against(self, name: str) -> float:
        """Return the share of points that the learners take from a copy. With few games, the ratings say."""
        copy = self._copies[name]
        newest = self._copies[self._pool_of(original_of(name))[-1]]
        total = Tally(expected_score(newest.rating, copy.rating), 1.0)
        for tally in copy.conceded.values():
            total = total.plus(tally)
        return total.points / total.games

    # The pools.

    def _pool_of(self, policy: str) -> list[str]:
        return [name for name in self._copies if original_of(name) == policy]

    def _follow_store(self, iteration: int) -> None:
        """Forget the copies of a policy that has been removed, and start a pool for each new policy."""
        self._copies = {name: copy for name, copy in self._copies.items() if name in self._store.copies}
        for policy in self._store.learners:
            if not self._pool_of(policy):
                self._add_copy(policy, iteration, BASE_RATING)

    def _add_copy(self, policy: str, iteration: int, rating: float) -> None:
        met = {name: copy.conceded[policy] for name, copy in self._copies.items() if policy in copy.conceded}
        name = copy_name(policy, iteration)
        self._copies[name] = _Copy(rating, met)
        self._store.add_copy(name)

    def _trim_pool(self, policy: str) -> None:
        while len(pool := self._pool_of(policy)) > self._settings.keep:
            easiest = max(pool[:-1], key=self._score_against)
            del self._copies[easiest]
            self._store.remove_copy(easiest)

    # Checkpoints.

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps beside the copies' weights."""
        copies = {
            name: {"rating": copy.rating, "met": dict(copy.met), "conceded": dict(copy.conceded)}
            for name, copy in self._copies.items()
        }
        return {
            "copies": copies,
            "seats": self._seats,
            "has_seen_two_sides": self._has_seen_two_sides,
            "has_placed_sides": self._has_placed_sides,
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state` returned. That of a run without self-play may be empty."""
        self._copies = {}
        for name, saved in state.get("copies", {}).items():
            self._copies[name] = _Copy(saved["rating"], _tallies(saved["met"]), _tallies(saved["conceded"]))
        self._seats = state.get("seats", 2)
        self._has_seen_two_sides = state.get("has_seen_two_sides", False)
        self._has_placed_sides = state.get("has_placed_sides", False)


def _tallies(saved: Mapping[str, Sequence[float]]) -> dict[str, Tally]:
    return {name: Tally(*numbers) for name, numbers in saved.items()}

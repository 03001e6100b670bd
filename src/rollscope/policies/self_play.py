"""Seating the learner and its past copies in a training episode."""

import random
import weakref
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from rollscope.config import Config
from rollscope.envs.adapters.base import Adapter
from rollscope.episode import Episode, EpisodeState, state_of
from rollscope.errors import ConfigError
from rollscope.policies.base import Policy
from rollscope.policies.run_policies import RunPolicies
from rollscope.utils.seeding import derive

NO_TWO_SIDES = (
    "self_play needs a game in which learned policies play for at least two teams, and {found}. Leave self_play out."
)


class PoolDraw(NamedTuple):
    """What the trainer has decided for one iteration."""

    copies: Mapping[str, tuple[str, ...]] = {}
    """For each learned policy, the ids of those of its copies that play. One that is listed twice plays more."""
    seats: int = 2
    """For how many teams learned policies play."""


class _Lineup(NamedTuple):
    iteration: int
    learner_seat: int
    copies: Mapping[str, str]
    """The copy that plays for each learned policy in the other seats. It is empty if the learner takes them all."""
    seats: dict[str, int]
    """By team, in order of arrival. Teams of fixed policies have none."""


class SelfPlayMapper:
    """A `PolicyMapper` that follows the run's own, and gives the learner's rivals to past copies of their policies."""

    def __init__(self, policies: RunPolicies, config: Config) -> None:
        self.draw = PoolDraw()
        self._policies = policies
        self._config = config
        self._lineups: weakref.WeakKeyDictionary[EpisodeState, _Lineup] = weakref.WeakKeyDictionary()

    def choose(self, agent: Hashable, episode: Episode) -> str:
        name = self._policies.choose(agent, episode)
        if not self._policies.learns(name):
            return name
        lineup = self._lineup_of(episode)
        seat = lineup.seats.setdefault(state_of(episode).teams.of(agent), len(lineup.seats))
        copy = lineup.copies.get(name)
        # The copy may have left the pool since the episode began.
        if seat == lineup.learner_seat or copy is None or copy not in self._policies.policies:
            return name
        return copy

    def _lineup_of(self, episode: Episode) -> _Lineup:
        state = state_of(episode)
        lineup = self._lineups.get(state)
        # A scene may never end, so the lives that begin in it get a new lineup in each iteration.
        if lineup is None or (state.reports_lives and lineup.iteration != episode.iteration):
            rng = random.Random(derive(self._config.seed, "lineup", episode.id, episode.iteration))
            copies = {}
            if rng.random() >= self._config.self_play.against_self:
                copies = {name: rng.choice(drawn) for name, drawn in sorted(self.draw.copies.items())}
            lineup = _Lineup(episode.iteration, rng.randrange(self.draw.seats), copies, lineup.seats if lineup else {})
            self._lineups[state] = lineup
        return lineup

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        if not adapter.multi_agent:
            raise ConfigError(NO_TWO_SIDES.format(found="this env has one agent"))
        return self._policies.policy(name, agent, adapter)

    def greedy(self, name: str) -> bool:
        return self._policies.greedy(name)

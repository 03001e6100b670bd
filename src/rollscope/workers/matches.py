"""A worker's share of a match: two players on the same seeds, with each seat taken in turn."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rollscope.config import EvaluationConfig
from rollscope.envs.adapters.base import Adapter, Context
from rollscope.episode import Episode, state_of
from rollscope.errors import ConfigError
from rollscope.metrics.results import Side
from rollscope.policies.base import Policy
from rollscope.policies.mapping import Signatures
from rollscope.policies.run_policies import RunPolicies
from rollscope.rollout.sampler import Fault
from rollscope.rollout.single_episode import EpisodeFailed, EpisodePlayer, EpisodeRequest, EpisodeResult
from rollscope.video.recorder import log_side_by_side
from rollscope.workers.evaluation_mapper import Baseline, build_baseline, is_greedy_baseline
from rollscope.workers.paired_episodes import PairedEpisode

# Starts the id under which hooks see the policies of a player that is not the run's own.
OPPONENT_PREFIX = "opponent:"
# A video shows the games of this many seats at most, side by side.
_MAX_SEATS_IN_VIDEO = 4


class Player(NamedTuple):
    """One of the two in a match."""

    name: str
    baseline: Baseline | None
    """None for the run's own learned policies."""


class Match(NamedTuple):
    """The first player takes one seat, and the opponent all the others. Results are the first player's."""

    player: Player
    opponent: Player


# A seat is counted from 0 in the order in which teams arrive, or is a team's name.
Seat = int | str


class Game(NamedTuple):
    """One episode of a match."""

    seat: int
    """Counted from 0."""
    own: Side
    opposing_return: float
    result: EpisodeResult


@dataclass
class SeedGames:
    """The games on one seed. If the env failed twice in any of them there are none, so that no seat is favoured."""

    games: list[Game] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    has_failed: bool = False


class _Role(NamedTuple):
    baseline: Baseline
    replaced: str
    """The id of the run's policy that would have played."""


class MatchMapper:
    """The `PolicyMapper` of one game."""

    def __init__(
        self, policies: RunPolicies, settings: EvaluationConfig, match: Match, seat: Seat, mixed_teams: Collection[str]
    ) -> None:
        """`mixed_teams` are known to have both learned and fixed members. The fixed ones stay, whoever plays."""
        self.own_team: str | None = None
        """The team in the first player's seat, once one of its agents has arrived."""
        self.can_take_seat = True
        """False if that team has an agent that no learned policy fits, and none that one does."""
        self._policies = policies
        self._settings = settings
        self._match = match
        self._seat = seat
        self._known_mixed_teams = mixed_teams
        # By team: whether the usual policies of its agents learn.
        self._usual_learns: dict[str, set[bool]] = {}
        self._signatures = Signatures()
        self._roles: dict[str, _Role] = {}
        self._built: dict[str, Policy] = {}

    def choose(self, agent: Hashable, episode: Episode) -> str:
        state = state_of(episode)
        if not state.adapter.multi_agent:
            raise ConfigError("A match needs an env with several agents. To compare on this one, use baselines.")
        team = state.seat_team_of(agent)
        usual = self._policies.choose(agent, episode)
        learns = self._policies.learns(usual)
        self._usual_learns.setdefault(team, set()).add(learns)
        if not learns and team in self._known_mixed_teams:
            return usual
        if self._seat not in (team, state.seats[team]):
            return self._name_for(self._match.opponent, usual, agent, state.adapter)

        learned = self._learned_policy_for(usual, agent, state.adapter)
        self.can_take_seat = learned is not None or (self.own_team is not None and self.can_take_seat)
        self.own_team = team
        if learned is None:
            return usual
        return self._name_for(self._match.player, learned, agent, state.adapter)

    def mixed_teams(self) -> set[str]:
        """Return the teams that have shown both learned and fixed members in this game."""
        return {team for team, learns in self._usual_learns.items() if len(learns) > 1}

    def _learned_policy_for(self, usual: str, agent: Hashable, adapter: Adapter) -> str | None:
        """Return the agent's usual policy if that learns, and else the only learned one that has its spaces."""
        policies = self._policies
        if policies.learns(usual):
            return usual
        wanted = self._signatures.of(adapter.spaces(agent))
        fitting = [
            name
            for name, policy in policies.policies.items()
            if policies.learns(name) and self._signatures.of(policy.spaces) == wanted
        ]
        return fitting[0] if len(fitting) == 1 else None

    def _name_for(self, player: Player, replaced: str, agent: Hashable, adapter: Adapter) -> str:
        if player.baseline is None:
            return replaced
        name = f"{OPPONENT_PREFIX}{player.name}/{replaced}"
        self._roles[name] = _Role(player.baseline, replaced)
        return name

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        if name not in self._roles:
            return self._policies.policy(name, agent, adapter)
        if name not in self._built:
            baseline, replaced = self._roles[name]
            model = self._policies.config.model_for(replaced)
            # Two functions that draw from the global generators must not draw the same numbers.
            stream = len(self._built)
            self._built[name] = build_baseline(baseline, model, replaced, agent, adapter.spaces(agent), stream)
        return self._built[name]

    def greedy(self, name: str) -> bool:
        if name in self._roles:
            return is_greedy_baseline(self._roles[name].baseline, self._settings)
        if self._policies.learns(name):
            return not self._settings.sample
        return self._policies.greedy(name)


@dataclass
class MatchPlayer:
    """Plays the games of one match."""

    player: EpisodePlayer
    policies: RunPolicies
    settings: EvaluationConfig
    match: Match
    worker_index: int
    _mixed_teams: set[str] = field(default_factory=set, init=False)

    def play(self, episodes: Sequence[PairedEpisode]) -> list[SeedGames]:
        """Play these seeds in order, until the match has `settings.episodes` games with those of the other workers.

        Only play shows how many seats there are, so `episodes` are enough for a match with one game on each seed.
        """
        played: list[SeedGames] = []
        games_per_seed = len(self.settings.seats) or 1
        for episode in episodes:
            seeds_before = episode.seed - self.settings.seed
            if seeds_before * games_per_seed >= self.settings.episodes:
                break
            played.append(self._play_seed(episode))
            games_per_seed = len(played[-1].games) or games_per_seed
        return played

    def _play_seed(self, episode: PairedEpisode) -> SeedGames:
        played = SeedGames()
        seats: list[Seat] = [str(team) for team in self.settings.seats] or [0, 1]
        for number, seat in enumerate(seats, start=1):
            try:
                result, mapper = self._play_game(self._request(episode, number), seat)
            except EpisodeFailed as failure:
                return SeedGames([], played.faults + failure.faults, has_failed=True)
            played.faults += result.faults
            if not self.settings.seats:
                # The game may have shown more seats, which this loop then goes on to.
                seats += range(len(seats), len(result.record.sides))
            if game := _as_game(result, mapper, seat):
                played.games.append(game)
        self._log_video(episode, played.games)
        return played

    def _play_game(self, request: EpisodeRequest, seat: Seat) -> tuple[EpisodeResult, MatchMapper]:
        """Only play shows who is in a team. A game in which a fixed team-mate was replaced is played again."""
        while True:
            mapper = MatchMapper(self.policies, self.settings, self.match, seat, self._mixed_teams)
            result = self.player.play(request, mapper)
            if mapper.mixed_teams() <= self._mixed_teams:
                return result, mapper
            self._mixed_teams |= mapper.mixed_teams()

    def _request(self, episode: PairedEpisode, seat_number: int) -> EpisodeRequest:
        return EpisodeRequest(
            f"{episode.id}-seat{seat_number}",
            Context(self.worker_index, episode.env_index, evaluation=True, seed=episode.seed),
            self.settings.max_steps,
            episode.iteration,
            record_video=episode.record_video and seat_number <= _MAX_SEATS_IN_VIDEO,
            opening_moves=self.settings.opening_moves,
        )

    def _log_video(self, episode: PairedEpisode, games: Sequence[Game]) -> None:
        """Turn the clips of one seed into one video. They are removed, so that they do not travel to the trainer."""
        clips = {}
        for game in games:
            if game.result.clip is not None:
                game.result.clip.outcome = _OUTCOMES.get(sum(game.own.points) / len(game.own.points), "")
                clips[f"{self.match.player.name} as {game.own.team} v {self.match.opponent.name}"] = game.result.clip
                game.result.clip = None
        if clips:
            log_side_by_side(clips, games[0].result.metrics, self.player.config.video, episode.id)


_OUTCOMES = {0.0: "lost", 0.5: "drew", 1.0: "won"}


def _as_game(result: EpisodeResult, mapper: MatchMapper, seat: Seat) -> Game | None:
    """Return an episode from the first player's side, or None if it cannot play there."""
    sides = result.record.sides
    if not mapper.can_take_seat:
        return None
    for place, side in enumerate(sides):
        if seat in (place, side.team):
            others = [other.mean_return for other in sides if other is not side]
            return Game(place, side, sum(others) / max(len(others), 1), result)
    if len(sides) == 1 and seat == 1:
        # The opponent ended the game before the player's first turn, and that is a result too.
        (opponent,) = sides
        own = Side("seat 2", (), 0.0, tuple(1 - points for points in opponent.points))
        return Game(1, own, opponent.mean_return, result)
    return None

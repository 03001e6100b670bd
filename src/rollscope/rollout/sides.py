"""Who won a finished episode."""

import bisect
from collections.abc import Sequence

from rollscope.envs.adapters.base import UNSCORED
from rollscope.episode import AgentState, EpisodeState
from rollscope.metrics.results import Side

_DECIMALS = 9


def sides_of(episode: EpisodeState, lives: Sequence[AgentState]) -> list[Side]:
    """Return how each team of some finished lives has done, in the order of their seats."""
    lives_by_team: dict[str, list[AgentState]] = {}
    for life in lives:
        if not (episode.adapter.reports_lives and life.info.get(UNSCORED)):
            lives_by_team.setdefault(episode.seat_team_of(life.agent), []).append(life)
    teams = sorted(lives_by_team, key=episode.seats.__getitem__)
    returns = {team: _mean_return(lives_by_team[team]) for team in teams}
    # Rounded, so that the order in which rewards were added up decides no game. A rival that never came has nothing.
    ranked = sorted([round(value, _DECIMALS) for value in returns.values()] + [0.0] * (len(teams) == 1))

    sides = []
    for team in teams:
        own_lives = lives_by_team[team]
        if episode.adapter.reports_lives:
            # A scene may hold many games side by side. Unity's own trainer takes a life's last reward for its result.
            points = tuple(_share_beaten(life.reward, sorted([life.reward, 0.0])) for life in own_lives)
        elif episode.winners is not None:
            points = (_stated_points(team, episode.winners),)
        else:
            points = (_share_beaten(round(returns[team], _DECIMALS), ranked),)
        policies = tuple(dict.fromkeys(life.policy for life in own_lives if life.policy))
        sides.append(Side(team, policies, returns[team], points))
    return sides


def _mean_return(lives: Sequence[AgentState]) -> float:
    """Return a team's return for each of its agents, so that teams of different sizes can be compared."""
    return sum(life.total_reward for life in lives) / len({life.agent for life in lives})


def _share_beaten(own: float, ranked: Sequence[float]) -> float:
    """Return the share of the others that a return beats, where a tie counts half. `ranked` includes it."""
    beaten = bisect.bisect_left(ranked, own)
    tied = bisect.bisect_right(ranked, own) - beaten - 1
    return (beaten + tied / 2) / (len(ranked) - 1)


def _stated_points(team: str, winners: set[str]) -> float:
    if not winners:
        return 0.5
    return 1.0 if team in winners else 0.0

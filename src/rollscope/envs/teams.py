"""Which agents win and lose together."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence

from rollscope.envs.adapters.agent_spaces import listed_agents
from rollscope.envs.adapters.base import Adapter
from rollscope.errors import ConfigError, listing, suggest

# As in `Striker?team=1_7`. The wrappers that others have written for Unity keep this part of an id too.
_UNITY_TEAM = re.compile(r"\?team=(-?\d+)")


def name_without_number(agent: Hashable) -> str:
    """Return "hunter" for "hunter_0"."""
    return re.sub(r"[-_ ]?\d+$", "", str(agent))


class Teams:
    """Finds an agent's team: by the `teams` setting, or else by Unity's team id. Otherwise it plays for itself."""

    def __init__(self, setting: Mapping[str, Sequence[Hashable]] | None = None) -> None:
        self._setting = setting or {}

    def of(self, agent: Hashable) -> str:
        """Return the name of an agent's team."""
        name = str(agent)
        for team, members in self._setting.items():
            if any(_is_named_by(name, member) for member in members):
                return team
        unity_team = _UNITY_TEAM.search(name)
        return f"team {unity_team[1]}" if unity_team else name

    def check(self, adapter: Adapter) -> None:
        """Refuse a setting that does not fit the agents that an env lists."""
        if not self._setting:
            return
        agents = [str(agent) for agent in listed_agents(adapter)]
        for members in self._setting.values():
            for member in members:
                if agents and not any(_is_named_by(agent, member) for agent in agents):
                    raise ConfigError(f"teams names {member!r}, which the env lacks. {suggest(member, agents)}")
        for agent in agents:
            own = [team for team, members in self._setting.items() if any(_is_named_by(agent, one) for one in members)]
            if len(own) > 1:
                raise ConfigError(f"teams puts {agent!r} in {listing(own)}. An agent has one team.")

    def require_stated(self, teams: Collection[str]) -> None:
        """Refuse to let agents play against each other whose names suggest that they are team-mates."""
        stems = Counter(name_without_number(team) for team in teams)
        if self._setting or len(stems) < 2 or max(stems.values()) < 2:
            return
        example = ", ".join(f'"{stem}": ["{stem}*"]' for stem in list(stems)[:4])
        raise ConfigError(
            f"The agents {listing(teams)} look like teams, and rollscope cannot tell who wins together. Set teams, as "
            f"in teams={{{example}}}. If each plays for itself, give one of them a team of its own."
        )


def _is_named_by(agent: str, member: Hashable) -> bool:
    # A flag gives ids as text, whatever their type in the env.
    return agent == str(member) or fnmatch.fnmatchcase(agent, str(member))

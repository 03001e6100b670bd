"""Adapters for multi-agent envs in which `step` takes everyone's action: dict-style and PettingZoo parallel."""

from collections.abc import Hashable, Mapping
from typing import Any

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.agent_spaces import agent_spaces, declared_spaces
from rollscope.envs.adapters.base import Event, Extra, Step
from rollscope.envs.adapters.reset_step import TIME_LIMIT_KEY, ResetStepAdapter, malformed_step_error
from rollscope.errors import EnvError, brief
from rollscope.spaces import Spaces

# The key, among the flags of the agents, of the flag that ends the whole episode.
ALL = "__all__"
# The key, among the infos of the agents, under which RLlib's envs put info about the env as a whole.
_COMMON_INFO = "__common__"

# An env's `terminated`, `truncated` or `dones`: a flag for each of some agents, and perhaps one under ALL.
Flags = Mapping[Any, Any]


class DictAgents(ResetStepAdapter):
    """Drives an env whose observations, rewards, flags and infos are dicts keyed by agent.

    The flag under `__all__` ends the episode. If the env gives no such flag, the episode ends with its last agent.
    """

    kind = "dict-style multi-agent env"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # The agents that have been observed in this episode, and have not ended since.
        self._live_agents: set[Hashable] = set()

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return declared_spaces(self.env)

    def spaces(self, agent: Hashable) -> Spaces:
        return agent_spaces(self.env, agent)

    def reset(self, seed: int | None) -> Step:
        obs, infos = self._reset_env(seed)
        return self.first_step(obs, infos)

    def first_step(self, obs: Any, infos: Any) -> Step:
        """Start an episode from what the env's `reset` has returned."""
        self._live_agents = set()
        events, extra = self._read_events(obs, rewards={}, terminated={}, truncated={}, infos=infos)
        return events, RUNNING, extra

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        # The env gets its own dict, as some envs empty it.
        answer = self.env.step(dict(actions))
        if not isinstance(answer, tuple | list) or len(answer) not in (4, 5):
            raise malformed_step_error(answer)

        if len(answer) == 5:
            obs, rewards, terminated, truncated, infos = answer
            terminated = _as_flags(terminated)
            truncated = _as_flags(truncated)
        else:
            obs, rewards, dones, infos = answer
            terminated, truncated = _split_dones(_as_flags(dones), infos or {})

        events, extra = self._read_events(obs, rewards, terminated, truncated, infos or {})
        return events, self._episode_end(terminated, truncated), extra

    def _episode_end(self, terminated: Flags, truncated: Flags) -> int:
        """Return how the episode stands, after the step's events have been read."""
        if terminated.get(ALL):
            return TERMINATED
        if truncated.get(ALL):
            return TRUNCATED
        if ALL in terminated or ALL in truncated or self._live_agents:
            return RUNNING
        # No agent is live. That ends the episode only if one has just ended, since agents may be yet to arrive.
        if any(terminated.values()) or any(truncated.values()):
            return _end_of_last_agents(terminated, truncated)
        return RUNNING

    def _read_events(
        self, obs: Any, rewards: Any, terminated: Flags, truncated: Flags, infos: Any
    ) -> tuple[list[Event], Extra | None]:
        """Return an event for each agent that the env's dicts mention, and the info that belongs to no agent."""
        for name, value in (("observations", obs), ("rewards", rewards), ("infos", infos)):
            if not isinstance(value, Mapping):
                raise EnvError(f"A multi-agent env's {name} should be a dict keyed by agent, but are {brief(value)}.")

        # A dict serves as a set that keeps the env's order. Its values are not used.
        agents = {**obs, **rewards, **terminated, **truncated}
        agents.pop(ALL, None)
        shared_info: dict[Any, Any] = {}
        for key, info in infos.items():
            if key in self._live_agents or key in agents:
                agents[key] = None
            elif key == _COMMON_INFO and isinstance(info, Mapping):
                shared_info.update(info)
            else:
                shared_info[key] = info

        events = []
        for agent in agents:
            # This is `end_from_flags`, written out to save a call (about 50 ns) for each agent on every env step.
            if terminated.get(agent):
                end = TERMINATED
            elif truncated.get(agent):
                end = TRUNCATED
            else:
                end = RUNNING
            if end:
                self._live_agents.discard(agent)
            elif agent in obs:
                self._live_agents.add(agent)
            events.append((agent, obs.get(agent), rewards.get(agent, 0.0), infos.get(agent), end))

        extra = Extra(shared_info) if shared_info else None
        return events, extra


class PettingZooParallel(DictAgents):
    """Drives PettingZoo's parallel interface, in which the episode ends when `env.agents` is empty."""

    kind = "PettingZoo parallel env"

    def _episode_end(self, terminated: Flags, truncated: Flags) -> int:
        listed_agents = self.env.agents
        if not listed_agents:
            return _end_of_last_agents(terminated, truncated)
        # Some envs set every flag and leave `agents` as it was.
        if not self._live_agents and all(agent in terminated for agent in listed_agents):
            return _end_of_last_agents(terminated, truncated)
        return RUNNING


def _as_flags(value: object) -> Flags:
    """Return an env's flags as a dict. A single flag in place of one speaks for the whole episode."""
    if isinstance(value, Mapping):
        return value
    return {ALL: bool(value)}


def _split_dones(dones: Flags, infos: Mapping[Any, Any]) -> tuple[Flags, Flags]:
    """Return `(terminated, truncated)` from the old gym's `dones`, by the infos that mark a time limit."""
    if infos.get(TIME_LIMIT_KEY):
        timed_out = set(dones)
    else:
        timed_out = {agent for agent, info in infos.items() if isinstance(info, Mapping) and info.get(TIME_LIMIT_KEY)}
        if timed_out and dones.get(ALL):
            timed_out.add(ALL)

    terminated = {agent: done and agent not in timed_out for agent, done in dones.items()}
    truncated = dict.fromkeys(timed_out, True)
    return terminated, truncated


def _end_of_last_agents(terminated: Flags, truncated: Flags) -> int:
    """Return the end of an episode whose last agents have just ended: TRUNCATED if any of them was only truncated."""
    for agent, is_truncated in truncated.items():
        if is_truncated and not terminated.get(agent):
            return TRUNCATED
    return TERMINATED

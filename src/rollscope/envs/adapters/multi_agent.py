"""Adapters for multi-agent envs in which `step` takes everyone's action: dict-style and PettingZoo parallel."""

from collections.abc import Hashable, Mapping
from typing import Any

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import ANY_AGENT, Event, Extra, Step
from rollscope.envs.adapters.reset_step import ResetStepAdapter, keyed, wrong_answer
from rollscope.errors import EnvError, brief, listing
from rollscope.spaces import Spaces, as_gymnasium

ALL = "__all__"


def known_agents(env: Any) -> list[Hashable]:
    """Return the agent ids that an env announces, in an order that every process agrees on."""
    for name in ("possible_agents", "observation_spaces", "_agent_ids", "agents"):
        agents = getattr(env, name, None)
        if isinstance(agents, list | tuple | set | frozenset | Mapping) and agents:
            return sorted(agents, key=repr) if isinstance(agents, set | frozenset) else list(agents)
    return []


def agent_spaces(env: Any, agent: Hashable) -> Spaces:
    """Return an agent's spaces, from whichever of the usual places the env keeps them in."""
    return Spaces(_agent_space(env, "observation_space", agent), _agent_space(env, "action_space", agent))


def _agent_space(env: Any, name: str, agent: Hashable) -> Any:
    shared = getattr(env, name, None)
    if callable(shared):
        return as_gymnasium(shared(agent))
    by_agent = keyed(getattr(env, f"{name}s", None))
    if agent in by_agent:
        return as_gymnasium(by_agent[agent])
    getter = getattr(env, f"get_{name}", None)
    space = getter(agent) if getter and agent != ANY_AGENT else shared
    if space is shared and agent in keyed(shared):
        space = keyed(shared)[agent]
    if space is None:
        known = f" It has spaces for: {listing(by_agent)}." if by_agent else ""
        raise EnvError(f"The env has no {name} for agent {agent!r}. Set `{name}`, or `{name}s` by agent.{known}")
    return as_gymnasium(space)


def declared_spaces(env: Any) -> dict[Hashable, Spaces]:
    """Return the spaces of the announced agents, or those that all agents share."""
    shared = getattr(env, "observation_space", None)
    agents = known_agents(env)
    # Some envs keep their simulator's objects, not ids, in `agents`.
    if agents and all(isinstance(agent, str | int | tuple) for agent in agents):
        return {agent: agent_spaces(env, agent) for agent in agents}
    actions = getattr(env, "action_space", None)
    maybe_by_agent = keyed(shared) and keyed(shared).keys() == keyed(actions).keys()
    if shared is None or actions is None or callable(shared) or maybe_by_agent:
        return {}
    return {ANY_AGENT: agent_spaces(env, ANY_AGENT)}


class DictAgents(ResetStepAdapter):
    """Many agents, in dicts keyed by agent. `__all__` ends the episode."""

    kind = "dict-style multi-agent env"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._live: set[Hashable] = set()

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return declared_spaces(self.env)

    def spaces(self, agent: Hashable) -> Spaces:
        return agent_spaces(self.env, agent)

    def reset(self, seed: int | None) -> Step:
        return self.first_step(*self._reset(seed))

    def first_step(self, obs: Any, infos: Any) -> Step:
        """Turn a reset's answer into a step."""
        self._live = set()
        events, extra = self._events(obs, {}, {}, {}, infos)
        return events, RUNNING, extra

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        # The env gets its own dict, as some empty it.
        answer = self.env.step(dict(actions))
        if not isinstance(answer, tuple | list) or len(answer) not in (4, 5):
            raise wrong_answer(answer)
        obs, rewards, terminated, *rest, infos = answer
        truncated = rest[0] if rest else {}
        terminated, truncated = (f if isinstance(f, Mapping) else {ALL: bool(f)} for f in (terminated, truncated))
        if not rest:
            terminated, truncated = _split_dones(terminated, infos or {})
        events, extra = self._events(obs, rewards, terminated, truncated, infos or {})
        return events, self._end(terminated, truncated), extra

    def _end(self, terminated: Mapping[Any, Any], truncated: Mapping[Any, Any]) -> int:
        if terminated.get(ALL) or truncated.get(ALL):
            return TERMINATED if terminated.get(ALL) else TRUNCATED
        if ALL in terminated or ALL in truncated or self._live:
            return RUNNING
        return self._natural_end(terminated, truncated) if any((*terminated.values(), *truncated.values())) else RUNNING

    @staticmethod
    def _natural_end(terminated: Mapping[Any, Any], truncated: Mapping[Any, Any]) -> int:
        cut = any(flag and not terminated.get(agent) for agent, flag in truncated.items())
        return TRUNCATED if cut else TERMINATED

    def _events(
        self, obs: Any, rewards: Any, terminated: Mapping[Any, Any], truncated: Mapping[Any, Any], infos: Any
    ) -> tuple[list[Event], Extra | None]:
        for name, value in (("observations", obs), ("rewards", rewards), ("infos", infos)):
            if not isinstance(value, Mapping):
                raise EnvError(f"A multi-agent env's {name} should be a dict keyed by agent, but are {brief(value)}.")
        agents = {**obs, **rewards, **terminated, **truncated}
        agents.pop(ALL, None)
        shared: dict[Any, Any] = {}
        for key, info in infos.items():
            if key in self._live or key in agents:
                agents[key] = None
            else:
                shared.update(info if key == "__common__" and isinstance(info, Mapping) else {key: info})
        events = []
        for agent in agents:
            end = TERMINATED if terminated.get(agent) else TRUNCATED if truncated.get(agent) else RUNNING
            if end:
                self._live.discard(agent)
            elif agent in obs:
                self._live.add(agent)
            events.append((agent, obs.get(agent), rewards.get(agent, 0.0), infos.get(agent), end))
        return events, Extra(shared) if shared else None


def _split_dones(dones: Mapping[Any, Any], infos: Mapping[Any, Any]) -> tuple[dict[Any, bool], dict[Any, bool]]:
    """Split the old gym's `dones` by its `TimeLimit.truncated` convention."""
    cut = {key for key, info in infos.items() if isinstance(info, Mapping) and info.get("TimeLimit.truncated")}
    if infos.get("TimeLimit.truncated"):
        cut = set(dones)
    elif cut and dones.get(ALL):
        cut.add(ALL)
    return {key: done and key not in cut for key, done in dones.items()}, dict.fromkeys(cut, True)


class PettingZooParallel(DictAgents):
    """PettingZoo's parallel interface, in which the episode ends when `env.agents` is empty."""

    kind = "PettingZoo parallel env"

    def _end(self, terminated: Mapping[Any, Any], truncated: Mapping[Any, Any]) -> int:
        # Some envs set every flag and leave `agents` as it was.
        over = not self.env.agents or (not self._live and all(a in terminated for a in self.env.agents))
        return self._natural_end(terminated, truncated) if over else RUNNING

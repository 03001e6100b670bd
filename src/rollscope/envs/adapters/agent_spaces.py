"""Finding the agents and the spaces of a multi-agent env, wherever its library keeps them."""

from collections.abc import Hashable, Mapping
from typing import Any

import gymnasium

from rollscope.envs.adapters.base import ANY_AGENT, Adapter
from rollscope.errors import EnvError, listing
from rollscope.spaces import Spaces, as_gymnasium

# The attributes in which envs list their agents, most trusted first.
_AGENT_LISTS = ("possible_agents", "observation_spaces", "_agent_ids", "agents")


def entries_of(space: object) -> Mapping[Any, Any]:
    """Return the entries of a Dict space or of a plain dict of spaces. Anything else has none."""
    entries = getattr(space, "spaces", space)
    return entries if isinstance(entries, Mapping) else {}


def known_agents(env: Any) -> list[Hashable]:
    """Return the agent ids that an env announces, in an order that every process agrees on."""
    for attribute in _AGENT_LISTS:
        agents = getattr(env, attribute, None)
        if isinstance(agents, set | frozenset) and agents:
            return sorted(agents, key=repr)
        if isinstance(agents, list | tuple | Mapping) and agents:
            return list(agents)
    return []


def _announced_ids(env: Any) -> list[Hashable]:
    agents = known_agents(env)
    # Some envs keep their simulator's objects, not ids, in `agents`.
    return agents if all(isinstance(agent, str | int | tuple) for agent in agents) else []


def listed_agents(adapter: Adapter) -> list[Hashable]:
    """Return the agents that an adapter's env lists, even if all share one pair of spaces. There may be none."""
    declared = adapter.declared_spaces()
    return adapter.apply(_announced_ids) if ANY_AGENT in declared else list(declared)


def declared_spaces(env: Any) -> dict[Hashable, Spaces]:
    """Return the spaces of the announced agents, or else those that all agents share, or else nothing."""
    if agents := _announced_ids(env):
        return {agent: agent_spaces(env, agent) for agent in agents}

    observation_space = getattr(env, "observation_space", None)
    action_space = getattr(env, "action_space", None)
    if observation_space is None or action_space is None or callable(observation_space):
        return {}
    # Two Dicts with the same keys may be keyed by agent. Only the first observation can tell.
    observation_keys = entries_of(observation_space).keys()
    if observation_keys and observation_keys == entries_of(action_space).keys():
        return {}
    return {ANY_AGENT: agent_spaces(env, ANY_AGENT)}


def agent_spaces(env: Any, agent: Hashable) -> Spaces:
    """Return one agent's spaces, or raise EnvError if the env has none for it."""
    observation_space = _find_space(env, "observation_space", agent)
    action_space = _find_space(env, "action_space", agent)
    return Spaces(observation_space, action_space)


def _find_space(env: Any, name: str, agent: Hashable) -> gymnasium.Space:
    """Return an agent's "observation_space" or "action_space", as `name` says. For the first, these are tried in turn:

    1. `env.observation_space(agent)`, as in PettingZoo
    2. `env.observation_spaces[agent]`
    3. `env.get_observation_space(agent)`
    4. `env.observation_space[agent]`
    5. `env.observation_space`, which all agents share
    """
    shared = getattr(env, name, None)
    if callable(shared):
        return as_gymnasium(shared(agent))

    by_agent = entries_of(getattr(env, f"{name}s", None))
    if agent in by_agent:
        return as_gymnasium(by_agent[agent])

    space = shared
    getter = getattr(env, f"get_{name}", None)
    if getter and agent != ANY_AGENT:
        space = getter(agent)
    # A getter may return the whole shared space too.
    if space is shared and agent in entries_of(shared):
        space = entries_of(shared)[agent]

    if space is None:
        message = f"The env has no {name} for agent {agent!r}. Set `{name}`, or `{name}s` by agent."
        if by_agent:
            message += f" It has spaces for: {listing(by_agent)}."
        raise EnvError(message)
    return as_gymnasium(space)

"""Telling an env's kind without running it."""

import inspect
import types
from typing import Any

from rollscope.envs.adapter import Adapter, unwrapped
from rollscope.envs.stepping import ALL, DictAgents, PettingZooParallel, SingleAgent, keyed, known_agents
from rollscope.envs.turns import PettingZooTurns


def adapter_for(env: Any) -> Adapter:
    """Return the adapter of an env's kind. A dict-style env with shared spaces may show itself only at its reset."""
    if hasattr(type(env), "__rollscope_adapter__"):
        adapter: Adapter = env.__rollscope_adapter__()
        return adapter
    kinds = {base.__name__ for base in type(env).__mro__}
    space = getattr(env, "observation_space", None)
    if "AECEnv" in kinds or (hasattr(type(env), "agent_iter") and hasattr(type(env), "observe")):
        return PettingZooTurns(env)
    if "ParallelEnv" in kinds:
        return PettingZooParallel(env)
    if "MultiAgentEnv" in kinds or (_spaces_may_be_by_agent(env) and _mentions_all(env)):
        return DictAgents(env)
    if callable(space) and hasattr(env, "possible_agents"):
        return PettingZooParallel(env)
    if getattr(env, "observation_spaces", None) or (space is None and hasattr(env, "get_observation_space")):
        return DictAgents(env)
    return SingleAgent(env)


def _spaces_may_be_by_agent(env: Any) -> bool:
    space = getattr(env, "observation_space", None)
    agents = [*keyed(getattr(env, "action_space", None)), *known_agents(unwrapped(env))]
    return callable(space) or any(agent in list(keyed(space)) for agent in agents)


def _mentions_all(env: Any) -> bool:
    """Say whether an env's methods write `__all__`: all that tells a Dict keyed by agent from one agent's Dict."""
    members = (each for layer in (env, unwrapped(env)) for base in type(layer).__mro__ for each in vars(base).values())
    pending: list[Any] = [each for each in members if isinstance(each, types.FunctionType)]
    # A decorator keeps the method in `__wrapped__`, or else in its closure.
    pending += [value for each in pending for value in inspect.getclosurevars(each).nonlocals.values()]
    functions = [inspect.unwrap(each) for each in pending if isinstance(each, types.FunctionType)]
    pending = [getattr(each, "__code__", None) for each in functions]
    while pending:
        constant = pending.pop()
        if isinstance(constant, types.CodeType | tuple):
            pending += constant.co_consts if isinstance(constant, types.CodeType) else constant
        elif isinstance(constant, str) and constant == ALL:
            return True
    return False

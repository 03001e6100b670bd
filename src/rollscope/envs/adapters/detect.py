"""Telling an env's kind without running it."""

import inspect
import types
from typing import Any

from gymnasium.vector import VectorEnv

from rollscope.envs.adapters.aec import PettingZooTurns
from rollscope.envs.adapters.base import Adapter, unwrapped
from rollscope.envs.adapters.multi_agent import ALL, DictAgents, PettingZooParallel, known_agents
from rollscope.envs.adapters.reset_step import keyed
from rollscope.envs.adapters.single_agent import SingleAgent
from rollscope.envs.wrapper_chain import class_names, layers
from rollscope.errors import ConfigError

_TURNS_AS_PARALLEL = "turn_based_aec_to_parallel_wrapper"


def adapter_for(env: Any) -> Adapter:
    """Return the adapter of an env's kind. A dict-style env with shared spaces may show itself only at its reset."""
    if hasattr(type(env), "__rollscope_adapter__"):
        adapter: Adapter = env.__rollscope_adapter__()
        return adapter
    if type(env).__name__ == _TURNS_AS_PARALLEL:
        # It asks every agent for an action in every step and uses one, so the game inside it is played instead.
        return PettingZooTurns(env.aec_env)
    kind = _adapter_class(env)
    if kind is PettingZooParallel and any(_TURNS_AS_PARALLEL in class_names(type(each)) for each in layers(env)):
        raise ConfigError(
            f"{type(env).__name__} wraps turn_based_aec_to_parallel, which drops the actions of all agents but one. "
            "Pass the AEC env itself, with any wrappers round that: rollscope plays turn-based envs as they are."
        )
    return kind(env)


def has_many_agents(env: Any) -> bool:
    """Say whether an env shows, before its reset, that it has many agents."""
    return _adapter_class(env) is not SingleAgent


def _adapter_class(env: Any) -> type[Adapter]:
    kinds = class_names(type(env))
    space = getattr(env, "observation_space", None)
    if "AECEnv" in kinds or (hasattr(type(env), "agent_iter") and hasattr(type(env), "observe")):
        return PettingZooTurns
    if "ParallelEnv" in kinds:
        return PettingZooParallel
    if "MultiAgentEnv" in kinds or (_spaces_may_be_by_agent(env) and _mentions_all(env)):
        return DictAgents
    if callable(space) and hasattr(env, "possible_agents"):
        return PettingZooParallel
    if getattr(env, "observation_spaces", None) or (space is None and hasattr(env, "get_observation_space")):
        return DictAgents
    return SingleAgent


def refuse_foreign_vector(env: Any) -> None:
    """Raise for a batch of envs that does not keep to the interface of Gymnasium's vector envs."""
    inner = unwrapped(env)
    if isinstance(env, VectorEnv):
        if getattr(inner, "is_async", False) is True:
            raise ConfigError(
                "This pool answers for only some of its envs in each step, and rollscope steps all of them together. "
                "Remove its batch_size."
            )
        if getattr(env, "single_observation_space", None) is not None:
            return
    elif not (isinstance(inner, VectorEnv) or class_names(type(inner)) & {"VecEnv", "VectorEnv"}):
        return
    # Layers with no `num_envs` are the copies inside it.
    names = [type(layer).__name__ for layer in layers(env) if hasattr(layer, "num_envs")] or [type(env).__name__]
    raise ConfigError(
        f"This vector env ({', '.join(dict.fromkeys(names))}) does not have the interface of Gymnasium's. "
        "Pass one env, or a function that makes one, with no vector wrappers. rollscope makes rollout.envs copies "
        "of it, plays multi-agent envs as they are, and normalises observations and rewards itself."
    )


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

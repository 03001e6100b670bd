"""Picking the adapter for an env, without running the env.

Other libraries' classes are recognised by name, so that none of those libraries has to be imported.
"""

import inspect
import types
from typing import Any

from gymnasium.vector import VectorEnv

from rollscope.envs.adapters.aec import PettingZooTurns
from rollscope.envs.adapters.agent_spaces import entries_of, known_agents
from rollscope.envs.adapters.base import Adapter, unwrapped
from rollscope.envs.adapters.multi_agent import ALL, DictAgents, PettingZooParallel
from rollscope.envs.adapters.single_agent import SingleAgent
from rollscope.envs.wrapper_chain import class_names, layers
from rollscope.errors import ConfigError

# PettingZoo's wrapper that shows a turn-based env as a parallel one.
_TURNS_AS_PARALLEL = "turn_based_aec_to_parallel_wrapper"
# The base classes of the vector envs of Stable-Baselines3 and of the old gym.
_FOREIGN_VECTOR_CLASSES = {"VecEnv", "VectorEnv"}


def adapter_for(env: Any) -> Adapter:
    """Return a new adapter of the env's kind."""
    if has_own_adapter(env):
        adapter: Adapter = env.__rollscope_adapter__()
        return adapter
    if type(env).__name__ == _TURNS_AS_PARALLEL:
        # It asks every agent for an action in every step and uses only one, so the env inside it is driven instead.
        return PettingZooTurns(env.aec_env)

    adapter_class = _adapter_class(env)
    if adapter_class is PettingZooParallel:
        _refuse_wrapped_turns_as_parallel(env)
    return adapter_class(env)


def _adapter_class(env: Any) -> type[Adapter]:
    """Return the class of adapter that suits an env. The first test that matches wins, so the surest come first.

    A dict-style env whose agents share their spaces may match none. `SingleAgent` notices that at the first reset.
    """
    env_class = type(env)
    base_names = class_names(env_class)
    observation_space = getattr(env, "observation_space", None)

    if "AECEnv" in base_names or (hasattr(env_class, "agent_iter") and hasattr(env_class, "observe")):
        return PettingZooTurns
    if "ParallelEnv" in base_names:
        return PettingZooParallel
    if "MultiAgentEnv" in base_names:
        return DictAgents
    if _spaces_may_be_by_agent(env) and _code_mentions_all(env):
        return DictAgents
    if callable(observation_space) and hasattr(env, "possible_agents"):
        return PettingZooParallel
    if getattr(env, "observation_spaces", None):
        return DictAgents
    if observation_space is None and hasattr(env, "get_observation_space"):
        return DictAgents
    return SingleAgent


def has_own_adapter(env: Any) -> bool:
    """Say whether an env brings its own adapter. Its class is asked, since a wrapper may pass unknown names on."""
    return hasattr(type(env), "__rollscope_adapter__")


def has_many_agents(env: Any) -> bool:
    """Say whether an env shows, before its reset, that it has many agents."""
    return _adapter_class(env).multi_agent


def _spaces_may_be_by_agent(env: Any) -> bool:
    """Say whether the observation space is a function, or a Dict with a key that could be an agent's id."""
    observation_space = getattr(env, "observation_space", None)
    if callable(observation_space):
        return True
    observation_keys = list(entries_of(observation_space))
    action_keys = list(entries_of(getattr(env, "action_space", None)))
    possible_ids = action_keys + known_agents(unwrapped(env))
    return any(agent in observation_keys for agent in possible_ids)


def _code_mentions_all(env: Any) -> bool:
    """Say whether the text "__all__" is written in any of an env's methods.

    Before a step, nothing else tells a Dict space that is keyed by agent from one agent's Dict space.
    """
    methods = _methods_of(type(env)) + _methods_of(type(unwrapped(env)))
    return any(_holds_all(getattr(method, "__code__", None)) for method in methods)


def _methods_of(env_class: type) -> list[Any]:
    """Return the functions that a class and its bases define, with any decorators taken off."""
    functions = []
    for base in env_class.__mro__:
        for member in vars(base).values():
            if isinstance(member, types.FunctionType):
                # A decorator keeps the method in `__wrapped__`, or else in its closure.
                closure_values = inspect.getclosurevars(member).nonlocals.values()
                functions.append(member)
                functions.extend(value for value in closure_values if isinstance(value, types.FunctionType))
    return [inspect.unwrap(function) for function in functions]


def _holds_all(constant: object) -> bool:
    """Say whether compiled code, or one of its constants, is or contains the text "__all__"."""
    if isinstance(constant, types.CodeType):
        return _holds_all(constant.co_consts)
    if isinstance(constant, tuple):
        return any(_holds_all(item) for item in constant)
    return isinstance(constant, str) and constant == ALL


def _refuse_wrapped_turns_as_parallel(env: Any) -> None:
    if any(_TURNS_AS_PARALLEL in class_names(type(layer)) for layer in layers(env)):
        raise ConfigError(
            f"{type(env).__name__} wraps turn_based_aec_to_parallel, which drops the actions of all agents but one. "
            "Pass the AEC env itself, with any wrappers round that: rollscope plays turn-based envs as they are."
        )


def refuse_foreign_vector(env: Any) -> None:
    """Raise ConfigError for a batch of envs that does not keep to the interface of Gymnasium's vector envs."""
    inner = unwrapped(env)
    if isinstance(env, VectorEnv):
        if getattr(inner, "is_async", False) is True:
            raise ConfigError(
                "This pool answers for only some of its envs in each step, and rollscope steps all of them together. "
                "Remove its batch_size."
            )
        # SuperSuit's vector envs inherit from Gymnasium's class, but lack this.
        is_foreign = getattr(env, "single_observation_space", None) is None
    else:
        is_foreign = not _FOREIGN_VECTOR_CLASSES.isdisjoint(class_names(type(inner)))

    if is_foreign:
        raise ConfigError(
            f"This vector env ({', '.join(_vector_layer_names(env))}) does not have the interface of Gymnasium's. "
            "Pass one env, or a function that makes one, with no vector wrappers. rollscope makes rollout.envs copies "
            "of it, plays multi-agent envs as they are, and normalises observations and rewards itself."
        )


def _vector_layer_names(env: Any) -> list[str]:
    """Return the class names of a vector env and its wrappers, each once."""
    # The layers that have no `num_envs` are the copies inside it.
    names = [type(layer).__name__ for layer in layers(env) if hasattr(layer, "num_envs")]
    return list(dict.fromkeys(names)) or [type(env).__name__]

"""Refusing wrappers that normalise by running statistics.

Each copy of such a wrapper learns statistics of its own, and no checkpoint holds them. An evaluation, a replay, a
resumed run and a loaded policy would all see other observations than training did, and scaled rewards are no score.
"""

import numbers
import re
from collections.abc import Iterator
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from rollscope.envs.wrapper_chain import attributes, held_envs, layers
from rollscope.errors import ConfigError

# What hand-written statistics call their spread and their count, after a prefix such as `obs_` that they share.
_SPREADS = ("var", "variance", "std", "m2")
_COUNTS = ("count", "n")
# Gymnasium's two wrappers by the attribute that each has, for envs that can be asked only by name.
_GYMNASIUM_WRAPPERS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}


def refuse_running_statistics(env: Any) -> None:
    """Raise if the env, or a copy inside it, has such a wrapper and it has not been frozen."""
    if names := list(dict.fromkeys(_culprits(env))):
        raise ConfigError(
            f"The env is wrapped in {' and '.join(names)}, whose running statistics differ between copies of the env "
            "and are not saved, so scores and loaded policies would be wrong. Remove that wrapping: rollscope "
            "normalises observations and rewards itself, and saves the statistics with the policy. "
            "To keep a wrapper whose statistics are fixed, set its `update_running_mean` to False."
        )


def _culprits(env: Any) -> Iterator[str]:
    for layer in layers(env):
        if isinstance(layer, AsyncVectorEnv):
            yield from _culprits_in_processes(layer)
        elif _is_wrapper(layer) and _keeps_statistics(layer) and not _is_frozen(layer):
            yield type(layer).__name__


def _is_wrapper(layer: Any) -> bool:
    """Tell a wrapper from an env that holds a simulator, which may have reset() and step() too but has no spaces."""
    return any(
        name in attributes(inner) or hasattr(type(inner), name)
        for inner in held_envs(layer)
        for name in ("action_space", "action_spaces")
    )


def _keeps_statistics(wrapper: Any) -> bool:
    candidates = [wrapper]
    envs = set(map(id, held_envs(wrapper)))
    for value in attributes(wrapper).values():
        if type(value) is dict:
            # Statistics by agent or by field.
            candidates.extend(list(value.values())[:1])
        elif id(value) not in envs:
            candidates.append(value)
    return any(map(_is_statistics, candidates))


def _is_statistics(value: Any) -> bool:
    if re.match(r"Running(Mean|Stat)", type(value).__name__):
        return True
    named = {str(name).lower().lstrip("_"): each for name, each in attributes(value).items()}
    for prefix in [name.removesuffix("mean") for name in named if name.endswith("mean")]:
        counts = [named.get(start + word) for start in (prefix, "") for word in _COUNTS]
        # Fixed statistics have no count, or one of the data that they were taken from.
        starts_empty = any(isinstance(count, numbers.Real) and count <= 1 for count in counts)
        if starts_empty and any(prefix + word in named for word in _SPREADS):
            return True
    return False


def _is_frozen(wrapper: Any) -> bool:
    # Some wrappers hand unknown names on to the env inside, whose answer would not be this wrapper's.
    own = "update_running_mean" in attributes(wrapper) or hasattr(type(wrapper), "update_running_mean")
    return own and not wrapper.update_running_mean


def _culprits_in_processes(vector: AsyncVectorEnv) -> Iterator[str]:
    def have(name: str) -> tuple[bool, ...]:
        return vector.call("has_wrapper_attr", name)

    names = [wrapper for name, wrapper in _GYMNASIUM_WRAPPERS.items() if any(have(name))]
    # Asking a copy for an attribute that it lacks would end its process.
    if names and (not all(have("update_running_mean")) or any(vector.get_attr("update_running_mean"))):
        yield from names

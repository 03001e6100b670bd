"""Refusing wrappers that normalise by running statistics.

Each copy of such a wrapper learns statistics of its own, and no checkpoint holds them. An evaluation, a replay, a
resumed run and a loaded policy would all see other observations than training did, and scaled rewards are no score.
"""

import numbers
import re
from collections.abc import Mapping
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from rollscope.envs.wrapper_chain import attributes, held_envs, layers
from rollscope.errors import ConfigError

# What hand-written statistics call their spread and their count, after a prefix such as `obs_` that they share.
_SPREAD_NAMES = ("var", "variance", "std", "m2")
_COUNT_NAMES = ("count", "n")
# Gymnasium's two wrappers, by the attribute that each has, for envs in other processes that can be asked only by name.
_GYMNASIUM_WRAPPERS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}
# Gymnasium's wrappers stop updating their statistics when this attribute is false.
_UPDATE_SWITCH = "update_running_mean"


def refuse_running_statistics(env: object) -> None:
    """Raise ConfigError if the env, or a copy inside it, has such a wrapper and that has not been frozen."""
    names = []
    for layer in layers(env):
        if isinstance(layer, AsyncVectorEnv):
            names += _updating_wrappers_in_processes(layer)
        elif _is_wrapper(layer) and _keeps_statistics(layer) and not _is_frozen(layer):
            names.append(type(layer).__name__)

    if names:
        listed = " and ".join(dict.fromkeys(names))
        raise ConfigError(
            f"The env is wrapped in {listed}, whose running statistics differ between copies of the env "
            "and are not saved, so scores and loaded policies would be wrong. Remove that wrapping: rollscope "
            "normalises observations and rewards itself, and saves the statistics with the policy. "
            "To keep a wrapper whose statistics are fixed, set its `update_running_mean` to False."
        )


def _has_own(value: object, name: str) -> bool:
    """Like `hasattr`, but a wrapper cannot hand the question on to the env inside it."""
    return name in attributes(value) or hasattr(type(value), name)


def _is_wrapper(layer: object) -> bool:
    """Tell a wrapper from an env that holds a simulator, which may have reset() and step() too but has no spaces."""
    return any(_has_own(inner, "action_space") or _has_own(inner, "action_spaces") for inner in held_envs(layer))


def _is_frozen(wrapper: object) -> bool:
    return _has_own(wrapper, _UPDATE_SWITCH) and not getattr(wrapper, _UPDATE_SWITCH)


def _keeps_statistics(wrapper: object) -> bool:
    """Say whether a wrapper has running statistics, in its own attributes or in an object that it holds."""
    env_ids = {id(env) for env in held_envs(wrapper)}
    candidates = [wrapper]
    for value in attributes(wrapper).values():
        if type(value) is dict:
            # Statistics may be kept by agent or by field, and then the first entry stands for all.
            if value:
                candidates.append(next(iter(value.values())))
        elif id(value) not in env_ids:
            candidates.append(value)
    return any(_is_statistics(candidate) for candidate in candidates)


def _is_statistics(value: object) -> bool:
    """Say whether an object is named like `RunningMeanStd`, or has a mean, a spread and a count that starts empty."""
    if re.match(r"Running(Mean|Stat)", type(value).__name__):
        return True

    members = {str(name).lower().lstrip("_"): member for name, member in attributes(value).items()}
    prefixes = [name.removesuffix("mean") for name in members if name.endswith("mean")]
    for prefix in prefixes:
        has_spread = any(prefix + name in members for name in _SPREAD_NAMES)
        # Fixed statistics have no count, or the count of the data that they were taken from.
        if has_spread and (_has_empty_count(members, prefix) or _has_empty_count(members, "")):
            return True
    return False


def _has_empty_count(members: Mapping[str, Any], prefix: str) -> bool:
    counts = [members.get(prefix + name) for name in _COUNT_NAMES]
    return any(isinstance(count, numbers.Real) and count <= 1 for count in counts)


def _updating_wrappers_in_processes(vector: AsyncVectorEnv) -> list[str]:
    """Return the names of Gymnasium's normalising wrappers in a vector env's copies, unless all are frozen."""
    names = []
    for attribute, wrapper_name in _GYMNASIUM_WRAPPERS.items():
        if any(vector.call("has_wrapper_attr", attribute)):
            names.append(wrapper_name)
    if not names:
        return []

    # Asking a copy for an attribute that it lacks would end its process.
    all_have_switch = all(vector.call("has_wrapper_attr", _UPDATE_SWITCH))
    all_frozen = all_have_switch and not any(vector.get_attr(_UPDATE_SWITCH))
    return [] if all_frozen else names

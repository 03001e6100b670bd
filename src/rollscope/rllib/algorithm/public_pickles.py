"""Pickling this package's code by its public names, so that a release with another layout can load it."""

import operator
import pkgutil
import types
from collections.abc import Callable
from typing import Any

from rollscope.rllib.config.algorithm_config import NotProvided, PPOConfig, SettingsDict
from rollscope.rllib.data.unsupported import is_stand_in, stand_in
from rollscope.rllib.envs.classes import copied_env, make_multi_agent
from rollscope.rllib.names import PACKAGE, stored_reference

# What `__reduce__` returns: a function, its arguments, and perhaps some state.
Reduction = tuple[Any, ...]


class CallOnLoad:
    """An object that is unpickled as the result of `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self._function = function
        self._arguments = arguments

    def __reduce__(self) -> Reduction:
        return self._function, self._arguments


def public_reduction(value: object) -> Reduction | None:
    """Return how to rebuild a part of this package from public names alone. For any other value, return None."""
    if value is NotProvided:
        return pkgutil.resolve_name, (f"{PACKAGE}:NotProvided",)
    if not isinstance(value, type | types.FunctionType):
        return None
    if is_stand_in(value):
        return stand_in, (vars(value)["__rllib_name__"],)
    if copied_env(value):
        return make_multi_agent, (copied_env(value),)
    if not str(value.__module__).startswith(f"{PACKAGE}."):
        return None
    reference = stored_reference(value)
    if reference is not None:
        return pkgutil.resolve_name, (reference,)
    if value is SettingsDict:
        # Programs know this class only as that of `PPOConfig().to_dict()`.
        return type, (CallOnLoad(operator.methodcaller("to_dict"), CallOnLoad(PPOConfig)),)
    return None

"""From the `env_config` setting to the keyword arguments of one env's constructor."""

import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rollscope.envs.adapters.base import Context
from rollscope.envs.argument_copies import own_copy
from rollscope.envs.signatures import takes_any_keyword
from rollscope.errors import ConfigError, suggest
from rollscope.utils.imports import parameters

# The parameters that rollscope fills in itself.
_SUPPLIED = ("context", "render_mode")
# A constructor whose only parameter has one of these names takes the whole of `env_config` as one dict.
_WHOLE_CONFIG_NAMES = ("config", "env_config")


def constructor_arguments(
    constructor: Callable[..., Any], env_config: Mapping[str, Any], context: Context, spec: EnvSpec | None = None
) -> dict[str, Any]:
    """Return the keyword arguments for one env, which is free to change them.

    Args:
        constructor: The class or function that makes the env.
        env_config: The user's arguments.
        context: Which copy this is. It is passed only if the constructor names a parameter `context`.
        spec: The env's entry in Gymnasium's registry, if it was named by an id.

    Raises:
        ConfigError: If `env_config` has a key that the constructor does not take.
    """
    arguments: dict[str, Any] = own_copy(dict(env_config))
    config_name = _whole_config_parameter(constructor)
    registered_arguments = spec.kwargs if spec is not None else {}

    if config_name is not None and config_name not in arguments and config_name not in registered_arguments:
        arguments = {config_name: arguments}
    else:
        _refuse_unknown_keys(constructor, arguments, is_registered=spec is not None)

    if "context" in parameters(constructor):
        arguments.setdefault("context", context)
    return arguments


def _users_parameters(constructor: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the constructor's parameters that are the user's to fill."""
    return [parameter for name, parameter in parameters(constructor).items() if name not in _SUPPLIED]


def _whole_config_parameter(constructor: Callable[..., Any]) -> str | None:
    """Return the name of the parameter that takes all of `env_config` as one dict, if the constructor has one."""
    candidates = _users_parameters(constructor)
    if len(candidates) != 1:
        return None
    (only,) = candidates
    if only.name in _WHOLE_CONFIG_NAMES and only.kind is not inspect.Parameter.VAR_KEYWORD:
        return only.name
    return None


def _refuse_unknown_keys(constructor: Callable[..., Any], arguments: Mapping[str, Any], is_registered: bool) -> None:
    if takes_any_keyword(constructor):
        return
    allowed = set(parameters(constructor))
    # Anything but a plain function that shows no parameters may be compiled code, which hides them.
    if not allowed and not isinstance(constructor, types.FunctionType):
        return
    if is_registered:
        # `gymnasium.make` takes this one itself.
        allowed.add("max_episode_steps")

    unknown = arguments.keys() - allowed
    if unknown:
        key = min(unknown)
        names = [parameter.name for parameter in _users_parameters(constructor)]
        raise ConfigError(f"env_config has {key!r}, which the env does not take. {suggest(key, names)}")

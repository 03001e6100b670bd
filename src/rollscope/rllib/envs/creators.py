"""From the `env` setting (a class, a function or a name) to a function that makes the env."""

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rollscope.envs import headless
from rollscope.errors import ConfigError, brief, suggest
from rollscope.rllib.data.api_stack import is_early
from rollscope.rllib.envs import registry
from rollscope.rllib.envs.gymnasium_ids import find_spec
from rollscope.rllib.envs.old_gym import from_gymnasium
from rollscope.utils.imports import parameters

Creator = Callable[[Any], Any]


def find_creator(env: Any) -> Creator:
    """Return a function of the `env_config` that makes the env, and that other processes can run."""
    if isinstance(env, str):
        return registry.find(registry.ENVS, env) or _by_id(env)
    if not callable(env):
        raise ConfigError(
            f"env is {brief(env)}. Give its class, or a name from register_env, since several copies are made."
        )
    if parameters(env):
        return env
    return functools.partial(_without_settings, env)


def _without_settings(make: Callable[[], Any], settings: Any) -> Any:
    return make()


def _by_id(name: str) -> Creator:
    """Return the creator for an id of gym or Gymnasium, `module:id`, or the dotted name of a class."""
    module, _, env_id = name.rpartition(":")
    if module:
        # Importing it registers the id.
        importlib.import_module(module)
    old_specs = _old_gym_specs()
    if env_id in old_specs and env_id not in gymnasium.registry:
        return functools.partial(_make_old, old_specs[env_id])
    spec = find_spec(env_id)
    if spec:
        make = from_gymnasium if is_early() else make_registered
        return functools.partial(make, spec)
    package, _, attribute = name.rpartition(".")
    if package and attribute.isidentifier():
        return find_creator(getattr(importlib.import_module(package), attribute))
    known = [*registry.names(registry.ENVS), *gymnasium.registry]
    raise ConfigError(f"No env is registered as {name!r}. {suggest(name, known, limit=8)} See tune.register_env.")


def _old_gym_specs() -> Mapping[str, Any]:
    """Return the old gym's specs by id, if the program has imported it."""
    gym_envs = getattr(sys.modules.get("gym"), "envs", None)
    old_registry = getattr(gym_envs, "registry", {})
    # In early releases the registry is an object that holds the dict.
    return getattr(old_registry, "env_specs", old_registry)


def _make_old(spec: Any, settings: Mapping[str, Any]) -> Any:
    return spec.make(**settings)


def make_registered(spec: EnvSpec, settings: Mapping[str, Any]) -> Any:
    """Make the env of one of Gymnasium's specs, with `settings` as its keyword arguments."""
    with headless.drivers_if(settings.get("render_mode") == "rgb_array"):
        return gymnasium.make(spec, **{"disable_env_checker": True, **settings})

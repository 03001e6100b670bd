"""The `wrappers` setting: from its entries to wrappers round an env."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from rollscope.envs import headless
from rollscope.envs.adapters.detect import has_many_agents, has_own_adapter
from rollscope.envs.argument_copies import own_copy
from rollscope.envs.signatures import takes_any_keyword
from rollscope.envs.wrapper_chain import class_names, has_reset_and_step
from rollscope.errors import ConfigError, brief, suggest
from rollscope.utils.imports import parameters, resolve

_FORMS_ADVICE = "Give a class or a function of the env, module:name, or a table with `class` and its arguments."
# The base classes of PettingZoo's wrappers, each with the class of env that it wraps.
_PETTINGZOO_WRAPPERS = {"BaseWrapper": "AECEnv", "BaseParallelWrapper": "ParallelEnv"}


@dataclass(frozen=True)
class WrapperSpec:
    """One entry of `wrappers`."""

    constructor: Callable[..., Any]
    """A class or function that takes the env first, and returns it wrapped."""
    arguments: Mapping[str, Any]
    """Its other arguments."""

    @classmethod
    def from_entry(cls, entry: Any) -> "WrapperSpec":
        """Find an entry's class or function and check its arguments, without making an env.

        Args:
            entry: A class or function, its `module:name`, or a table with one of those under `class`, and arguments.
        """
        table = dict(entry) if isinstance(entry, Mapping) else {"class": entry}
        reference = table.pop("class", None)
        if isinstance(reference, str) and ":" not in reference:
            example = f"gymnasium.wrappers:{reference}" if hasattr(gymnasium.wrappers, reference) else "module:name"
            raise ConfigError(f"wrappers holds {reference!r}, which does not say where it is from. Write {example}.")
        constructor = resolve(reference)
        if not callable(constructor):
            raise ConfigError(f"wrappers holds {brief(entry)}. {_FORMS_ADVICE}")

        accepted = parameters(constructor)
        arguments = {name: _convert_for(accepted.get(name), value) for name, value in table.items()}
        spec = cls(constructor, arguments)
        spec.check_arguments()
        return spec

    @property
    def name(self) -> str:
        """What messages call the wrapper."""
        return getattr(_without_partial(self.constructor), "__name__", type(self.constructor).__name__)

    def check_arguments(self) -> None:
        """Raise ConfigError if the constructor cannot be called with an env and these arguments."""
        accepted = parameters(self.constructor)
        if not accepted:
            # Compiled code hides its parameters.
            return

        unknown = self.arguments.keys() - accepted.keys()
        if unknown and not takes_any_keyword(self.constructor):
            name = min(unknown)
            names_after_env = list(accepted)[1:]
            raise ConfigError(f"In wrappers, {self.name} takes no argument {name!r}. {suggest(name, names_after_env)}")
        try:
            inspect.signature(self.constructor).bind(None, **self.arguments)
        except TypeError as error:
            message = f"In wrappers, {self.name} cannot be called on an env: {error}. {_FORMS_ADVICE}"
            raise ConfigError(message) from None

    def wrap(self, env: Any) -> Any:
        """Return the env inside this wrapper, or raise ConfigError if the wrapper is for another kind of env."""
        mismatch = _explain_mismatch(_without_partial(self.constructor), env)
        if mismatch is not None:
            raise ConfigError(f"wrappers holds {self.name}, {mismatch}")

        try:
            # A wrapper that observes pictures draws one in its constructor.
            with headless.drivers_if(getattr(env, "render_mode", None)):
                wrapped = self.constructor(env, **own_copy(self.arguments))
        except Exception as error:
            error.add_note(f"Raised by {self.name}, from the wrappers setting.")
            raise
        if not has_reset_and_step(wrapped):
            raise ConfigError(f"In wrappers, {self.name} gave {brief(wrapped)}. It must return the wrapped env.")
        return wrapped


def _without_partial(constructor: object) -> object:
    """Return the class or function inside a `functools.partial`, and anything else as it is."""
    return getattr(constructor, "func", constructor)


def _convert_for(parameter: inspect.Parameter | None, value: Any) -> Any:
    """Turn a list into a tuple, or a `module:name` into a function, if the parameter asks for one. TOML has neither."""
    if parameter is None:
        return value
    annotation = str(parameter.annotation).lower()
    wants_tuple = parameter.name == "shape" or ("tuple" in annotation and "list" not in annotation)
    if isinstance(value, list) and wants_tuple:
        return tuple(value)
    if isinstance(value, str) and ":" in value and "callable" in annotation:
        return resolve(value)
    return value


def _explain_mismatch(wrapper: object, env: Any) -> str | None:
    """Say why a wrapper cannot go round this env, in words that follow the wrapper's name. Return None if it can."""
    env_name = type(env).__name__
    if has_own_adapter(env):
        return f"but {env_name} is driven by its own adapter, which takes no wrappers. Remove it."
    if not isinstance(wrapper, type):
        # Nothing shows which kind of env a function is for.
        return None
    if issubclass(wrapper, VectorWrapper) and not isinstance(env, VectorEnv):
        return "which wraps vector envs, but this is one env. Use the wrapper for single envs."
    if issubclass(wrapper, gymnasium.Wrapper):
        return _explain_gymnasium_mismatch(wrapper, env)

    for wrapper_base, interface in _PETTINGZOO_WRAPPERS.items():
        wraps_interface = {wrapper_base, interface} <= class_names(wrapper)
        if wraps_interface and interface not in class_names(type(env)):
            return f"which wraps a PettingZoo {interface}, and {env_name} is not one."
    return None


def _explain_gymnasium_mismatch(wrapper: type, env: Any) -> str | None:
    if isinstance(env, VectorEnv):
        advice = "a VectorWrapper"
        if hasattr(gymnasium.wrappers.vector, wrapper.__name__):
            advice = f"gymnasium.wrappers.vector:{wrapper.__name__}"
        return f"which wraps one env, but this is a vector env. Use {advice}, or pass one env for rollscope to copy."

    # A user's own subclass may know about agents, but Gymnasium's wrappers would take their dicts for one agent's.
    is_from_gymnasium = wrapper.__module__.startswith("gymnasium.")
    if has_many_agents(env) and (is_from_gymnasium or not isinstance(env, gymnasium.Env)):
        return (
            "which wraps single-agent envs, but this env has many agents. "
            "Use a wrapper that is written for its interface, such as PettingZoo's or SuperSuit's."
        )
    if not isinstance(env, gymnasium.Env):
        return f"which wraps a gymnasium.Env, and {type(env).__name__} is not one. Use a wrapper of its own library."
    return None

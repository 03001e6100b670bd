"""The `wrappers` setting: from its entries to wrappers round an env."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from rollscope.envs import headless
from rollscope.envs.adapters.detect import has_many_agents
from rollscope.envs.argument_copies import own_copy
from rollscope.envs.wrapper_chain import class_names
from rollscope.errors import ConfigError, brief, suggest
from rollscope.utils.imports import parameters, resolve

_FORMS = "Give a class or a function of the env, module:name, or a table with `class` and its arguments."


@dataclass(frozen=True)
class Wrapping:
    """One entry of `wrappers`: a class or function that takes the env first, and its other arguments."""

    code: Callable[..., Any]
    arguments: Mapping[str, Any]

    @classmethod
    def of(cls, entry: Any) -> "Wrapping":
        """Find an entry's code and check its arguments, without making an env."""
        given = dict(entry) if isinstance(entry, Mapping) else {"class": entry}
        named = given.pop("class", None)
        if isinstance(named, str) and ":" not in named:
            example = f"gymnasium.wrappers:{named}" if hasattr(gymnasium.wrappers, named) else "module:name"
            raise ConfigError(f"wrappers holds {named!r}, which does not say where it is from. Write {example}.")
        code = resolve(named)
        if not callable(code):
            raise ConfigError(f"wrappers holds {brief(entry)}. {_FORMS}")
        known = parameters(code)
        wrapping = cls(code, {name: _as_annotated(value, known.get(name)) for name, value in given.items()})
        wrapping._check_arguments()
        return wrapping

    @property
    def name(self) -> str:
        """What messages call the wrapper."""
        return getattr(getattr(self.code, "func", self.code), "__name__", type(self.code).__name__)

    def _check_arguments(self) -> None:
        known = parameters(self.code)
        if not known:
            return
        if not any(each.kind is each.VAR_KEYWORD for each in known.values()):
            for name in sorted(self.arguments.keys() - known.keys()):
                advice = suggest(name, list(known)[1:])
                raise ConfigError(f"In wrappers, {self.name} takes no argument {name!r}. {advice}")
        try:
            inspect.signature(self.code).bind(None, **self.arguments)
        except TypeError as error:
            raise ConfigError(f"In wrappers, {self.name} cannot be called on an env: {error}. {_FORMS}") from None

    def around(self, env: Any) -> Any:
        """Return the env inside this wrapper."""
        if reason := self._misfit(env):
            raise ConfigError(f"wrappers holds {self.name}, {reason}")
        try:
            with headless.drivers_if(getattr(env, "render_mode", None)):
                wrapped = self.code(env, **own_copy(self.arguments))
        except Exception as error:
            error.add_note(f"Raised by {self.name}, from the wrappers setting.")
            raise
        if not (hasattr(wrapped, "reset") and hasattr(wrapped, "step")):
            raise ConfigError(f"In wrappers, {self.name} gave {brief(wrapped)}. It must return the wrapped env.")
        return wrapped

    def _misfit(self, env: Any) -> str | None:
        """Say why this wrapper cannot go round an env of this kind, if it cannot."""
        if hasattr(type(env), "__rollscope_adapter__"):
            return f"but {type(env).__name__} is driven by its own adapter, which takes no wrappers. Remove it."
        kind = getattr(self.code, "func", self.code)
        if not isinstance(kind, type):
            return None
        if issubclass(kind, VectorWrapper) and not isinstance(env, VectorEnv):
            return "which wraps vector envs, but this is one env. Use the wrapper for single envs."
        if issubclass(kind, gymnasium.Wrapper):
            return _gymnasium_misfit(kind, env)
        for base, interface in (("BaseWrapper", "AECEnv"), ("BaseParallelWrapper", "ParallelEnv")):
            if {base, interface} <= class_names(kind) and interface not in class_names(type(env)):
                return f"which wraps a PettingZoo {interface}, and {type(env).__name__} is not one."
        return None


def _gymnasium_misfit(kind: type, env: Any) -> str | None:
    if isinstance(env, VectorEnv):
        twin = kind.__name__ if hasattr(gymnasium.wrappers.vector, kind.__name__) else None
        other = f"gymnasium.wrappers.vector:{twin}" if twin else "a VectorWrapper"
        return f"which wraps one env, but this is a vector env. Use {other}, or pass one env for rollscope to copy."
    # A user's own subclass may know about agents, but Gymnasium's wrappers would take their dicts for one agent's.
    from_gymnasium = kind.__module__.startswith("gymnasium.")
    if has_many_agents(env) and (from_gymnasium or not isinstance(env, gymnasium.Env)):
        return (
            "which wraps single-agent envs, but this env has many agents. "
            "Use a wrapper that is written for its interface, such as PettingZoo's or SuperSuit's."
        )
    if not isinstance(env, gymnasium.Env):
        return f"which wraps a gymnasium.Env, and {type(env).__name__} is not one. Use a wrapper of its own library."
    return None


def _as_annotated(value: Any, parameter: inspect.Parameter | None) -> Any:
    """TOML has no tuples or functions, so give a list or a `module:name` as the one that the parameter asks for."""
    if parameter is None:
        return value
    annotation = str(parameter.annotation).lower()
    wants_tuple = parameter.name == "shape" or ("tuple" in annotation and "list" not in annotation)
    if isinstance(value, list) and wants_tuple:
        return tuple(value)
    if isinstance(value, str) and ":" in value and "callable" in annotation:
        return resolve(value)
    return value

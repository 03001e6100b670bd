"""Looking inside an env's wrappers, whichever library made them, without running any of their code."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

# Python is slower to reach an object's attributes once its `__dict__` has been read, and these hold nothing to find.
_STOCK_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


def attributes(value: Any) -> Mapping[str, Any]:
    """Return an object's own attributes. Unlike `getattr`, this never asks a wrapped env or a remote simulator."""
    if type(value) in _STOCK_WRAPPERS:
        return {"env": value.env}
    try:
        return object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}


def _is_env(value: Any) -> bool:
    return hasattr(type(value), "reset") and hasattr(type(value), "step")


def held_envs(env: Any) -> list[Any]:
    """Return the envs in an env's attributes: the one that a wrapper wraps, or a vector env's list of them."""
    held = []
    for value in attributes(env).values():
        if _is_env(value):
            held.append(value)
        elif type(value) in (list, tuple) and value and _is_env(value[0]):
            held.extend(value)
    return held


def layers(env: Any) -> Iterator[Any]:
    """Yield an env and every env inside it, outermost first."""
    pending = [env]
    seen = {id(env)}
    for layer in pending:
        yield layer
        for inner in held_envs(layer):
            if id(inner) not in seen:
                seen.add(id(inner))
                pending.append(inner)


def class_names(kind: type) -> set[str]:
    """Return the names of a class and its bases, which tell a library's envs without importing the library."""
    return {base.__name__ for base in kind.__mro__}

"""Looking inside an env's wrappers, whichever library made them, without running any of their code."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

# CPython is slower to reach an object's attributes once its `__dict__` has been read. These wrappers run on every step
# of most envs, and hold nothing worth finding but the env, so theirs is never read.
_STOCK_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


def attributes(value: Any) -> Mapping[str, Any]:
    """Return an object's own attributes. Unlike `getattr`, this never asks a wrapped env or a remote simulator."""
    if type(value) in _STOCK_WRAPPERS:
        return {"env": value.env}
    try:
        return object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}


def has_reset_and_step(value: object) -> bool:
    """Say whether an object looks like an env. Pass its class to be sure that none of its code runs."""
    return hasattr(value, "reset") and hasattr(value, "step")


def held_envs(env: object) -> list[Any]:
    """Return the envs in an env's attributes: the one that a wrapper wraps, or a vector env's list of them."""
    held = []
    for value in attributes(env).values():
        if has_reset_and_step(type(value)):
            held.append(value)
        elif type(value) in (list, tuple) and value and has_reset_and_step(type(value[0])):
            held.extend(value)
    return held


def layers(env: object) -> Iterator[Any]:
    """Yield an env and every env inside it, outermost first, and each only once."""
    pending = deque([env])
    seen_ids = {id(env)}
    while pending:
        layer = pending.popleft()
        yield layer
        for inner in held_envs(layer):
            if id(inner) not in seen_ids:
                seen_ids.add(id(inner))
                pending.append(inner)


def class_names(cls: type) -> set[str]:
    """Return the names of a class and its bases. They show which library an env is from, without importing it."""
    return {base.__name__ for base in cls.__mro__}

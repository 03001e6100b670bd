"""What hooks get in place of an env that runs in another process."""

import datetime
import enum
import functools
import numbers
import operator
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rollscope.envs.adapters.base import Adapter

# The attribute names that lead from the env to an object, such as ("unwrapped", "simulator").
AttributePath = tuple[str, ...]

# Attributes of these types come back from the env's process as copies.
_PLAIN_DATA = (
    type(None),
    numbers.Number,
    str,
    bytes,
    enum.Enum,
    datetime.date,
    datetime.timedelta,
    PurePath,
    list,
    tuple,
    dict,
    set,
    frozenset,
    deque,
    range,
    np.ndarray,
    np.generic,
    gymnasium.Space,
)


class EnvProxy:
    """Stands for a remote env, or for an object inside it. Each use is a call to the env's process.

    An attribute that is plain data comes back as a copy. Any other, such as a method, comes back as another proxy.
    The proxy's own members start with `_rollscope_`, so that they hide none of the env's.
    """

    def __init__(self, adapter: Adapter, path: AttributePath = ()) -> None:
        # A plain assignment would go to the env.
        vars(self).update(_rollscope_adapter=adapter, _rollscope_path=path)

    def _rollscope_run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(target, *args)`, called in the env's process on the object that this proxy stands for."""
        return self._rollscope_adapter.apply(functools.partial(_run_on_target, self._rollscope_path, function, args))

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_rollscope_")):
            raise AttributeError(name)
        attribute: _Attribute = self._rollscope_run(_read_attribute, name)
        if attribute.is_plain_data:
            return attribute.value
        return EnvProxy(self._rollscope_adapter, (*self._rollscope_path, name))

    def __setattr__(self, name: str, value: Any) -> None:
        self._rollscope_run(setattr, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._rollscope_run(_call, args, kwargs)

    # Python looks special methods up on the class, so `__getattr__` cannot pass them on.

    def __bool__(self) -> bool:
        return self._rollscope_run(bool)

    def __float__(self) -> float:
        return self._rollscope_run(float)

    def __len__(self) -> int:
        return self._rollscope_run(len)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rollscope_run(list))

    def __contains__(self, item: object) -> bool:
        return self._rollscope_run(operator.contains, item)

    def __getitem__(self, key: Any) -> Any:
        return self._rollscope_run(operator.getitem, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._rollscope_run(operator.setitem, key, value)

    def __repr__(self) -> str:
        dotted_name = ".".join(("env", *self._rollscope_path))
        return f"<proxy for {dotted_name} in another process>"


class _Attribute(NamedTuple):
    is_plain_data: bool
    value: Any = None
    """Sent only for plain data."""


# The functions below run in the env's process.


def _run_on_target(path: AttributePath, function: Callable[..., Any], args: tuple[Any, ...], env: Any) -> Any:
    target = env
    for name in path:
        target = getattr(target, name)
    return function(target, *args)


def _read_attribute(target: object, name: str) -> _Attribute:
    value = getattr(target, name)
    if isinstance(value, _PLAIN_DATA):
        return _Attribute(is_plain_data=True, value=value)
    return _Attribute(is_plain_data=False)


def _call(target: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return target(*args, **kwargs)

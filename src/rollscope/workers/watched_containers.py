"""Stand-ins for containers, which pass every write on to the real one and report it.

`self.flags["armed"] = True` may leave the trainer's own dict as it was, so comparing values cannot show it.
"""

import dataclasses
import functools
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

_CONTAINERS = (dict, defaultdict, Counter, OrderedDict, list, set, deque, np.ndarray)
_WRITING_METHODS = (
    *("__setitem__", "__delitem__", "__iadd__", "__ior__", "__imul__", "fill", "clear", "update", "setdefault"),
    *("append", "appendleft", "extend", "insert", "add", "pop", "popleft", "popitem", "remove", "discard", "sort"),
)
_MAX_DEPTH = 8


def watched(value: Any, on_write: Callable[[], None], depth: int = 0) -> Any:
    """Return a stand-in that reads as `value` does. Other kinds of object come back as they are."""
    kind: Any = type(value)
    if depth > _MAX_DEPTH:
        return value

    def inner(each: Any) -> Any:
        return watched(each, on_write, depth + 1)

    if kind is types.SimpleNamespace or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        return _WatchedRecord(value, on_write, inner)
    if kind not in _CONTAINERS:
        return value
    watching: Any = _watching(kind)
    if kind is np.ndarray:
        stand_in = value.view(watching)
    elif isinstance(value, dict):
        stand_in = watching(value.default_factory) if isinstance(value, defaultdict) else watching()
        for key, each in value.items():
            kind.__setitem__(stand_in, key, inner(each))
    else:
        stand_in = watching(map(inner, value), value.maxlen) if kind is deque else watching(map(inner, value))
    stand_in.watch = value, on_write
    return stand_in


def unwatched(value: Any) -> Any:
    """Return the real object behind a stand-in, or `value` itself if it is none."""
    if type(value) is _WatchedRecord:
        return object.__getattribute__(value, "watch")[0]
    return value.watch[0] if isinstance(value, _WatchedContainer) and value.watch else value


class _WatchedContainer:
    # The real container and the report. A slice or a copy of a stand-in has none.
    watch: tuple[Any, Callable[[], None]] | None = None


@functools.cache
def _watching(kind: Any) -> type:
    def passing_on(name: str) -> Callable[..., Any]:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            watch, self.watch = self.watch, None
            try:
                answer = getattr(kind, name)(self, *args, **kwargs)
            finally:
                self.watch = watch
            if watch:
                real, on_write = watch
                on_write()
                # A view of an array has already written into the real one.
                if kind is not np.ndarray:
                    getattr(real, name)(*map(unwatched, args), **kwargs)
            return answer

        return method

    def reduce(self: Any, protocol: int) -> Any:
        plain = self.view(kind) if kind is np.ndarray else self.watch[0] if self.watch else kind(self)
        return _same, (plain,)

    methods = {name: passing_on(name) for name in _WRITING_METHODS if hasattr(kind, name)}
    return type(kind.__name__, (_WatchedContainer, kind), {**methods, "__reduce_ex__": reduce})


def _same(value: Any) -> Any:
    return value


class _WatchedRecord:
    def __init__(self, record: Any, on_write: Callable[[], None], inner: Callable[[Any], Any]) -> None:
        object.__setattr__(self, "watch", (record, on_write, inner))

    def __getattribute__(self, name: str) -> Any:
        record, _, inner = object.__getattribute__(self, "watch")
        return inner(getattr(record, name))

    def __setattr__(self, name: str, value: Any) -> None:
        record, on_write, _ = object.__getattribute__(self, "watch")
        on_write()
        setattr(record, name, unwatched(value))

    def __eq__(self, other: object) -> bool:
        return bool(unwatched(self) == unwatched(other))

    def __repr__(self) -> str:
        return repr(unwatched(self))

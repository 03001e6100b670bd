"""Proxies for containers, which pass every write on to the real one and report it.

`self.flags["armed"] = True` may leave the trainer's own dict as it was, so comparing values cannot show it.
"""

import dataclasses
import functools
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_CONTAINERS = (dict, defaultdict, Counter, OrderedDict, list, set, deque, np.ndarray)
_WRITING_METHODS = (
    *("__setitem__", "__delitem__", "__iadd__", "__ior__", "__imul__", "fill", "clear", "update", "setdefault"),
    *("append", "appendleft", "extend", "insert", "add", "pop", "popleft", "popitem", "remove", "discard", "sort"),
)
_MAX_DEPTH = 8


class _Watch(NamedTuple):
    """What a proxy stands for."""

    real: Any
    on_write: Callable[[], None]
    depth: int

    def inner(self, item: Any) -> Any:
        """Return a proxy for something that the real object holds."""
        return watched(item, self.on_write, self.depth + 1)


def watched(value: Any, on_write: Callable[[], None], depth: int = 0) -> Any:
    """Return a proxy that reads as `value` does, and calls `on_write` at a write into it or into what it holds.

    Built-in containers, arrays, dataclasses and namespaces have proxies. Any other object comes back as it is.
    """
    if depth > _MAX_DEPTH:
        return value
    watch = _Watch(value, on_write, depth)
    is_dataclass_object = dataclasses.is_dataclass(value) and not isinstance(value, type)
    if is_dataclass_object or type(value) is types.SimpleNamespace:
        return _RecordProxy(watch)
    if type(value) in _CONTAINERS:
        proxy = _filled_proxy(watch)
        proxy.watch = watch
        return proxy
    return value


def unwatched(value: Any) -> Any:
    """Return the real object behind a proxy, or `value` itself if it is no proxy."""
    if type(value) is _RecordProxy:
        return _watch_of(value).real
    if isinstance(value, _ContainerProxy) and value.watch:
        return value.watch.real
    return value


class _ContainerProxy:
    """The base of the classes that `_proxy_class` makes. Each also derives from the container's own class."""

    watch: _Watch | None = None
    """None in a slice or a copy of a proxy, where a write does not reach the real container."""


def _filled_proxy(watch: _Watch) -> Any:
    """Return a container like the real one, with a proxy of each item. For an array it is a view."""
    real = watch.real
    container_class: type = type(real)
    proxy_class = _proxy_class(container_class)
    if isinstance(real, np.ndarray):
        return real.view(proxy_class)
    if isinstance(real, dict):
        proxy = proxy_class(real.default_factory) if isinstance(real, defaultdict) else proxy_class()
        for key, item in real.items():
            type(real).__setitem__(proxy, key, watch.inner(item))
        return proxy
    items = [watch.inner(item) for item in real]
    if isinstance(real, deque):
        return proxy_class(items, real.maxlen)
    return proxy_class(items)


@functools.cache
def _proxy_class(container_class: type) -> type:
    """Return a subclass of a container whose writing methods report, and write to the real container too."""

    def reduce_as_plain(proxy: Any, protocol: int) -> Any:
        """Have a proxy pickled and copied as a plain container."""
        if container_class is np.ndarray:
            plain = proxy.view(np.ndarray)
        elif proxy.watch:
            plain = proxy.watch.real
        else:
            plain = container_class(proxy)
        return _identity, (plain,)

    methods: dict[str, Callable[..., Any]] = {"__reduce_ex__": reduce_as_plain}
    for name in _WRITING_METHODS:
        if hasattr(container_class, name):
            methods[name] = _writing_method(container_class, name)
    return type(container_class.__name__, (_ContainerProxy, container_class), methods)


def _writing_method(container_class: type, name: str) -> Callable[..., Any]:
    def write(proxy: Any, *args: Any, **kwargs: Any) -> Any:
        # One writing method may call another, as `Counter.update` does. Only the outer one must be passed on.
        watch = proxy.watch
        proxy.watch = None
        try:
            answer = getattr(container_class, name)(proxy, *args, **kwargs)
        finally:
            proxy.watch = watch
        if watch:
            watch.on_write()
            # A view of an array has already written into the real one.
            if container_class is not np.ndarray:
                getattr(watch.real, name)(*map(unwatched, args), **kwargs)
        return answer

    return write


def _identity(value: Any) -> Any:
    return value


class _RecordProxy:
    """The proxy of a dataclass or a namespace. Every attribute that it shows is the real object's."""

    def __init__(self, watch: _Watch) -> None:
        object.__setattr__(self, "watch", watch)

    def __getattribute__(self, name: str) -> Any:
        watch = _watch_of(self)
        return watch.inner(getattr(watch.real, name))

    def __setattr__(self, name: str, value: Any) -> None:
        watch = _watch_of(self)
        watch.on_write()
        setattr(watch.real, name, unwatched(value))

    def __eq__(self, other: object) -> bool:
        return bool(unwatched(self) == unwatched(other))

    def __repr__(self) -> str:
        return repr(unwatched(self))


def _watch_of(proxy: _RecordProxy) -> _Watch:
    return object.__getattribute__(proxy, "watch")

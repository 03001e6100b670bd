"""Seeing the trainer's own code read and assign the attributes of its callbacks.

The `__getattribute__` and `__setattr__` that do so are put on the callbacks' base class only while a run has workers.
They would slow every `self.name` in a step hook, and without workers the step hooks run on these very objects.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from rollscope.workers.callback_sync.watched_containers import unwatched


class Watcher(NamedTuple):
    """The functions to call when one object's attributes are used."""

    base: type
    """A base class of the object, which gets the two methods."""
    on_read: Callable[[str, Any], Any]
    """Gets an attribute's name and value, and returns what the reader should get."""
    on_assign: Callable[[str], None]
    """Gets an attribute's name, before it is assigned."""


# By the id of the object, which its watchers keep alive. Several runs may share one callback.
_WATCHERS: dict[int, list[Watcher]] = {}


def watch(target: object, watcher: Watcher) -> None:
    """Start telling a watcher about an object, which is an instance of `watcher.base`."""
    _WATCHERS.setdefault(id(target), []).append(watcher)
    watcher.base.__getattribute__ = _getattribute  # type: ignore[method-assign, assignment]
    watcher.base.__setattr__ = _setattr  # type: ignore[method-assign, assignment]


def unwatch(target: object, watcher: Watcher) -> None:
    """Stop telling a watcher about an object. With its last watcher, the base class loses the two methods."""
    _WATCHERS[id(target)].remove(watcher)
    if not _WATCHERS[id(target)]:
        del _WATCHERS[id(target)]
    if not _has_watchers(watcher.base):
        del watcher.base.__getattribute__
        del watcher.base.__setattr__


def _has_watchers(base: type) -> bool:
    return any(watcher.base is base for watchers in _WATCHERS.values() for watcher in watchers)


def _getattribute(self: object, name: str) -> Any:
    value = object.__getattribute__(self, name)
    for watcher in _WATCHERS.get(id(self), ()):
        value = watcher.on_read(name, value)
    return value


def _setattr(self: object, name: str, value: Any) -> None:
    for watcher in _WATCHERS.get(id(self), ()):
        watcher.on_assign(name)
    object.__setattr__(self, name, unwatched(value))

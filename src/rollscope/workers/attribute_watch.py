"""Seeing the trainer's own code read and assign the attributes of its callbacks.

The two methods that do so stand on the callbacks' base class only while a run has workers. They would slow every
`self.name` in a step hook, and without workers the step hooks run on these very objects.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from rollscope.workers.watched_containers import unwatched


class Watcher(NamedTuple):
    """What is told about one object."""

    base: type
    on_read: Callable[[str, Any], Any]
    """Gets an attribute's name and value, and returns what the reader should get."""
    on_assign: Callable[[str], None]


# By the id of the object, which its watchers keep alive. Several runs may share one callback.
_WATCHERS: dict[int, list[Watcher]] = {}


def _getattribute(self: object, name: str) -> Any:
    value = object.__getattribute__(self, name)
    for watcher in _WATCHERS.get(id(self), ()):
        value = watcher.on_read(name, value)
    return value


def _setattr(self: object, name: str, value: Any) -> None:
    for watcher in _WATCHERS.get(id(self), ()):
        watcher.on_assign(name)
    object.__setattr__(self, name, unwatched(value))


def watch(target: object, watcher: Watcher) -> None:
    """Start telling a watcher about an object, which is an instance of `watcher.base`."""
    _WATCHERS.setdefault(id(target), []).append(watcher)
    watcher.base.__getattribute__ = _getattribute  # type: ignore[method-assign, assignment]
    watcher.base.__setattr__ = _setattr  # type: ignore[method-assign, assignment]


def unwatch(target: object, watcher: Watcher) -> None:
    """Stop that."""
    _WATCHERS[id(target)].remove(watcher)
    if not _WATCHERS[id(target)]:
        del _WATCHERS[id(target)]
    if not any(each.base is watcher.base for watchers in _WATCHERS.values() for each in watchers):
        del watcher.base.__getattribute__
        del watcher.base.__setattr__

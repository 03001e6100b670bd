"""Callback attributes, from the algorithm's objects to the workers' own.

Each worker constructs its callbacks, as in RLlib, so files and generators made in `__init__` are its own. Only what
the algorithm's side assigns or changes afterwards is sent.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.rllib.runners.callbacks import Functions, MultiCallbacks, RLlibCallback
from rollscope.workers.callback_sync.packing import AttributeKey
from rollscope.workers.callback_sync.receiver import CallbackReceiver
from rollscope.workers.callback_sync.sender import CallbackSender

# Each attribute that has changed since construction: the version at which it last did, and its value.
Updates = Mapping[AttributeKey, tuple[int, bytes]]


def _stateful(callbacks: Sequence[Any]) -> list[Any]:
    return [callback for callback in callbacks if type(callback) not in (Functions, MultiCallbacks)]


class Sender:
    """The algorithm's side."""

    def __init__(self, callbacks: Sequence[Any]) -> None:
        self._sender = CallbackSender(_stateful(callbacks), base=RLlibCallback)
        self._sender.refresh()
        self._updates: Updates = {}

    def updates(self) -> Updates:
        """Return every change so far. What cannot be pickled is left out, and workers keep their own."""
        known = self._sender.version
        self._sender.refresh()
        changed = self._sender.updates_since(known).items()
        fresh = {key: (self._sender.version, packed) for key, packed in changed if isinstance(packed, bytes)}
        self._updates = {**self._updates, **fresh}
        return self._updates

    def note_changed_by_workers(self, keys: set[AttributeKey]) -> None:
        """Remember attributes that workers' hooks change, so that reading one here gets a warning."""
        self._sender.changed_by_workers |= keys

    def release(self) -> None:
        """Stop watching the program's callback objects."""
        self._sender.release()


class Receiver:
    """A worker's side."""

    def __init__(self, callbacks: Sequence[Any]) -> None:
        self._receiver = CallbackReceiver(_stateful(callbacks))
        self._version = 0

    def apply(self, updates: Updates) -> None:
        """Take the changes that are new to this worker."""
        self._receiver.apply({key: packed for key, (version, packed) in updates.items() if version > self._version})
        self._version = max((version for version, _ in updates.values()), default=0)

    def changed(self) -> set[AttributeKey]:
        """Return the attributes that this worker's hooks have changed."""
        return set(self._receiver.changed())

"""The trainer's side: finding the attributes that workers lack, and warning of those that only workers change."""

import contextlib
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import ENV_SIDE, overrides
from rollscope.errors import ConfigError, RollscopeWarning
from rollscope.ipc import pickling
from rollscope.workers.callback_sync.attribute_watch import Watcher, unwatch, watch
from rollscope.workers.callback_sync.packing import (
    CLASS_PREFIX,
    DELETED,
    AttributeKey,
    AttributeUpdates,
    Packed,
    Withheld,
    all_attributes,
    callbacks_inside,
    class_attributes,
    instance_attributes,
    is_immutable,
    pack,
)
from rollscope.workers.callback_sync.watched_containers import watched
from rollscope.workers.extension import WorkerExtension

_HOW_TO_REPORT = "Use episode.log, or put the value in episode.data and read it from result.episodes."


class _Entry(NamedTuple):
    """What is sent for one attribute, and the version at which it last changed."""

    version: int
    packed: Packed


class CallbackSender:
    """Sends each attribute that differs from what was sent, or that has been assigned or written into since.

    Call `refresh` before a round of calls, `updates_since` for each worker, and `release` at the end.
    """

    def __init__(self, callbacks: Sequence[Any], settings: object = None, base: type = Callback) -> None:
        """Start watching the callbacks.

        Args:
            callbacks: The trainer's objects. They need not be `Callback`s.
            settings: Whatever else workers get. A callback that it holds is sent even if it has no hook for them.
            base: The callbacks' base class, through which their attributes are watched.
        """
        held_by_settings = callbacks_inside(settings, callbacks)
        self.callbacks = [
            callback
            for index, callback in enumerate(callbacks)
            if index in held_by_settings or _is_used_by_workers(callback)
        ]
        """Those that workers need a copy of. An `AttributeKey` counts in this list."""
        self.version = 0
        """How often `refresh` has run."""
        self.changed_by_workers: set[AttributeKey] = set()
        """The attributes that the workers' own hooks change. The caller adds what workers report."""

        self._entries: dict[AttributeKey, _Entry] = {}
        # Since the last refresh: what was assigned or written into, and which of the workers' containers were fetched.
        self._written: set[AttributeKey] = set()
        self._fetched: set[AttributeKey] = set()
        self._changed_by_trainer: set[AttributeKey] = set()
        self._warned_of: set[AttributeKey] = set()
        # While a `state_dict` runs: the names of the attributes that it has read.
        self._read_by_state_dict: set[str] | None = None
        self._watchers: list[tuple[object, Watcher]] = []

        for index, callback in enumerate(self.callbacks):
            _require_sendable(type(callback))
            # A class brings its own data to a worker, so only later changes are sent.
            for name, value in class_attributes(type(callback)).items():
                self._entries[AttributeKey(index, name)] = _Entry(0, pack(value, self.callbacks))
        for index, callback in enumerate(self.callbacks):
            if isinstance(callback, base):
                self._watch(index, callback, base)

    def without_attributes(self) -> contextlib.AbstractContextManager[None]:
        """Return a block in which the callbacks are pickled without their attributes. Those follow as updates."""
        return pickling.without_attributes(self.callbacks)

    def release(self) -> None:
        """Stop watching the user's objects."""
        while self._watchers:
            callback, watcher = self._watchers.pop()
            unwatch(callback, watcher)
        if self._fetched:
            # Only a refresh can tell whether those deserve a warning.
            self.refresh()

    # Finding what to send.

    def refresh(self) -> None:
        """Start a new version, and give it every attribute that has changed since the last."""
        self.version += 1
        current = self._pack_attributes()
        for key in self._entries | current:
            packed = current.get(key, DELETED)
            if key in self._written or self._differs(key, packed):
                self._entries[key] = _Entry(self.version, packed)
                if self.version > 1:
                    self._changed_by_trainer.add(key)
        # Attributes that are one object must become one object again in a worker.
        for key, packed in current.items():
            if isinstance(packed, AttributeKey) and self._is_in_this_version(packed):
                self._entries[key] = _Entry(self.version, packed)

        only_read = [key for key in self._fetched if not self._is_in_this_version(key)]
        self._written.clear()
        self._fetched.clear()
        for key in only_read:
            self._warn_of_read(key)

    def updates_since(self, version: int) -> AttributeUpdates:
        """Return what a worker that has `version` lacks. A new worker has 0."""
        return {key: entry.packed for key, entry in self._entries.items() if entry.version > version}

    def _pack_attributes(self) -> dict[AttributeKey, Packed]:
        """Pickle every attribute. An object that several hold is pickled once, and the others name its first holder."""
        packed: dict[AttributeKey, Packed] = {}
        first_holders: dict[int, AttributeKey] = {}
        for index, callback in enumerate(self.callbacks):
            for name, value in instance_attributes(callback).items():
                key = AttributeKey(index, name)
                first_holder = key if is_immutable(value) else first_holders.setdefault(id(value), key)
                if first_holder == key:
                    packed[key] = pack(value, self.callbacks)
                else:
                    packed[key] = first_holder
                    if key in self._written:
                        self._written.add(first_holder)
            for name, value in class_attributes(type(callback)).items():
                packed[AttributeKey(index, name)] = pack(value, self.callbacks)
        return packed

    def _differs(self, key: AttributeKey, packed: Packed) -> bool:
        return key not in self._entries or self._entries[key].packed != packed

    def _is_in_this_version(self, key: AttributeKey) -> bool:
        return key in self._entries and self._entries[key].version == self.version

    # Watching the trainer's own code.

    def _watch(self, index: int, callback: object, base: type) -> None:
        watcher = Watcher(
            base=base,
            on_read=functools.partial(self._on_read, index),
            on_assign=functools.partial(self._on_assign, index),
        )
        watch(callback, watcher)
        self._watchers.append((callback, watcher))

    def _on_assign(self, index: int, name: str) -> None:
        self._written.add(AttributeKey(index, name))

    def _on_read(self, index: int, name: str, value: Any) -> Any:
        if self._read_by_state_dict is not None:
            self._read_by_state_dict.add(name)
            return value
        key = self._key_if_workers_change(index, name)
        if key is None:
            return value
        if is_immutable(value):
            self._warn_of_read(key)
            return value
        # Whether it was fetched to be read or to be written into shows by the next refresh.
        self._fetched.add(key)
        return watched(value, functools.partial(self._written.add, key))

    def _key_if_workers_change(self, index: int, name: str) -> AttributeKey | None:
        """Return the key of an attribute, of the object or of its class, if workers have their own value for it."""
        for key in (AttributeKey(index, name), AttributeKey(index, CLASS_PREFIX + name)):
            if key in self.changed_by_workers:
                return key
        return None

    def _warn_of_read(self, key: AttributeKey) -> None:
        if key in self._warned_of:
            return
        self._warned_of.add(key)
        warnings.warn(
            f"{self._describe(key)} is read in the trainer, but episode hooks change it in the workers, and a "
            f"worker's changes never come back. {_HOW_TO_REPORT}",
            RollscopeWarning,
            stacklevel=4,
        )

    def _describe(self, key: AttributeKey) -> str:
        class_name = type(self.callbacks[key.callback_index]).__name__
        return f"{class_name}.{key.name.removeprefix(CLASS_PREFIX)}"

    # Checkpoints.

    def read_state(self, callback: Callback) -> Mapping[Any, Any]:
        """Return `callback.state_dict()`. Raises ConfigError if it saves an attribute that only workers change."""
        index = self._index_of(callback)
        if index is None:
            return callback.state_dict()
        names_read: set[str] = set()
        self._read_by_state_dict = names_read
        try:
            state = callback.state_dict()
        finally:
            self._read_by_state_dict = None
        if "__dict__" in names_read:
            # It went through `vars(self)`, so the keys are the best guess at what it took.
            names_read |= {name for name in state if isinstance(name, str)}

        for name in sorted(names_read):
            key = self._key_if_workers_change(index, name)
            if key is not None and not self._is_kept_up_by_trainer(key):
                raise ConfigError(
                    f"{self._describe(key)} is saved by state_dict(), but only episode hooks change it, in the "
                    "workers, and the trainer's own value is stale. Keep it up to date in on_train_result. "
                    f"{_HOW_TO_REPORT}"
                )
        return state

    def _index_of(self, callback: Callback) -> int | None:
        for index, candidate in enumerate(self.callbacks):
            if candidate is callback:
                return index
        return None

    def _is_kept_up_by_trainer(self, key: AttributeKey) -> bool:
        """Say whether the trainer's code changes an attribute too, so that its value here is worth saving."""
        if key in self._written or key in self._changed_by_trainer:
            return True
        attributes = all_attributes(self.callbacks[key.callback_index])
        value = attributes.get(key.name, attributes.get(CLASS_PREFIX + key.name))
        # A flag that workers clear may be re-armed only now and then.
        if isinstance(value, bool):
            return True
        return key.name in attributes and self._differs(key, pack(value, self.callbacks))


def _is_used_by_workers(callback: object) -> bool:
    """Say whether a worker has any use for a callback. An object of another kind is taken to have one."""
    if isinstance(callback, WorkerExtension) or not isinstance(callback, Callback):
        return True
    return any(overrides(callback, event) for event in ENV_SIDE)


def _require_sendable(callback_class: type) -> None:
    packed = pack(callback_class, callbacks=())
    if isinstance(packed, Withheld):
        raise ConfigError(
            f"The callback class {callback_class.__name__} cannot be sent to workers: {packed.reason}. Its code uses "
            "a global or a closure that cannot be pickled; keep that object in an attribute of self instead."
        )

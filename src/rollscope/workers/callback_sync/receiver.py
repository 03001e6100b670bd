"""A worker's side: setting the attributes that the trainer sends, and noticing those that hooks change here."""

from collections.abc import Sequence
from typing import NoReturn

from rollscope.errors import ConfigError
from rollscope.workers.callback_sync.packing import (
    CLASS_PREFIX,
    DELETED,
    AttributeKey,
    AttributeUpdates,
    Withheld,
    all_attributes,
    instance_attributes,
    pack,
    unpack,
)


class CallbackReceiver:
    """Looks after one worker's copies of the callbacks."""

    def __init__(self, callbacks: Sequence[object]) -> None:
        self._callbacks = list(callbacks)
        self._changed_here: set[AttributeKey] = set()
        self._packed_after_update: dict[AttributeKey, bytes | Withheld] = {}

    def apply(self, updates: AttributeUpdates) -> None:
        """Take the trainer's changes."""
        for key, packed in updates.items():
            if isinstance(packed, Withheld):
                self._withhold(key, packed.reason)
            elif packed == DELETED:
                vars(self._callbacks[key.callback_index]).pop(key.name, None)
            elif isinstance(packed, bytes):
                self._assign(key, unpack(packed, self._callbacks))
        # An attribute that is the same object as another can be set only after that one.
        for key, packed in updates.items():
            if isinstance(packed, AttributeKey):
                holder = self._callbacks[packed.callback_index]
                self._assign(key, instance_attributes(holder)[packed.name])
        self._packed_after_update = self._pack_unchanged()

    def changed(self) -> set[AttributeKey]:
        """Return every attribute that this worker's hooks have ever changed."""
        for key, packed in self._pack_unchanged().items():
            if self._packed_after_update.get(key) != packed:
                self._changed_here.add(key)
        return self._changed_here

    def _assign(self, key: AttributeKey, value: object) -> None:
        callback = self._callbacks[key.callback_index]
        if key.name.startswith(CLASS_PREFIX):
            name = key.name.removeprefix(CLASS_PREFIX)
            setattr(_class_defining(type(callback), name), name, value)
        else:
            object.__setattr__(callback, key.name, value)

    def _withhold(self, key: AttributeKey, reason: str) -> None:
        # A class has brought its own data to the worker, and keeps that.
        if not key.name.startswith(CLASS_PREFIX):
            class_name = type(self._callbacks[key.callback_index]).__name__
            self._assign(key, _Absent(f"{class_name}.{key.name}", reason))

    def _pack_unchanged(self) -> dict[AttributeKey, bytes | Withheld]:
        """Pickle the attributes that no hook here is known to change. The others need no more comparing."""
        packed = {}
        for index, callback in enumerate(self._callbacks):
            for name, value in all_attributes(callback).items():
                key = AttributeKey(index, name)
                if key not in self._changed_here:
                    packed[key] = pack(value, self._callbacks)
        return packed


def _class_defining(callback_class: type, name: str) -> type:
    """Return the class or base that has an attribute, or the class itself for a new one."""
    for base in callback_class.__mro__:
        if name in vars(base):
            return base
    return callback_class


class _Absent:
    """Stands in a worker for an attribute that could not be sent, and says so when it is used."""

    def __init__(self, name: str, reason: str) -> None:
        vars(self)["message"] = (
            f"{name} stays in the trainer, because it cannot be sent to a worker: {reason}. Use it only in "
            "trainer-side hooks such as on_train_result, or make the worker's own in on_env_created."
        )

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise ConfigError(vars(self)["message"])

    __getattr__ = _refuse
    __setattr__ = _refuse
    __call__ = _refuse
    __bool__ = _refuse
    __len__ = _refuse
    __iter__ = _refuse
    __next__ = _refuse
    __getitem__ = _refuse
    __setitem__ = _refuse
    __contains__ = _refuse
    __enter__ = _refuse
    __exit__ = _refuse

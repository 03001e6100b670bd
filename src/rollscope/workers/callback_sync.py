"""Callback state, from the trainer's objects to the workers' copies."""

import contextlib
import copyreg
import functools
import io
import pickle
import types
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import ENV_SIDE, overrides
from rollscope.errors import ConfigError, RollscopeWarning
from rollscope.ipc import pickling
from rollscope.workers.attribute_watch import Watcher, unwatch, watch
from rollscope.workers.watched_containers import watched

# One attribute of one callback: the callback's place in the list, and the name.
Key = tuple[int, str]
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, frozenset, type, types.FunctionType, types.MethodType)
_DELETED = b""
# Starts the name of an attribute that belongs to the class.
_OF_CLASS = "class:"
_WAY_UP = "Use episode.log, or put the value in episode.data and read it from result.episodes."


@dataclass(frozen=True)
class Withheld:
    """Stands for an attribute that cannot be sent."""

    reason: str


# A key as the value means the same object as that attribute.
Packed = bytes | Withheld | Key
Updates = Mapping[Key, Packed]


class _Pickler(pickling.Pickler):
    """Keeps references between callbacks, and refuses live handles that would pickle into something else."""

    def __init__(self, file: io.BytesIO, callbacks: Sequence[Callback]) -> None:
        super().__init__(file)
        self._places = {id(callback): place for place, callback in enumerate(callbacks)}
        self.met: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._places:
            self.met.add(self._places[id(value)])
            return _callback_at, (self._places[id(value)],)
        kind = type(value)
        is_file = isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO)
        if is_file or (kind.__module__.startswith("wandb.") and kind.__name__ == "Run"):
            raise TypeError(f"a {kind.__name__} is tied to the process that opened it")
        return super().reducer_override(value)


def _callback_at(place: int) -> Callback:
    raise pickle.UnpicklingError("Callback state is read only by CallbackReceiver.")


class _Unpickler(pickle.Unpickler):
    callbacks: Sequence[Callback]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _callback_at.__name__):
            return self.callbacks.__getitem__
        return super().find_class(module, name)


def _pack(value: Any, callbacks: Sequence[Callback]) -> bytes | Withheld:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, callbacks).dump(value)
    except Exception as error:
        return Withheld(str(error))
    return buffer.getvalue()


def _attributes(callback: Callback) -> dict[str, Any]:
    slots = copyreg._slotnames(type(callback))  # type: ignore[attr-defined]
    held = dict(object.__getattribute__(callback, "__dict__"))
    for name in slots:
        try:
            held[name] = object.__getattribute__(callback, name)
        except AttributeError:
            continue
    return held


def _class_data(kind: type) -> dict[str, Any]:
    """Return the data that a user's class holds for all its objects."""
    held = {name: value for base in reversed(kind.__mro__[:-1]) for name, value in vars(base).items()}
    is_code = (callable(value) or hasattr(type(value), "__get__") for value in held.values())
    names = [name for name, code in zip(held, is_code, strict=True) if not code and not name.startswith(("__", "_abc"))]
    return {_OF_CLASS + name: held[name] for name in names}


def _referred_to(settings: Any, callbacks: Sequence[Any]) -> set[int]:
    """Return the places of the callbacks that settings hold, as in `policy_for=league.pick`."""
    pickler = _Pickler(io.BytesIO(), callbacks)
    with contextlib.suppress(Exception):
        pickler.dump(settings)
    return pickler.met


class CallbackSender:
    """The trainer's side. It sends each attribute that differs, or that was assigned or written into.

    Writing counts by itself since `self.armed = True` may leave the trainer's own value as it was.
    """

    def __init__(self, callbacks: Sequence[Any], settings: Any = None, base: type = Callback) -> None:
        """`base` is the callbacks' base class, through which their attributes are watched."""
        # A callback that no worker would use needs no copy. Any other kind of object is sent as it is given.
        used = _referred_to(settings, callbacks)
        self.callbacks = [
            each
            for place, each in enumerate(callbacks)
            if place in used or not isinstance(each, Callback) or any(overrides(each, event) for event in ENV_SIDE)
        ]
        self.version = 0
        self.changed_by_workers: set[Key] = set()
        """What the workers report that their own hooks change."""
        self._sent: dict[Key, tuple[int, Packed]] = {}
        # Since the last refresh: what was assigned or written into, and which of the workers' containers were fetched.
        self._written: set[Key] = set()
        self._fetched: set[Key] = set()
        self._ever_changed: set[Key] = set()
        self._warned: set[Key] = set()
        # The attributes that a `state_dict` in progress has read.
        self._saving: set[str] | None = None
        self._watchers: list[tuple[Any, Watcher]] = []
        for place, callback in enumerate(self.callbacks):
            _require_sendable(type(callback))
            # A class brings its own data to a worker, so only later changes are sent.
            for name, value in _class_data(type(callback)).items():
                self._sent[place, name] = 0, _pack(value, self.callbacks)
        for place, callback in enumerate(self.callbacks):
            if isinstance(callback, base):
                on_read = functools.partial(self._on_read, place)
                watcher = Watcher(base, on_read, functools.partial(self._on_assign, place))
                watch(callback, watcher)
                self._watchers.append((callback, watcher))

    def _on_assign(self, place: int, name: str) -> None:
        self._written.add((place, name))

    def _workers_key(self, place: int, name: str) -> Key | None:
        """Return an attribute's key if workers have a value of their own for it."""
        keys = ((place, name), (place, _OF_CLASS + name))
        return next((key for key in keys if key in self.changed_by_workers), None)

    def _on_read(self, place: int, name: str, value: Any) -> Any:
        if self._saving is not None:
            self._saving.add(name)
            return value
        key = self._workers_key(place, name)
        if key is None:
            return value
        if isinstance(value, _IMMUTABLE):
            self._warn_of_read(key)
            return value
        # Whether it was fetched to be read or to be written into shows by the next refresh.
        self._fetched.add(key)
        return watched(value, functools.partial(self._written.add, key))

    def _name(self, key: Key) -> str:
        return f"{type(self.callbacks[key[0]]).__name__}.{key[1].removeprefix(_OF_CLASS)}"

    def _warn_of_read(self, key: Key) -> None:
        if key not in self._warned:
            self._warned.add(key)
            warnings.warn(
                f"{self._name(key)} is read in the trainer, but episode hooks change it in the workers, and a "
                f"worker's changes never come back. {_WAY_UP}",
                RollscopeWarning,
                stacklevel=4,
            )

    def read_state(self, callback: Callback) -> Mapping[Any, Any]:
        """Return `callback.state_dict()`, unless it holds an attribute that only the workers have ever changed."""
        place = next((place for place, each in enumerate(self.callbacks) if each is callback), None)
        if place is None:
            return callback.state_dict()
        self._saving = read = set()
        try:
            state = callback.state_dict()
        finally:
            self._saving = None
        if "__dict__" in read:
            read |= {name for name in state if isinstance(name, str)}
        for name in sorted(read):
            key = self._workers_key(place, name)
            if key is not None and not self._is_trainers_too(key):
                raise ConfigError(
                    f"{self._name(key)} is saved by state_dict(), but only episode hooks change it, in the workers, "
                    f"and the trainer's own value is stale. Keep it up to date in on_train_result. {_WAY_UP}"
                )
        return state

    def _is_trainers_too(self, key: Key) -> bool:
        place, name = key
        callback = self.callbacks[place]
        held = _attributes(callback) | _class_data(type(callback))
        value = held.get(name, held.get(_OF_CLASS + name))
        is_changed = name in held and _pack(value, self.callbacks) != self._sent.get(key, (0, None))[1]
        # A flag that workers clear may be re-armed only now and then.
        return isinstance(value, bool) or is_changed or key in self._written | self._ever_changed

    def shells(self) -> contextlib.AbstractContextManager[None]:
        """Pickle the callbacks without their attributes during a block. Those follow as updates."""
        return pickling.without_attributes(self.callbacks)

    def _current(self) -> dict[Key, Packed]:
        current: dict[Key, Packed] = {}
        holders: dict[int, Key] = {}
        for place, callback in enumerate(self.callbacks):
            for name, value in _attributes(callback).items():
                key = place, name
                first = key if isinstance(value, _IMMUTABLE) else holders.setdefault(id(value), key)
                current[key] = _pack(value, self.callbacks) if first == key else first
                if key in self._written:
                    self._written.add(first)
            for name, value in _class_data(type(callback)).items():
                current[place, name] = _pack(value, self.callbacks)
        return current

    def refresh(self) -> None:
        """Note what must be sent."""
        self.version += 1
        current = self._current()
        for key, packed in (dict.fromkeys(self._sent, _DELETED) | current).items():
            if key in self._written or key not in self._sent or self._sent[key][1] != packed:
                self._sent[key] = self.version, packed
                if self.version > 1:
                    self._ever_changed.add(key)
        # Attributes that are one object must become one object again in a worker.
        for key, packed in current.items():
            if isinstance(packed, tuple) and self._sent[packed][0] == self.version:
                self._sent[key] = self.version, packed
        only_read = [key for key in self._fetched if self._sent.get(key, (0,))[0] != self.version]
        self._written.clear()
        self._fetched.clear()
        for key in only_read:
            self._warn_of_read(key)

    def since(self, version: int) -> Updates:
        """Return what a worker that has `version` lacks. A new worker has 0."""
        return {key: packed for key, (changed, packed) in self._sent.items() if changed > version}

    def release(self) -> None:
        """Stop watching the user's objects."""
        while self._watchers:
            unwatch(*self._watchers.pop())
        if self._fetched:
            self.refresh()


def _require_sendable(kind: type) -> None:
    if isinstance(packed := _pack(kind, ()), Withheld):
        raise ConfigError(
            f"The callback class {kind.__name__} cannot be sent to workers: {packed.reason}. Its code uses a "
            "global or a closure that cannot be pickled; keep that object in an attribute of self instead."
        )


class CallbackReceiver:
    """A worker's side."""

    def __init__(self, callbacks: Sequence[Any]) -> None:
        self.callbacks = list(callbacks)
        self._changed: set[Key] = set()
        self._before: dict[Key, bytes | Withheld] = {}

    def apply(self, updates: Updates) -> None:
        """Take the trainer's changes."""
        # An attribute that is the same object as another comes after it.
        for (place, name), packed in sorted(updates.items(), key=lambda pair: isinstance(pair[1], tuple)):
            callback = self.callbacks[place]
            if isinstance(packed, tuple):
                object.__setattr__(callback, name, _attributes(self.callbacks[packed[0]])[packed[1]])
            elif packed == _DELETED:
                vars(callback).pop(name, None)
            elif isinstance(packed, bytes):
                self._assign(callback, name, packed)
            elif not name.startswith(_OF_CLASS):
                object.__setattr__(callback, name, _Absent(f"{type(callback).__name__}.{name}", packed.reason))
        self._before = self._look()

    def _assign(self, callback: Callback, name: str, packed: bytes) -> None:
        unpickler = _Unpickler(io.BytesIO(packed))
        unpickler.callbacks = self.callbacks
        if not name.startswith(_OF_CLASS):
            object.__setattr__(callback, name, unpickler.load())
            return
        name, kind = name.removeprefix(_OF_CLASS), type(callback)
        setattr(next((base for base in kind.__mro__ if name in vars(base)), kind), name, unpickler.load())

    def _look(self) -> dict[Key, bytes | Withheld]:
        return {
            (place, name): _pack(value, self.callbacks)
            for place, callback in enumerate(self.callbacks)
            for name, value in (_attributes(callback) | _class_data(type(callback))).items()
            if (place, name) not in self._changed
        }

    def changed(self) -> set[Key]:
        """Return every attribute that this worker's hooks have changed."""
        self._changed |= {key for key, packed in self._look().items() if self._before.get(key) != packed}
        return self._changed


class _Absent:
    """Stands in a worker for an attribute that could not be sent, and says so when it is used."""

    def __init__(self, name: str, reason: str) -> None:
        vars(self)["message"] = (
            f"{name} stays in the trainer, because it cannot be sent to a worker: {reason}. Use it only in "
            "trainer-side hooks such as on_train_result, or make the worker's own in on_env_created."
        )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ConfigError(vars(self)["message"])

    __getattr__ = __setattr__ = __call__ = __bool__ = __len__ = __iter__ = __next__ = _refuse
    __getitem__ = __setitem__ = __contains__ = __enter__ = __exit__ = _refuse

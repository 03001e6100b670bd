"""Callback state, from the trainer's objects to the workers' copies."""

import contextlib
import copyreg
import io
import pickle
import sys
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rollscope import transport
from rollscope.callbacks import ENV_SIDE, Callback, overrides
from rollscope.errors import ConfigError, RollscopeWarning
from rollscope.workers.attribute_use import attribute_use

# One attribute of one callback: the callback's place in the list, and the name.
Key = tuple[int, str]
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, frozenset, type, types.FunctionType, types.MethodType)
_DELETED = b""
# Starts the name of an attribute that belongs to the class.
_OF_CLASS = "class:"


@dataclass(frozen=True)
class Withheld:
    """Stands for an attribute that cannot be sent."""

    reason: str


# A key as the value means the same object as that attribute.
Packed = bytes | Withheld | Key
Updates = Mapping[Key, Packed]


class _Pickler(transport.Pickler):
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
    raise pickle.UnpicklingError("Callback state is read only by Copies.")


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


def _subclass(callback: Callback, members: dict[str, Any]) -> None:
    """Give one object extra behaviour. Callbacks in a run without workers pay nothing for any of this."""
    kind: Any = type(callback)
    identity = {"__slots__": (), "__module__": kind.__module__, "__qualname__": kind.__qualname__}
    object.__setattr__(callback, "__class__", type(kind)(kind.__name__, (kind,), identity | members))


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


class Mirror:
    """The trainer's side. It sends an attribute that differs, or that was assigned or written into.

    Writing counts by itself since `self.flags["armed"] = True` may leave the trainer's own value as it was.
    """

    def __init__(self, callbacks: Sequence[Any], settings: Any = None) -> None:
        # A callback that no worker would use needs no copy. Any other kind of object is mirrored as it is given.
        used = _referred_to(settings, callbacks)
        self.callbacks = [
            each
            for place, each in enumerate(callbacks)
            if place in used or not isinstance(each, Callback) or any(overrides(each, event) for event in ENV_SIDE)
        ]
        self._as_shells = False
        self.classes = [type(each) for each in self.callbacks]
        # What the workers report that their own hooks change.
        self.changed_by_workers: set[Key] = set()
        self._touched: set[Key] = set()
        self._warned: set[Key] = set()
        self._sent: dict[Key, tuple[int, Packed]] = {}
        self.version = 0
        for kind in self.classes:
            if isinstance(packed := _pack(kind, ()), Withheld):
                raise ConfigError(
                    f"The callback class {kind.__name__} cannot be sent to workers: {packed.reason}. Its code uses a "
                    "global or a closure that cannot be pickled; keep that object in an attribute of self instead."
                )
        for place, callback in enumerate(self.callbacks):
            self._watch(place, callback)
            # A class brings its own data to a worker, so only later changes are sent.
            for name, value in _class_data(self.classes[place]).items():
                self._sent[place, name] = 0, _pack(value, self.callbacks)

    def _watch(self, place: int, callback: Callback) -> None:
        kind: Any = type(callback)

        def read(this: Callback, name: str) -> Any:
            # Only where workers have their own value can a write that changes nothing here matter.
            if {(place, name), (place, _OF_CLASS + name)} & self.changed_by_workers:
                use = attribute_use(sys._getframe(1).f_code, sys._getframe(1).f_lasti)
                if use != "write":
                    self._warn(place, name)
                if use != "read" and not isinstance(kind.__getattribute__(this, name), _IMMUTABLE):
                    self._touched |= {(place, name), (place, _OF_CLASS + name)}
            return kind.__getattribute__(this, name)

        def write(this: Callback, name: str, value: Any) -> None:
            self._touched.add((place, name))
            kind.__setattr__(this, name, value)

        def reduce(this: Callback, protocol: int) -> Any:
            return object.__new__, (kind,), None if self._as_shells else object.__getstate__(this)

        _subclass(callback, {"__getattribute__": read, "__setattr__": write, "__reduce_ex__": reduce})

    def _warn(self, place: int, name: str) -> None:
        if (place, name) not in self._warned:
            self._warned.add((place, name))
            warnings.warn(
                f"{self.classes[place].__name__}.{name} is read in the trainer, but episode hooks change it in the "
                "workers, and a worker's changes never come back. Use episode.log, or put the value in episode.data "
                "and read it from result.episodes.",
                RollscopeWarning,
                stacklevel=3,
            )

    @contextlib.contextmanager
    def shells(self) -> Iterator[None]:
        """Pickle the callbacks without their attributes during a block. Those follow as updates."""
        self._as_shells = True
        try:
            yield
        finally:
            self._as_shells = False

    def refresh(self) -> None:
        """Note what must be sent."""
        self.version += 1
        current: dict[Key, Packed] = {}
        holders: dict[int, Key] = {}
        for place, callback in enumerate(self.callbacks):
            for name, value in _attributes(callback).items():
                first = (place, name) if isinstance(value, _IMMUTABLE) else holders.setdefault(id(value), (place, name))
                current[place, name] = _pack(value, self.callbacks) if first == (place, name) else first
                if (place, name) in self._touched:
                    self._touched.add(first)
            for name, value in _class_data(self.classes[place]).items():
                current[place, name] = _pack(value, self.callbacks)
        for key, packed in (dict.fromkeys(self._sent, _DELETED) | current).items():
            if key in self._touched or key not in self._sent or self._sent[key][1] != packed:
                self._sent[key] = self.version, packed
        for key, packed in current.items():
            if isinstance(packed, tuple) and self._sent[packed][0] == self.version:
                self._sent[key] = self.version, packed
        self._touched.clear()

    def since(self, version: int) -> Updates:
        """Return what a worker that has `version` lacks. A new worker has 0."""
        return {key: packed for key, (changed, packed) in self._sent.items() if changed > version}

    def release(self) -> None:
        """Give the user's objects their own classes back."""
        for callback, kind in zip(self.callbacks, self.classes, strict=True):
            object.__setattr__(callback, "__class__", kind)


class Copies:
    """A worker's side."""

    def __init__(self, shells: Sequence[Callback]) -> None:
        self.callbacks = list(shells)
        self._changed: set[Key] = set()
        self._before: dict[Key, bytes | Withheld] = {}

    def apply(self, updates: Updates) -> None:
        """Take the trainer's changes."""
        for (place, name), packed in sorted(updates.items(), key=lambda pair: isinstance(pair[1], tuple)):
            callback = self.callbacks[place]
            if isinstance(packed, tuple):
                shared = _attributes(self.callbacks[packed[0]])
                if packed[1] in shared:
                    object.__setattr__(callback, name, shared[packed[1]])
                else:
                    self._withhold(place, name, Withheld("it cannot be pickled"))
            elif isinstance(packed, Withheld) or packed == _DELETED:
                vars(callback).pop(name, None)
                if isinstance(packed, Withheld) and not name.startswith(_OF_CLASS):
                    self._withhold(place, name, packed)
            else:
                self._assign(callback, name, packed)
        self._before = self._look()

    def _assign(self, callback: Callback, name: str, packed: bytes) -> None:
        unpickler = _Unpickler(io.BytesIO(packed))
        unpickler.callbacks = self.callbacks
        if not name.startswith(_OF_CLASS):
            object.__setattr__(callback, name, unpickler.load())
            return
        name, kind = name.removeprefix(_OF_CLASS), type(callback)
        setattr(next((base for base in kind.__mro__ if name in vars(base)), kind), name, unpickler.load())

    def _withhold(self, place: int, name: str, withheld: Withheld) -> None:
        if not isinstance(getattr(type(self.callbacks[place]), name, None), _Absent):
            _subclass(self.callbacks[place], {name: _Absent(name, withheld.reason)})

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
    """Explains a withheld attribute when it is read. An attribute that a hook assigns hides it."""

    def __init__(self, name: str, reason: str) -> None:
        self._name, self._reason = name, reason

    def __get__(self, callback: Callback | None, kind: type) -> Any:
        if callback is None:
            return self
        raise ConfigError(
            f"{kind.__name__}.{self._name} stays in the trainer, because it cannot be sent to a worker: "
            f"{self._reason}. Use it only in trainer-side hooks such as on_train_result, or make the worker's own "
            "in on_env_created."
        )

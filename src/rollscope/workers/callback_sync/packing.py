"""Finding a callback's attributes, and pickling each by itself."""

import contextlib
import copyreg
import io
import pickle
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rollscope.ipc import pickling

# Starts the name of an attribute that belongs to the class, and not to the object.
CLASS_PREFIX = "class:"


class AttributeKey(NamedTuple):
    """One attribute of one callback."""

    callback_index: int
    name: str


@dataclass(frozen=True)
class Withheld:
    """Sent in place of an attribute that cannot be pickled."""

    reason: str


# What is sent for an attribute: its pickle, why it has none, or the key of another attribute that is the same object.
Packed = bytes | Withheld | AttributeKey
AttributeUpdates = Mapping[AttributeKey, Packed]
# Sent for an attribute that has been deleted. No pickle is empty.
DELETED = b""

_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, frozenset, type, types.FunctionType, types.MethodType)


def is_immutable(value: object) -> bool:
    """Say whether a value can change only by being replaced."""
    return isinstance(value, _IMMUTABLE)


def instance_attributes(callback: object) -> dict[str, Any]:
    """Return an object's own attributes, those in `__slots__` too, without any watcher seeing them read."""
    attributes = dict(object.__getattribute__(callback, "__dict__"))
    # This is how pickle finds the names. Nothing public walks the bases and mangles the private ones.
    for name in copyreg._slotnames(type(callback)):  # type: ignore[attr-defined]  # noqa: SLF001
        with contextlib.suppress(AttributeError):
            attributes[name] = object.__getattribute__(callback, name)
    return attributes


def class_attributes(callback_class: type) -> dict[str, Any]:
    """Return the data that a class holds for all its objects. Each name starts with `CLASS_PREFIX`."""
    members: dict[str, Any] = {}
    for base in reversed(callback_class.__mro__[:-1]):
        members.update(vars(base))
    return {CLASS_PREFIX + name: value for name, value in members.items() if _is_data(name, value)}


def _is_data(name: str, value: object) -> bool:
    is_code = callable(value) or hasattr(type(value), "__get__")
    return not is_code and not name.startswith(("__", "_abc"))


def all_attributes(callback: object) -> dict[str, Any]:
    """Return the attributes of an object and of its class."""
    return instance_attributes(callback) | class_attributes(type(callback))


def pack(value: object, callbacks: Sequence[object]) -> bytes | Withheld:
    """Pickle a value, or say why that fails. Any of the `callbacks` inside it is pickled as its index."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, callbacks).dump(value)
    except Exception as error:
        return Withheld(str(error))
    return buffer.getvalue()


def unpack(pickled: bytes, callbacks: Sequence[object]) -> Any:
    """Load what `pack` made. `callbacks` are this process's copies of those that it was given."""
    return _Unpickler(io.BytesIO(pickled), callbacks).load()


def callbacks_inside(value: object, callbacks: Sequence[object]) -> set[int]:
    """Return the indices of the callbacks that a value holds, as settings do with `policy_for=league.pick`."""
    pickler = _Pickler(io.BytesIO(), callbacks)
    with contextlib.suppress(Exception):
        pickler.dump(value)
    return pickler.indices_met


class _Pickler(pickling.Pickler):
    """Keeps references between callbacks, and refuses live handles that would pickle into something else."""

    def __init__(self, file: io.BytesIO, callbacks: Sequence[object]) -> None:
        super().__init__(file)
        self._index_by_id = {id(callback): index for index, callback in enumerate(callbacks)}
        self.indices_met: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        index = self._index_by_id.get(id(value))
        if index is not None:
            self.indices_met.add(index)
            return _callback_at, (index,)
        if _is_live_handle(value):
            raise TypeError(f"a {type(value).__name__} is tied to the process that opened it")
        return super().reducer_override(value)


def _is_live_handle(value: object) -> bool:
    value_class = type(value)
    is_file = isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO)
    is_wandb_run = value_class.__module__.startswith("wandb.") and value_class.__name__ == "Run"
    return is_file or is_wandb_run


def _callback_at(index: int) -> object:
    """Only a name for pickles to hold. `_Unpickler` puts a look-up in its own callbacks in its place."""
    raise pickle.UnpicklingError("Callback state is read only by CallbackReceiver.")


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, callbacks: Sequence[object]) -> None:
        super().__init__(file)
        self._callbacks = callbacks

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == _callback_at.__name__:
            return self._callbacks.__getitem__
        return super().find_class(module, name)

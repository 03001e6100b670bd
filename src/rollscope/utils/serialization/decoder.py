"""Turning plain values and marks back into users' data."""

import dataclasses
import datetime
import enum
import json
import random
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.errors import ConfigError, RollscopeError, brief, import_extra
from rollscope.utils.imports import Missing, resolve
from rollscope.utils.serialization.marks import MAX_DEPTH, TEXT_MARKS
from rollscope.utils.serialization.missing import Secret, find_missing

# Takes a reference to code, and returns that code or a `Missing`.
CodeFinder = Callable[[str], Any]
# Takes what is stored under a mark, already decoded, and returns the value that the mark stands for.
_Reader = Callable[[Any], Any]

# Marks add levels of their own around each level of the user's data.
_MAX_ENCODED_DEPTH = 3 * MAX_DEPTH
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_HARMLESS_CODE = {f"builtins:{cls.__name__}": cls for cls in (bool, int, float, str, list, tuple, set, dict)}


def no_code(reference: str) -> Any:
    """The `CodeFinder` for data that may be a stranger's. It imports nothing, and knows only built-in types."""
    return _HARMLESS_CODE.get(reference) or Missing(reference)


def any_code(reference: str) -> Any:
    """The `CodeFinder` for the user's own run, whose code is going to be run anyway. It imports what is named."""
    try:
        return resolve(reference)
    except ConfigError:
        return Missing(reference)


def decode(value: Any, arrays: Mapping[str, np.ndarray] | None = None, *, code: CodeFinder = no_code) -> Any:
    """Restore the data that `encode` was given.

    Args:
        value: What `encode` returned.
        arrays: The arrays that `encode` put aside.
        code: How to look up the classes and functions that the data names. By default nothing is imported.

    Raises:
        ConfigError: A mark's contents are damaged, or the value nests too deeply.
    """
    readers = dict(_READERS)
    readers["$code"] = code
    readers["$spec"] = lambda fields: _read_env_spec(fields, code)
    if arrays is not None:
        readers["$stored"] = lambda name: arrays[name]
    return _decode(value, readers, depth=0)


def _decode(value: Any, readers: Mapping[str, _Reader], depth: int) -> Any:
    if depth > _MAX_ENCODED_DEPTH:
        raise ConfigError(f"A value nests more than {MAX_DEPTH} levels deep.")
    if isinstance(value, list):
        return [_decode(item, readers, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value

    table = {key: _decode(item, readers, depth + 1) for key, item in value.items()}
    if len(table) != 1:
        return table
    [(mark, contents)] = table.items()
    if mark not in readers:
        return table
    try:
        return readers[mark](contents)
    except RollscopeError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError):
        # A value that cannot be rebuilt because a part of it is missing, such as its class, is missing as a whole.
        missing_part = next(find_missing(contents), None)
        if missing_part is not None:
            return missing_part.placeholder
        raise ConfigError(f"{brief(value)} is not a value that rollscope wrote. Mend or remove it.") from None


def _read_array(parts: list[Any]) -> np.ndarray:
    dtype, items, *rest = parts
    if any(find_missing(items)):
        raise ValueError("an item is missing")
    # np.array would make further axes of objects that are lists.
    array = np.fromiter(items, object, len(items)) if dtype == "object" else np.array(items, dtype)
    if not rest:
        # Format 1 nests the items, and gives no shape.
        return array
    shape = rest[0]
    return array.reshape(shape)


def _read_tensor(parts: list[Any]) -> object:
    torch = import_extra("torch", "torch", "A saved tensor")
    dtype, array = parts
    return torch.tensor(array).to(getattr(torch, dtype))


def _read_counter(parts: list[Any]) -> Counter[Any]:
    _, counts = parts
    return Counter(counts)


def _read_generator(state: dict[str, Any]) -> np.random.Generator:
    name = state["bit_generator"]
    if name not in _BIT_GENERATORS:
        raise ValueError("unknown bit generator")
    bit_generator = getattr(np.random, name)()
    bit_generator.state = state
    return np.random.Generator(bit_generator)


def _read_random(state: tuple[Any, ...]) -> random.Random:
    generator = random.Random()
    generator.setstate(state)
    return generator


def _read_random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _read_enum(parts: list[Any]) -> enum.Enum:
    cls, value = parts
    if not issubclass(cls, enum.Enum):
        raise TypeError("not an enum")
    return cls(value)


def _read_record(parts: list[Any]) -> object:
    """Fill in a named tuple or a dataclass. Its constructor is not run, so the data cannot steer any code."""
    cls, fields = parts
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [fields[name] for name in cls._fields])
    if not (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
        raise TypeError("neither a named tuple nor a dataclass")
    record = object.__new__(cls)
    for name, value in fields.items():
        # This also works on a frozen dataclass.
        object.__setattr__(record, name, value)
    return record


def _read_env_spec(fields: dict[str, Any], code: CodeFinder) -> object:
    """Return a Gymnasium env's id if it is registered here, and otherwise its rebuilt `EnvSpec`."""
    import gymnasium

    if fields["id"] in gymnasium.registry:
        return fields["id"]
    entry_point = code(fields["entry_point"])
    if isinstance(entry_point, Missing):
        return entry_point
    return gymnasium.envs.registration.EnvSpec(**{**fields, "entry_point": entry_point})


_READERS: dict[str, _Reader] = {
    **{mark.name: mark.read for mark in TEXT_MARKS.values()},
    "$none": lambda _: None,
    "$float": float,
    "$text": json.loads,
    "$path": Path,
    "$range": lambda arguments: range(*arguments),
    "$timedelta": lambda arguments: datetime.timedelta(*arguments),
    "$array": _read_array,
    "$scalar": lambda array: array[()],
    "$tensor": _read_tensor,
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$deque": lambda arguments: deque(*arguments),
    "$items": dict,
    "$ordered": OrderedDict,
    "$counter": _read_counter,
    "$defaultdict": lambda arguments: defaultdict(*arguments),
    "$namespace": lambda fields: types.SimpleNamespace(**fields),
    "$enum": _read_enum,
    "$record": _read_record,
    "$generator": _read_generator,
    "$random": _read_random,
    "$random_state": _read_random_state,
    "$missing": Missing,
    "$secret": Secret,
}

"""Users' data as TOML and strict JSON can hold it, with no pickle and no secrets.

A one-key table such as `{"$tuple": [1, 2]}` marks a type that the formats lack.
"""

import base64
import dataclasses
import datetime
import decimal
import enum
import fractions
import json
import math
import random
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from rollscope.errors import ConfigError, RollscopeError, brief, import_extra
from rollscope.utils.imports import Missing, reference_to, resolve
from rollscope.utils.redaction import HIDDEN, follows_secret_flag, is_password_name, is_secret_name, masked

MAX_DEPTH = 32
# Larger arrays are written only where there is a file for them.
MAX_INLINE_ARRAY = 10_000

Arrays = dict[str, np.ndarray]
# From a string that names code to that code, or to `Missing`.
CodeFinder = Callable[[str], Any]

# Types that are written as text: the mark, how to write one, and how to read it.
_AS_TEXT: dict[type, tuple[str, Callable[[Any], str], Callable[[str], Any]]] = {
    datetime.datetime: ("$datetime", datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.date: ("$date", datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: ("$time", datetime.time.isoformat, datetime.time.fromisoformat),
    decimal.Decimal: ("$decimal", str, decimal.Decimal),
    fractions.Fraction: ("$fraction", str, fractions.Fraction),
    complex: ("$complex", repr, complex),
    bytes: ("$bytes", lambda data: base64.b64encode(data).decode(), base64.b64decode),
}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_HARMLESS_CODE = {f"builtins:{kind.__name__}": kind for kind in (bool, int, float, str, list, tuple, set, dict)}


class Secret(Missing):
    """Stands for a secret, of which a run records only the place. `name` is what may be shown of it."""


def encode(value: Any, *, exact: bool = True, arrays: Arrays | None = None, name: str = "") -> Any:
    """Return data in a form that `decode` restores. What has no such form comes back from there as `Missing`.

    Arrays go into `arrays` if it is given. Without `exact`, tuples become lists. `name` is the key that the value
    stands under, which may show it to be a secret.
    """
    return _Encoder(exact, arrays).named(name, value, secret=False, depth=0)


class _Encoder:
    def __init__(self, exact: bool, arrays: Arrays | None) -> None:
        self._exact = exact
        self._arrays = arrays

    def named(self, name: object, value: Any, secret: bool, depth: int) -> Any:
        """Encode the value of a key. With `secret`, it lies below a name that makes all its text secret."""
        if not isinstance(name, str):
            return self.value(value, secret, depth)
        if type(value) is int and is_password_name(name):
            return {"$secret": HIDDEN}
        return self.value(value, secret or is_secret_name(name), depth)

    def value(self, value: Any, secret: bool, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ConfigError(f"A value nests more than {MAX_DEPTH} levels deep, or holds itself.")
        if isinstance(value, np.str_ | np.bytes_):
            value = value.item()
        if type(value) in (str, bytes) and secret and value:
            return {"$secret": HIDDEN}
        if type(value) is str:
            return _encode_text(value)
        if type(value) is float and not math.isfinite(value):
            return {"$float": str(value)}
        if type(value) in (bool, int, float):
            return value
        if value is None:
            return {"$none": True}
        if isinstance(value, Secret):
            return {"$secret": value.name}
        if isinstance(value, PurePath):
            return {"$path": str(value)}
        if type(value) in _AS_TEXT:
            mark, write, _ = _AS_TEXT[type(value)]
            return {mark: write(value)}
        for encode_kind in (self._numbers, self._container, self._object):
            if (encoded := encode_kind(value, secret, depth + 1)) is not None:
                return encoded
        return _encode_code(value)

    def _numbers(self, value: Any, secret: bool, depth: int) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            tensor = value.detach().cpu()
            # NumPy has no bfloat16.
            array = tensor.float().numpy() if tensor.dtype == torch.bfloat16 else tensor.numpy()
            return {"$tensor": [str(tensor.dtype).removeprefix("torch."), self.value(array, secret, depth)]}
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return self.value(value.item(), secret, depth)
        if isinstance(value, np.generic) and value.dtype.kind in "cmM":
            return {"$scalar": self.value(np.asarray(value), secret, depth)}
        if not isinstance(value, np.ndarray) or value.dtype.kind == "V" or np.ma.isMaskedArray(value):
            return None
        if self._arrays is not None and value.dtype.kind in "biuf":
            name = f"array.{len(self._arrays)}"
            self._arrays[name] = value.copy()
            return {"$stored": name}
        if self._arrays is None and value.size > MAX_INLINE_ARRAY:
            return None
        items = value.astype(np.int64) if value.dtype.kind in "mM" else value
        return {"$array": [str(value.dtype), self.value(items.ravel().tolist(), secret, depth), list(value.shape)]}

    def _container(self, value: Any, secret: bool, depth: int) -> Any:
        if isinstance(value, Mapping):
            return self._mapping(value, secret, depth)
        if type(value) not in (list, tuple, set, frozenset, deque):
            return None
        # A set's order differs between processes, and equal settings must be written alike.
        members = sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
        items = [
            self.value(each, secret or follows_secret_flag(members, index), depth) for index, each in enumerate(members)
        ]
        if isinstance(value, deque):
            return {"$deque": [items, self.value(value.maxlen, False, depth)]}
        if isinstance(value, list) or not self._exact:
            return items
        return {f"${type(value).__name__}": items}

    def _mapping(self, mapping: Mapping[Any, Any], secret: bool, depth: int) -> Any:
        values = [self.named(key, each, secret, depth) for key, each in mapping.items()]
        keys = [self.value(key, False, depth) for key in mapping]
        table: Any
        if all(isinstance(key, str) and not key.startswith("$") for key in keys):
            table = dict(zip(keys, values, strict=True))
        else:
            table = {"$items": [list(pair) for pair in zip(keys, values, strict=True)]}
        if isinstance(mapping, Counter):
            return {"$counter": [{"$none": True}, table]}
        if isinstance(mapping, defaultdict):
            return {"$defaultdict": [self.value(mapping.default_factory, False, depth), table]}
        return {"$ordered": table} if isinstance(mapping, OrderedDict) else table

    def _object(self, value: Any, secret: bool, depth: int) -> Any:
        if isinstance(value, range):
            return {"$range": [value.start, value.stop, value.step]}
        if type(value) is datetime.timedelta:
            return {"$timedelta": [value.days, value.seconds, value.microseconds]}
        if type(value) is random.Random:
            return {"$random": self.value(value.getstate(), False, depth)}
        if isinstance(value, np.random.Generator):
            return {"$generator": self.value(value.bit_generator.state, False, depth)}
        if isinstance(value, np.random.RandomState):
            return {"$random_state": self.value(value.get_state(), False, depth)}
        if isinstance(value, enum.Enum):
            return {"$enum": [_encode_code(type(value)), self.value(value.value, secret, depth)]}
        if type(value) is types.SimpleNamespace:
            return {"$namespace": self._mapping(vars(value), secret, depth)}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return {"$record": [_encode_code(type(value)), self._mapping(value._asdict(), secret, depth)]}
        if dataclasses.is_dataclass(value) and not isinstance(value, type | Missing):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            fields |= getattr(value, "__dict__", {})
            return {"$record": [_encode_code(type(value)), self._mapping(fields, secret, depth)]}
        return None


def _encode_text(text: str) -> Any:
    shown = masked(text)
    if shown != text:
        return {"$secret": shown.encode(errors="backslashreplace").decode()}
    if not text.isascii() and text.encode(errors="ignore").decode() != text:
        # A file name that is not UTF-8 holds characters that TOML forbids.
        return {"$text": json.dumps(text)}
    return text


def _encode_code(code: Any) -> dict[str, str]:
    reference = Missing(f"{type(code).__qualname__} object") if isinstance(code, str) else reference_to(code)
    return {"$missing": reference.name} if isinstance(reference, Missing) else {"$code": reference}


def no_code(reference: str) -> Any:
    """The `CodeFinder` for data that may be a stranger's. It imports nothing."""
    return _HARMLESS_CODE.get(reference) or Missing(reference)


def any_code(reference: str) -> Any:
    """The `CodeFinder` for the user's own run, whose code is going to be run anyway."""
    try:
        return resolve(reference)
    except ConfigError:
        return Missing(reference)


def decode(value: Any, arrays: Mapping[str, np.ndarray] | None = None, *, code: CodeFinder = no_code) -> Any:
    """Return the data that `encode` was given. Code that it names is looked up with `code`."""
    readers = _READERS | {"$code": code, "$spec": lambda described: _read_spec(described, code)}
    if arrays is not None:
        readers["$stored"] = arrays.__getitem__
    return _decode(value, readers, 0)


def _decode(value: Any, readers: Mapping[str, Callable[[Any], Any]], depth: int) -> Any:
    if depth > 3 * MAX_DEPTH:
        raise ConfigError(f"A value nests more than {MAX_DEPTH} levels deep.")
    if isinstance(value, list):
        return [_decode(each, readers, depth + 1) for each in value]
    if not isinstance(value, dict):
        return value
    decoded = {key: _decode(each, readers, depth + 1) for key, each in value.items()}
    mark = next(iter(decoded)) if len(decoded) == 1 else ""
    if mark not in readers:
        return decoded
    try:
        return readers[mark](decoded[mark])
    except RollscopeError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError):
        if lost := next(find_missing(decoded[mark]), None):
            return lost[1]
        raise ConfigError(f"{brief(value)} is not a value that rollscope wrote. Mend or remove it.") from None


def _read_array(parts: list[Any]) -> np.ndarray:
    dtype, items, *shape = parts
    if any(find_missing(items)):
        raise ValueError
    array = np.fromiter(items, object, len(items)) if dtype == "object" else np.array(items, dtype)
    # Format 1 nests the items, and gives no shape.
    return array.reshape(shape[0]) if shape else array


def _read_tensor(parts: list[Any]) -> Any:
    torch = import_extra("torch", "torch", "A saved tensor")
    return torch.tensor(parts[1]).to(getattr(torch, parts[0]))


def _read_generator(state: dict[str, Any]) -> np.random.Generator:
    name = _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])]
    bits = getattr(np.random, name)()
    bits.state = state
    return np.random.Generator(bits)


def _read_random(state: Any) -> random.Random:
    generator = random.Random()
    generator.setstate(state)
    return generator


def _read_random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _read_enum(parts: list[Any]) -> enum.Enum:
    kind, value = parts
    if not issubclass(kind, enum.Enum):
        raise TypeError
    return kind(value)


def _read_record(parts: list[Any]) -> Any:
    """Fill in a named tuple or a dataclass. Its constructor is not run, so the data cannot steer any code."""
    kind, fields = parts
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [fields[name] for name in kind._fields])
    if not dataclasses.is_dataclass(kind):
        raise TypeError
    record = object.__new__(parts[0])
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def _read_spec(described: dict[str, Any], code: CodeFinder) -> Any:
    import gymnasium

    if described["id"] in gymnasium.registry:
        return described["id"]
    entry = code(described["entry_point"])
    if isinstance(entry, Missing):
        return entry
    return gymnasium.envs.registration.EnvSpec(**described | {"entry_point": entry})


_READERS: dict[str, Callable[[Any], Any]] = {
    **{mark: read for mark, _, read in _AS_TEXT.values()},
    "$none": lambda _: None,
    "$float": float,
    "$text": json.loads,
    "$path": Path,
    "$range": lambda parts: range(*parts),
    "$timedelta": lambda parts: datetime.timedelta(*parts),
    "$array": _read_array,
    "$scalar": lambda array: array[()],
    "$tensor": _read_tensor,
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$deque": lambda parts: deque(*parts),
    "$items": dict,
    "$ordered": OrderedDict,
    "$counter": lambda parts: Counter(parts[1]),
    "$defaultdict": lambda parts: defaultdict(*parts),
    "$namespace": lambda fields: types.SimpleNamespace(**fields),
    "$enum": _read_enum,
    "$record": _read_record,
    "$generator": _read_generator,
    "$random": _read_random,
    "$random_state": _read_random_state,
    "$missing": Missing,
    "$secret": Secret,
}


def find_missing(value: Any, path: str = "") -> Iterator[tuple[str, Missing]]:
    """Yield the dotted place of everything in decoded data that was recorded by name only, with its stand-in."""
    if isinstance(value, Missing):
        yield path, value
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for each in value:
            if not isinstance(each, int | float | str):
                yield from find_missing(each, path)
    else:
        for key, each in _entries(value):
            yield from find_missing(key, path)
            yield from find_missing(each, f"{path}.{key}" if path else str(key))


def _entries(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    is_record = dataclasses.is_dataclass(value) or hasattr(type(value), "model_fields")
    if not isinstance(value, type) and (is_record or isinstance(value, types.SimpleNamespace)):
        return list(getattr(value, "__dict__", {}).items())
    return []


def has_mark(encoded: Any, mark: str) -> bool:
    """Say whether encoded data holds a mark, such as "$missing", at any depth."""
    if isinstance(encoded, dict):
        return mark in encoded or any(has_mark(each, mark) for each in encoded.values())
    return isinstance(encoded, list) and any(has_mark(each, mark) for each in encoded)

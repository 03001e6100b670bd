"""Turning users' data into plain values and marks."""

import dataclasses
import datetime
import enum
import json
import math
import random
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from rollscope.errors import ConfigError
from rollscope.utils.imports import Missing, reference_to
from rollscope.utils.redaction import HIDDEN, follows_secret_flag, is_password_name, is_secret_name, mask_secrets
from rollscope.utils.serialization.marks import MAX_DEPTH, TEXT_MARKS
from rollscope.utils.serialization.missing import Secret

if TYPE_CHECKING:
    import torch

# Arrays with more values than this are stored only where there is a file for arrays.
MAX_INLINE_ARRAY = 10_000

# Values of `np.dtype.kind`.
_REAL_DTYPES = "biuf"
_TIME_DTYPES = "mM"
_COMPLEX_DTYPE = "c"
_STRUCTURED_DTYPE = "V"

Arrays = dict[str, np.ndarray]
Encoded = bool | int | float | str | list[Any] | dict[str, Any]


def encode(value: Any, *, exact: bool = True, arrays: Arrays | None = None, name: str = "") -> Any:
    """Return data in a form that `decode` restores. What has no such form comes back from there as a `Missing`.

    Args:
        value: Any of the user's data.
        exact: Whether to keep the types of tuples and sets. Otherwise they become lists.
        arrays: Where to put copies of numeric arrays, for the caller to store. By default they are written as lists.
        name: The key that the value is stored under, which may show that it is a secret.

    Raises:
        ConfigError: The value nests too deeply, or holds itself.
    """
    return _Encoder(exact, arrays).encode_entry(name, value, secret=False, depth=0)


class _Encoder:
    """One call of `encode`. In its methods, `secret` says that the value lies below a secret's name."""

    def __init__(self, exact: bool, arrays: Arrays | None) -> None:
        self._exact = exact
        self._arrays = arrays

    def encode_entry(self, key: object, value: Any, secret: bool, depth: int) -> Encoded:
        """Encode the value under a key, hiding it if the key is the name of a secret."""
        if isinstance(key, str):
            if type(value) is int and is_password_name(key):
                return {"$secret": HIDDEN}
            secret = secret or is_secret_name(key)
        return self._encode(value, secret, depth)

    def _encode(self, value: Any, secret: bool, depth: int) -> Encoded:
        if depth > MAX_DEPTH:
            raise ConfigError(f"A value nests more than {MAX_DEPTH} levels deep, or holds itself.")
        scalar = _encode_scalar(value, secret)
        if scalar is not None:
            return scalar

        depth += 1
        if _is_tensor(value):
            return self._encode_tensor(value, secret, depth)
        if isinstance(value, np.generic):
            return self._encode_numpy_scalar(value, secret, depth)
        if isinstance(value, np.ndarray):
            return self._encode_array(value, secret, depth)
        if isinstance(value, Mapping):
            return self._encode_mapping(value, secret, depth)
        if type(value) in (list, tuple, set, frozenset, deque):
            return self._encode_collection(value, secret, depth)
        return self._encode_object(value, secret, depth)

    def _encode_tensor(self, tensor: "torch.Tensor", secret: bool, depth: int) -> Encoded:
        dtype = str(tensor.dtype).removeprefix("torch.")
        tensor = tensor.detach().cpu()
        if dtype == "bfloat16":
            # NumPy has no such type.
            tensor = tensor.float()
        return {"$tensor": [dtype, self._encode(tensor.numpy(), secret, depth)]}

    def _encode_numpy_scalar(self, scalar: np.generic, secret: bool, depth: int) -> Encoded:
        kind = scalar.dtype.kind
        if kind in _REAL_DTYPES:
            return self._encode(scalar.item(), secret, depth)
        if kind == _COMPLEX_DTYPE or kind in _TIME_DTYPES:
            return {"$scalar": self._encode(np.asarray(scalar), secret, depth)}
        return _encode_code(scalar)

    def _encode_array(self, array: np.ndarray, secret: bool, depth: int) -> Encoded:
        kind = array.dtype.kind
        is_too_large = self._arrays is None and array.size > MAX_INLINE_ARRAY
        if is_too_large or kind == _STRUCTURED_DTYPE or np.ma.isMaskedArray(array):
            return _encode_code(array)
        if self._arrays is not None and kind in _REAL_DTYPES:
            name = f"array.{len(self._arrays)}"
            self._arrays[name] = array.copy()
            return {"$stored": name}
        values = array.astype(np.int64) if kind in _TIME_DTYPES else array
        items = self._encode(values.ravel().tolist(), secret, depth)
        return {"$array": [str(array.dtype), items, list(array.shape)]}

    def _encode_collection(self, collection: Collection[Any], secret: bool, depth: int) -> Encoded:
        members = list(collection)
        if isinstance(collection, set | frozenset):
            # A set's order differs between processes, and equal settings must be written alike.
            members.sort(key=repr)
        items = []
        for index, member in enumerate(members):
            is_secret = secret or follows_secret_flag(members, index)
            items.append(self._encode(member, is_secret, depth))

        if isinstance(collection, deque):
            maxlen = self._encode(collection.maxlen, secret=False, depth=depth)
            return {"$deque": [items, maxlen]}
        if isinstance(collection, list) or not self._exact:
            return items
        # "$tuple", "$set" or "$frozenset".
        return {f"${type(collection).__name__}": items}

    def _encode_mapping(self, mapping: Mapping[Any, Any], secret: bool, depth: int) -> Encoded:
        table = self._encode_table(mapping, secret, depth)
        if isinstance(mapping, Counter):
            # The first item is not read, but is part of the stored format.
            return {"$counter": [{"$none": True}, table]}
        if isinstance(mapping, defaultdict):
            factory = self._encode(mapping.default_factory, secret=False, depth=depth)
            return {"$defaultdict": [factory, table]}
        if isinstance(mapping, OrderedDict):
            return {"$ordered": table}
        return table

    def _encode_table(self, mapping: Mapping[Any, Any], secret: bool, depth: int) -> Encoded:
        """Encode a mapping's entries as a table, or as pairs if some key is no text or could be taken for a mark."""
        values = [self.encode_entry(key, value, secret, depth) for key, value in mapping.items()]
        keys: list[Any] = [self._encode(key, secret=False, depth=depth) for key in mapping]
        if all(isinstance(key, str) and not key.startswith("$") for key in keys):
            return dict(zip(keys, values, strict=True))
        return {"$items": [[key, value] for key, value in zip(keys, values, strict=True)]}

    def _encode_object(self, value: Any, secret: bool, depth: int) -> Encoded:
        if type(value) is random.Random:
            return {"$random": self._encode(value.getstate(), secret=False, depth=depth)}
        if isinstance(value, np.random.Generator):
            return {"$generator": self._encode(value.bit_generator.state, secret=False, depth=depth)}
        if isinstance(value, np.random.RandomState):
            return {"$random_state": self._encode(value.get_state(), secret=False, depth=depth)}
        if isinstance(value, enum.Enum):
            return {"$enum": [_encode_code(type(value)), self._encode(value.value, secret, depth)]}
        if type(value) is types.SimpleNamespace:
            return {"$namespace": self._encode_mapping(vars(value), secret, depth)}
        fields = _record_fields(value)
        if fields is not None:
            return {"$record": [_encode_code(type(value)), self._encode_mapping(fields, secret, depth)]}
        return _encode_code(value)


def _encode_scalar(value: Any, secret: bool) -> Encoded | None:
    """Encode a value that has no other values inside it. Return None if `value` is not one of those."""
    if isinstance(value, np.str_ | np.bytes_):
        value = value.item()
    # Exact types are compared, since a subclass such as an IntEnum would come back as its base class.
    value_type = type(value)
    if value_type in (str, bytes) and secret and value:
        return {"$secret": HIDDEN}
    if value_type is str:
        return _encode_text(value)
    if value_type is float and not math.isfinite(value):
        return {"$float": str(value)}
    if value_type in (bool, int, float):
        return value
    if value is None:
        return {"$none": True}
    if isinstance(value, Secret):
        return {"$secret": value.name}
    if isinstance(value, PurePath):
        # Every system reads forward slashes.
        return {"$path": value.as_posix()}
    if value_type in TEXT_MARKS:
        mark = TEXT_MARKS[value_type]
        return {mark.name: mark.write(value)}
    if value_type is range:
        return {"$range": [value.start, value.stop, value.step]}
    if value_type is datetime.timedelta:
        return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    return None


def _encode_text(text: str) -> Encoded:
    shown = mask_secrets(text)
    if shown != text:
        return {"$secret": shown.encode(errors="backslashreplace").decode()}
    if not text.isascii() and text.encode(errors="ignore").decode() != text:
        # A file name that is not UTF-8 holds characters that TOML forbids.
        return {"$text": json.dumps(text)}
    return text


def _encode_code(code: object) -> Encoded:
    """Encode a class or function as a reference to it. Of anything that has no reference, keep only a name."""
    if isinstance(code, str):
        # An instance of a subclass of str, which `reference_to` would take for a reference.
        return {"$missing": f"{type(code).__qualname__} object"}
    reference = reference_to(code)
    if isinstance(reference, Missing):
        return {"$missing": reference.name}
    return {"$code": reference}


def _is_tensor(value: object) -> bool:
    """Recognise a torch tensor without importing torch."""
    torch_module = sys.modules.get("torch")
    return torch_module is not None and isinstance(value, torch_module.Tensor)


def _record_fields(value: object) -> dict[str, Any] | None:
    """Return the fields of a named tuple or a dataclass instance, or None for any other value."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Missing):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # Attributes that are no fields are kept too, since decoding does not run `__post_init__`.
        return fields | getattr(value, "__dict__", {})
    return None

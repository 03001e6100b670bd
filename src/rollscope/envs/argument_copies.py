"""Copies of an env's arguments, so that what one env does to them reaches no other env and not the settings."""

import argparse
import copy
import dataclasses
import types
from collections import deque
from typing import Any

import numpy as np

_IMMUTABLE_TYPES = frozenset({int, float, bool, str, bytes, type(None)})
# An array up to this size is taken for state, such as a start position, and copied. A larger one is taken for data.
_MAX_ARRAY_BYTES = 2**16
# Many small arrays are taken for data too, once they add up to this.
_MAX_TOTAL_BYTES = 2**22


def own_copy(value: Any) -> Any:
    """Copy containers and small arrays, however nested. Large arrays, data frames and other objects are shared."""
    return _Copier().copy(value)


class _Copier:
    """Makes one copy, and remembers the parts that it has copied so far."""

    def __init__(self) -> None:
        # By the original's id, so that a list that is given twice, or holds itself, does so in the copy too.
        self._copies: dict[int, Any] = {}
        self._array_bytes_left = _MAX_TOTAL_BYTES

    def copy(self, value: Any) -> Any:
        if type(value) in _IMMUTABLE_TYPES:
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = self._copy_unseen(value)
        return self._copies[id(value)]

    def _copy_unseen(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return self._copy_array(value)
        if type(value) is tuple:
            return tuple(self.copy(item) for item in value)
        is_named_tuple = isinstance(value, tuple) and hasattr(value, "_make")
        if is_named_tuple:
            return value._make(self.copy(item) for item in value)
        if isinstance(value, set | bytearray):
            return copy.copy(value)
        if isinstance(value, dict | list | deque) or _is_plain_record(value):
            return self._copy_container(value)
        return value

    def _copy_array(self, array: np.ndarray) -> np.ndarray:
        is_small = array.nbytes <= min(_MAX_ARRAY_BYTES, self._array_bytes_left)
        if not (is_small and array.flags.writeable):
            return array
        self._array_bytes_left -= array.nbytes
        return array.copy()

    def _copy_container(self, container: Any) -> Any:
        """Copy a dict, list, deque or record. A shallow copy comes first, which keeps a subclass and its settings."""
        try:
            copied = copy.copy(container)
            # It is noted before its entries are copied, since one of them may be the container itself.
            self._copies[id(container)] = copied
            if isinstance(copied, dict | list | deque):
                self._replace_entries_with_copies(copied)
            else:
                self._replace_entries_with_copies(vars(copied))
        except (TypeError, AttributeError, KeyError):
            # A subclass that cannot be copied or changed needs no copy.
            return container
        return copied

    def _replace_entries_with_copies(self, container: dict[Any, Any] | list[Any] | deque[Any]) -> None:
        entries = container.items() if isinstance(container, dict) else enumerate(container)
        mutable_entries = [(key, entry) for key, entry in entries if type(entry) not in _IMMUTABLE_TYPES]
        for key, entry in mutable_entries:
            container[key] = self.copy(entry)


def _is_plain_record(value: object) -> bool:
    """Say whether an object only holds settings. One with methods may be a handle on something that envs share."""
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return True
    is_dataclass_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_dataclass_instance and not _has_methods(type(value))


def _has_methods(cls: type) -> bool:
    """Say whether a class or one of its bases defines a method, other than special ones such as `__init__`."""
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, types.FunctionType) and not name.startswith("__"):
                return True
    return False

"""Copies of an env's arguments, so that what one env does to them reaches no other env and not the settings."""

import argparse
import contextlib
import copy
import dataclasses
import types
from collections import deque
from typing import Any

import numpy as np

_IMMUTABLE = frozenset({int, float, bool, str, bytes, type(None)})
# An array up to this size is taken for state, such as a start position, and a larger one for data.
_MAX_ARRAY_BYTES = 2**16
# So are many small arrays, once they add up to this.
_MAX_TOTAL_BYTES = 2**22


def own_copy(value: Any) -> Any:
    """Copy containers and small arrays, however nested. Large arrays, data frames and other objects are shared."""
    return _Copier().copy(value)


class _Copier:
    def __init__(self) -> None:
        # By id, so that a list that is given twice, or holds itself, does so in the copy too.
        self._copies: dict[int, Any] = {}
        self._bytes_left = _MAX_TOTAL_BYTES

    def copy(self, value: Any) -> Any:
        if type(value) in _IMMUTABLE:
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = self._copy_new(value)
        return self._copies[id(value)]

    def _copy_new(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return self._copy_array(value)
        if type(value) is tuple:
            return tuple(map(self.copy, value))
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(map(self.copy, value))
        if isinstance(value, set | bytearray):
            return copy.copy(value)
        if not (isinstance(value, dict | list | deque) or _is_record(value)):
            return value
        # A subclass that cannot be copied or changed needs no copy.
        with contextlib.suppress(TypeError, AttributeError, KeyError):
            copied = copy.copy(value)
            self._copies[id(value)] = copied
            self._copy_entries(copied if isinstance(copied, dict | list | deque) else vars(copied))
            return copied
        return value

    def _copy_entries(self, container: Any) -> None:
        entries = container.items() if isinstance(container, dict) else enumerate(container)
        for key, entry in [pair for pair in entries if type(pair[1]) not in _IMMUTABLE]:
            container[key] = self.copy(entry)

    def _copy_array(self, array: np.ndarray) -> np.ndarray:
        if not array.flags.writeable or array.nbytes > min(_MAX_ARRAY_BYTES, self._bytes_left):
            return array
        self._bytes_left -= array.nbytes
        return array.copy()


def _is_record(value: Any) -> bool:
    """Say whether an object only holds settings. One with methods may be a handle on something that envs share."""
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return True
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return False
    members = (member for base in type(value).__mro__ for member in vars(base).items())
    return not any(isinstance(each, types.FunctionType) and not name.startswith("__") for name, each in members)

"""Copying what an env returns, since the env may overwrite it in its next step."""

import copy
from collections import deque
from typing import Any

import numpy as np

SCALARS = frozenset({float, int, bool, np.float32, np.float64, np.int32, np.int64, np.bool_})
_IMMUTABLE = SCALARS | {str, type(None)}


def safe_copy(value: Any) -> Any:
    """Copy arrays and containers, however nested. Other objects, such as a simulator's own, are not copied."""
    # This runs for every env step. So exact types are tried first, and a dict's scalars skip the recursive call.
    value_type = type(value)
    if value_type in _IMMUTABLE:
        return value
    if value_type is dict:
        return {key: item if type(item) in _IMMUTABLE else safe_copy(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.copy()
    if value_type is list or value_type is tuple:
        return value_type([safe_copy(item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        # A named tuple.
        return value._make(map(safe_copy, value))
    if isinstance(value, dict):
        # A shallow copy keeps the subclass and its attributes, such as a defaultdict's factory.
        copied = copy.copy(value)
        for key, item in value.items():
            copied[key] = safe_copy(item)
        return copied
    if isinstance(value, set | deque | bytearray):
        return copy.copy(value)
    return value


def can_copy(value: Any) -> bool:
    """Say whether `safe_copy` works on a value. It does not on a container that holds itself."""
    try:
        safe_copy(value)
    except RecursionError:
        return False
    return True

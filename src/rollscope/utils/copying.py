"""Copies of what an env returns, which it may rewrite."""

import copy
from collections import deque
from typing import Any

import numpy as np

SCALARS = frozenset({float, int, bool, np.float32, np.float64, np.int32, np.int64, np.bool_})
_IMMUTABLE = SCALARS | {str, type(None)}


def safe_copy(value: Any) -> Any:
    """Copy arrays and containers, however nested. Other objects, such as a simulator's own, are not copied."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return {key: each if type(each) in _IMMUTABLE else safe_copy(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return value.copy()
    if kind is list or kind is tuple:
        return kind([safe_copy(each) for each in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(safe_copy, value))
    if isinstance(value, dict):
        copied = copy.copy(value)
        for key, each in value.items():
            copied[key] = safe_copy(each)
        return copied
    return copy.copy(value) if isinstance(value, set | deque | bytearray) else value


def can_copy(value: Any) -> bool:
    """Say whether a value has a bottom, as one that holds itself has not."""
    try:
        safe_copy(value)
    except RecursionError:
        return False
    return True

"""Users' data as strict JSON for people and tools to read. It is not meant to be restored."""

import json
import math
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.errors import brief
from rollscope.utils.redaction import HIDDEN, follows_secret_flag, is_password_name, is_secret_name, masked
from rollscope.utils.serialization import MAX_DEPTH


def for_reading(value: Any, *, secret: bool = False, depth: int = 0) -> Any:
    """Return data as strict JSON for people and tools: NaN becomes null, secrets are hidden, objects their repr."""
    if isinstance(value, np.ndarray | np.generic) or (hasattr(value, "detach") and hasattr(value, "tolist")):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, bool | int):
        return value
    if isinstance(value, Mapping) and depth < MAX_DEPTH:
        return {key_text(key, value): _entry_for_reading(key, each, secret, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple | set | deque) and depth < MAX_DEPTH:
        items = list(value)
        return [
            for_reading(each, secret=secret or follows_secret_flag(items, index), depth=depth + 1)
            for index, each in enumerate(items)
        ]
    if isinstance(value, Path):
        return str(value)
    text = value if isinstance(value, str) else brief(value, 200)
    return HIDDEN if secret and text else masked(text)


def _entry_for_reading(key: Any, value: Any, secret: bool, depth: int) -> Any:
    if isinstance(key, str) and type(value) is int and is_password_name(key):
        return HIDDEN
    return for_reading(value, secret=secret or (isinstance(key, str) and is_secret_name(key)), depth=depth)


def key_text(key: Any, owner: Mapping[Any, Any]) -> str:
    """Return a key as text that no other key of its mapping has."""
    text = str(tuple(for_reading(key)) if isinstance(key, tuple) else key)
    return f"{text} ({type(key).__name__})" if not isinstance(key, str) and text in owner else text


_STRICT = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def json_line(value: Any) -> str:
    """Return one line of strict JSON, with its newline."""
    try:
        return _STRICT.encode(value) + "\n"
    except (TypeError, ValueError):
        return _STRICT.encode(for_reading(value)) + "\n"

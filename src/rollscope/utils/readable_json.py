"""Users' data as strict JSON for people and tools to read. It is not meant to be restored."""

import json
import math
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.errors import brief
from rollscope.utils.redaction import HIDDEN, follows_secret_flag, is_password_name, is_secret_name, mask_secrets
from rollscope.utils.serialization import MAX_DEPTH

_STRICT_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def to_readable(value: Any) -> Any:
    """Return data that strict JSON can hold.

    NaN and infinities become None, secrets are hidden, arrays become lists, and other objects become their repr.
    """
    return _convert(value, secret=False, depth=0)


def _convert(value: Any, secret: bool, depth: int) -> Any:
    """Convert one value. With `secret`, it lies below a name that makes all its text secret."""
    if isinstance(value, np.ndarray | np.generic) or _is_tensor(value):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, bool | int):
        return value
    if isinstance(value, Mapping) and depth < MAX_DEPTH:
        return _convert_mapping(value, secret, depth + 1)
    if isinstance(value, list | tuple | set | deque) and depth < MAX_DEPTH:
        return _convert_items(list(value), secret, depth + 1)
    if isinstance(value, Path):
        return str(value)
    text = value if isinstance(value, str) else brief(value, 200)
    if secret and text:
        return HIDDEN
    return mask_secrets(text)


def _is_tensor(value: object) -> bool:
    """Recognise a torch tensor without importing torch."""
    return hasattr(value, "detach") and hasattr(value, "tolist")


def _convert_mapping(mapping: Mapping[Any, Any], secret: bool, depth: int) -> dict[str, Any]:
    converted = {}
    for key, value in mapping.items():
        if not isinstance(key, str):
            entry = _convert(value, secret, depth)
        elif type(value) is int and is_password_name(key):
            entry = HIDDEN
        else:
            entry = _convert(value, secret or is_secret_name(key), depth)
        converted[key_text(key, mapping)] = entry
    return converted


def _convert_items(items: list[Any], secret: bool, depth: int) -> list[Any]:
    return [_convert(item, secret or follows_secret_flag(items, index), depth) for index, item in enumerate(items)]


def key_text(key: object, owner: Mapping[Any, Any]) -> str:
    """Return a key of the mapping `owner` as text. If it has both 1 and "1", the first becomes "1 (int)"."""
    text = str(tuple(to_readable(key))) if isinstance(key, tuple) else str(key)
    if not isinstance(key, str) and text in owner:
        return f"{text} ({type(key).__name__})"
    return text


def json_line(value: Any) -> str:
    """Return one line of strict JSON, with its newline. A value that is not JSON goes through `to_readable`."""
    try:
        return _STRICT_ENCODER.encode(value) + "\n"
    except (TypeError, ValueError):
        return _STRICT_ENCODER.encode(to_readable(value)) + "\n"

"""Finding the placeholders that decoded data has in place of what could not be stored."""

import dataclasses
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rollscope.utils.imports import Missing


class Secret(Missing):
    """A placeholder for a secret, of which a run records only the place. `name` is what may be shown of it."""


class MissingValue(NamedTuple):
    """A placeholder, and the dotted path of the keys above it."""

    path: str
    placeholder: Missing


def find_missing(value: object, path: str = "") -> Iterator[MissingValue]:
    """Yield everything in decoded data that was recorded by name only. `path` is the path of `value` itself."""
    if isinstance(value, Missing):
        yield MissingValue(path, value)
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for item in value:
            # A list may hold a whole array's numbers, so they are spared the recursive call.
            if not isinstance(item, int | float | str):
                yield from find_missing(item, path)
    else:
        for key, item in _entries(value).items():
            yield from find_missing(key, path)
            item_path = f"{path}.{key}" if path else str(key)
            yield from find_missing(item, item_path)


def _entries(value: object) -> Mapping[Any, Any]:
    """Return a mapping's entries, or the fields of a dataclass, pydantic model or namespace. Others have none."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return {}
    is_pydantic_model = hasattr(type(value), "model_fields")
    if dataclasses.is_dataclass(value) or is_pydantic_model or isinstance(value, types.SimpleNamespace):
        return getattr(value, "__dict__", {})
    return {}

"""Copying and merging the nested dicts that settings are made of."""

from collections.abc import Mapping
from typing import Any


def copied(value: Any) -> Any:
    """Copy nested dicts and lists, and share whatever else they hold."""
    if isinstance(value, dict):
        return {key: copied(each) for key, each in value.items()}
    return [copied(each) for each in value] if type(value) is list else value


def merge_dicts(base: Mapping[Any, Any], changes: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `base` with `changes` merged in at every level."""
    merged = copied(dict(base))
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict) and "grid_search" not in value
        merged[key] = merge_dicts(merged[key], value) if nested else copied(value)
    return merged

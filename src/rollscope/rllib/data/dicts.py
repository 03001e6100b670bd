"""Copying and merging the nested dicts that settings are made of."""

from collections.abc import Collection, Mapping
from typing import Any

from rollscope.errors import ConfigError, suggest


def copied(value: Any) -> Any:
    """Copy nested dicts and lists, and share whatever else they hold."""
    if isinstance(value, dict):
        return {key: copied(each) for key, each in value.items()}
    return [copied(each) for each in value] if type(value) is list else value


def deep_update(
    original: dict[Any, Any],
    new_dict: Mapping[Any, Any],
    new_keys_allowed: bool = False,
    allow_new_subkey_list: Collection[Any] | None = None,
    override_all_if_type_changes: Collection[Any] | None = None,
) -> dict[Any, Any]:
    """Merge changes into `original` itself, and return it.

    Args:
        original: The dict to change.
        new_dict: The changes.
        new_keys_allowed: Whether they may have keys that it lacks.
        allow_new_subkey_list: Top-level keys under which they may have those anyway.
        override_all_if_type_changes: Top-level keys whose dicts are replaced if their "type" changes.
    """
    for key, value in new_dict.items():
        if not new_keys_allowed and key not in original:
            raise ConfigError(f"There is no setting {key!r}. {suggest(key, original)}")
        present = original.get(key)
        merges = isinstance(present, dict) and isinstance(value, dict)
        if merges and key in (override_all_if_type_changes or ()) and "type" in original[key] and "type" in value:
            merges = original[key]["type"] == value["type"]
        if merges:
            deep_update(original[key], value, new_keys_allowed or key in (allow_new_subkey_list or ()))
        else:
            original[key] = value
    return original


def merge_dicts(base: Mapping[Any, Any], changes: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `base` with `changes` merged in at every level."""
    merged = copied(dict(base))
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict) and "grid_search" not in value
        merged[key] = merge_dicts(merged[key], value) if nested else copied(value)
    return merged

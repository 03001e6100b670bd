"""The difference between two versions of the page's JSON. `assets/live.js` applies it.

A patch is a list, which starts with its kind:

    ["value", new]                      replaces the old value
    ["dict", {key: patch}]              changes some entries of a dict that has kept its keys
    ["list", length, {index: patch}]    cuts or extends a list, and changes some of its items
    ["rows", start, items]              replaces a list's items from `start` on
"""

import bisect
from typing import Any

Patch = list[Any]


def patch_between(old: Any, new: Any) -> Patch | None:
    """Return what turns `old` into `new`, or None if they are equal. Parts that both share are not looked into."""
    if old is new:
        return None
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        changes = {key: patch for key in new if (patch := patch_between(old[key], new[key]))}
        return ["dict", changes] if changes else None
    if isinstance(old, list) and isinstance(new, list) and old and new:
        return _list_patch(old, new)
    return None if old == new else ["value", new]


def _list_patch(old: list[Any], new: list[Any]) -> Patch | None:
    if not isinstance(new[0], dict):
        start = _shared_start(old, new)
        return None if start == len(old) == len(new) else ["rows", start, new[start:]]
    changes = {}
    for index, item in enumerate(new):
        patch = patch_between(old[index], item) if index < len(old) else ["value", item]
        if patch:
            changes[index] = patch
    return ["list", len(new), changes] if changes or len(old) != len(new) else None


def _shared_start(old: list[Any], new: list[Any]) -> int:
    """Return how many items at the start of two lists are equal."""
    if old == new[: len(old)]:
        return len(old)
    lengths = range(1, min(len(old), len(new)) + 1)
    return bisect.bisect_left(lengths, True, key=lambda length: old[:length] != new[:length])

"""Taking the secrets out of a config that is going to be written. A config keeps its shape and all its other values."""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any

from rollscope.utils.redaction import follows_secret_flag, is_password_name, is_secret_name, mask_secrets
from rollscope.utils.serialization import MAX_DEPTH

# From a secret's dotted place and its value, to what stands for it.
StandIn = Callable[[str, Any], Any]
# An object, such as a client, is searched this many levels deep for a secret.
_DEPTH_IN_OBJECTS = 4


def without_secrets(settings: dict[str, Any], stand_in: StandIn) -> dict[str, Any]:
    """Return a copy of settings in which each secret is replaced. So is, as a whole, an object that holds one."""
    return _replaced(settings, "", stand_in, is_secret=False, depth_left=MAX_DEPTH)


def _replaced(value: Any, place: str, stand_in: StandIn, *, is_secret: bool, depth_left: int) -> Any:
    if isinstance(value, str | bytes):
        has_secret_part = isinstance(value, str) and mask_secrets(value) != value
        return stand_in(place, value) if (is_secret and value) or has_secret_part else value
    if type(value) is int:
        return stand_in(place, value) if is_password_name(place.rpartition(".")[2]) else value
    if depth_left == 0:
        return value

    def inner(key: Any, each: Any, is_marked: bool) -> Any:
        inner_place = f"{place}.{key}" if place else str(key)
        return _replaced(each, inner_place, stand_in, is_secret=is_secret or is_marked, depth_left=depth_left - 1)

    if isinstance(value, dict):
        items = {key: inner(key, each, isinstance(key, str) and is_secret_name(key)) for key, each in value.items()}
        if all(items[key] is each for key, each in value.items()):
            return value
        changed = copy.copy(value)
        changed.update(items)
        return changed
    if type(value) in (list, tuple):
        members = [inner(index, each, follows_secret_flag(value, index)) for index, each in enumerate(value)]
        return value if all(new is old for new, old in zip(members, value, strict=True)) else type(value)(members)
    attributes = _attributes(value)
    searched = _replaced(
        attributes, "", _nothing, is_secret=is_secret, depth_left=min(depth_left - 1, _DEPTH_IN_OBJECTS)
    )
    return value if searched is attributes else stand_in(place, value)


def _nothing(place: str, value: Any) -> None:
    return None


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        return {"arguments": value.args, **value.keywords}
    if isinstance(value, type | types.ModuleType):
        return {}
    return value._asdict() if hasattr(type(value), "_asdict") else getattr(value, "__dict__", {})

"""The helpers with which programs turn a policy's action into the env's, and back."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rollscope.rllib.data.preprocessing import to_numpy
from rollscope.spaces import Simplex


def get_base_struct_from_space(space: Any) -> Any:
    """Return a space with its Dicts and Tuples as plain dicts and tuples."""
    parts = getattr(space, "spaces", space)
    if isinstance(parts, Mapping):
        return {key: get_base_struct_from_space(each) for key, each in parts.items()}
    return tuple(map(get_base_struct_from_space, parts)) if isinstance(parts, tuple | list) else space


def _for_boxes(function: Callable[[Any, Any], Any], action: Any, space: Any) -> Any:
    struct = get_base_struct_from_space(space)
    if isinstance(struct, dict):
        return {key: _for_boxes(function, action[key], each) for key, each in struct.items()}
    if isinstance(struct, tuple):
        return tuple(_for_boxes(function, *pair) for pair in zip(action, struct, strict=True))
    is_box = hasattr(struct, "low") and not isinstance(struct, Simplex)
    return function(to_numpy(action), struct) if is_box else action


def _is_scaled(box: Any) -> bool:
    return box.dtype.kind == "f" and bool(np.isfinite([box.low, box.high]).all())


def clip_action(action: Any, action_space: Any) -> Any:
    """Return an action with each Box part held within its bounds."""
    return _for_boxes(lambda part, box: np.clip(part, box.low, box.high), action, action_space)


def unsquash_action(action: Any, action_space_struct: Any) -> Any:
    """Map a network's -1..1 onto each bounded Box, and clip to it."""

    def stretch(part: Any, box: Any) -> Any:
        if not _is_scaled(box):
            return part
        return np.clip((box.high + box.low) / 2 + part * (box.high - box.low) / 2, box.low, box.high)

    return _for_boxes(stretch, action, action_space_struct)


def normalize_action(action: Any, action_space_struct: Any) -> Any:
    """Undo `unsquash_action`."""

    def shrink(part: Any, box: Any) -> Any:
        if not _is_scaled(box):
            return part
        return (2 * part - box.high - box.low) / np.where(box.high > box.low, box.high - box.low, 1)

    return _for_boxes(shrink, action, action_space_struct)


def flatten_to_single_ndarray(input_: Any) -> Any:
    """Return nested dicts, in the order of their sorted keys, tuples and lists as one vector. The rest is left."""
    if not isinstance(input_, Mapping | tuple | list):
        return input_
    parts = [input_[key] for key in sorted(input_)] if isinstance(input_, Mapping) else input_
    return np.concatenate([np.ravel(flatten_to_single_ndarray(part)) for part in parts])

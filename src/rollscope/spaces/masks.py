"""Masks of legal actions: where envs give them, and how a nested one becomes flat."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.spaces.fields import choices
from rollscope.spaces.nesting import leaves

MASK_KEY = "action_mask"


def find_mask(obs: Any, info: Any) -> Any:
    """Return the action mask that is in an observation or else in its info, or None if neither has one."""
    for container in (obs, info):
        if isinstance(container, Mapping) and container.get(MASK_KEY) is not None:
            return container[MASK_KEY]
    return None


def ravel_mask(mask: Any, space: gym.Space) -> np.ndarray:
    """Return a mask's entries in one flat array, unchecked.

    Args:
        mask: An array, or dicts, tuples and lists of arrays. None, at any level, allows every action there.
        space: The action space that the mask is for.
    """
    if isinstance(mask, Mapping) and isinstance(space, gym.Dict):
        parts = [ravel_mask(mask.get(key), child) for key, child in space.spaces.items()]
    elif mask is None:
        parts = [np.ones(choices(leaf).counts.sum(), bool) for _, leaf in leaves(space) if type(leaf) is not gym.Box]
    elif isinstance(mask, tuple | list) and len(mask) > 0 and not np.isscalar(mask[0]):
        if isinstance(space, gym.Tuple) and len(space) == len(mask):
            parts = [ravel_mask(part, child) for part, child in zip(mask, space.spaces, strict=True)]
        else:
            # Such as one array for each entry of a MultiDiscrete.
            parts = [ravel_mask(part, space) for part in mask]
    else:
        return np.asarray(mask).ravel()
    # The empty array is there since `concatenate` refuses an empty list.
    return np.concatenate([np.empty(0, bool), *parts])

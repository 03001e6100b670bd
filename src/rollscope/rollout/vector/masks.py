"""The action masks of all copies, from the observations or else from the infos."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollscope.spaces import MASK_KEY


def may_hold_masks(obs: Any, infos: Any) -> bool:
    """Say whether some copy may have a mask."""
    if isinstance(obs, Mapping) and MASK_KEY in obs:
        return True
    if isinstance(infos, Mapping):
        return MASK_KEY in infos
    return infos is not None and any(info and MASK_KEY in info for info in infos)


def plain_masks(obs: Any, infos: Any, copies: int, mask_size: int) -> np.ndarray | None:
    """Return every copy's mask, shape [copies, mask_size], if they come as one sound array of that shape."""
    is_in_obs = isinstance(obs, Mapping) and MASK_KEY in obs
    source = obs if is_in_obs else infos
    masks = source[MASK_KEY] if isinstance(source, Mapping) else None
    if not (isinstance(masks, np.ndarray) and masks.shape == (copies, mask_size) and masks.dtype.kind in "biuf"):
        return None
    if masks.dtype.kind == "f" and np.isnan(masks).any():
        return None
    is_legal: np.ndarray = masks > 0
    if not is_in_obs and f"_{MASK_KEY}" in infos:
        is_legal[~np.asarray(infos[f"_{MASK_KEY}"], bool)] = True
    return is_legal

"""Where the flags of an action mask are among the fields of an observation."""

from typing import NamedTuple

import numpy as np

from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import MASK_KEY, Field, is_numeric, leaves, nest, ravel_mask

# In `ObservedMask.places`, a choice for which the observation has no flag.
ALWAYS_LEGAL = -1


class ObservedMask(NamedTuple):
    """An action mask that is part of the observation. It may be nested as the actions are."""

    fields: list[Field]
    places: np.ndarray
    """For each flag of the flat mask, its place among the entries of those fields, when they are joined."""


def find_observed_mask(policy: NetworkPolicy) -> ObservedMask | None:
    """Return the mask that a policy takes from its observation, or None if it takes none from there."""
    codec = policy.observations
    if not (policy.obeys_masks and codec.has_mask):
        return None
    mask_space = codec.space[MASK_KEY]  # type: ignore[index]
    if not all(is_numeric(leaf) for _, leaf in leaves(mask_space)):
        return None
    fields = [field for field in codec.fields if field.path[0] == MASK_KEY]

    # Flattening a mask whose entries are numbered shows where each goes. It fills any gap with 1, so these start at 2.
    first_number = 2
    numbered = []
    start = first_number
    for field in fields:
        size = int(np.prod(field.space.shape))
        numbered.append(np.arange(start, start + size))
        start += size
    numbers = ravel_mask(nest(mask_space, iter(numbered)), policy.spaces.action).astype(np.int64)
    return ObservedMask(fields, np.where(numbers < first_number, ALWAYS_LEGAL, numbers - first_number))

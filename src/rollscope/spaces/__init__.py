"""Observations and actions, between an env's nested values and the flat arrays that the loop stores.

- `nesting`: the supported spaces, and walking through nested ones.
- `fields`: the leaves of a space, and where each is stored.
- `observations`, `actions`: the two codecs, which convert values.
- `masks`: finding and flattening masks of legal actions.
- `simplex`: the space of shares that add up to one.
- `serialization`: spaces as JSON, and as a signature to compare.
"""

from rollscope.spaces.actions import ActionCodec
from rollscope.spaces.fields import (
    FLOAT32_WHOLE,
    MIN_IMAGE_SIDE,
    Field,
    ImageBox,
    choices,
    flat_width,
    is_image,
    is_one_hot,
    needs_float64,
)
from rollscope.spaces.masks import MASK_KEY, find_mask, ravel_mask
from rollscope.spaces.nesting import (
    Path,
    Spaces,
    as_gymnasium,
    blank_value,
    field_name,
    is_numeric,
    leaves,
    nest,
    pruned,
)
from rollscope.spaces.observations import VECTOR, Columns, ObservationCodec, fits_float32
from rollscope.spaces.serialization import from_json, signature, to_json
from rollscope.spaces.simplex import Simplex

__all__ = [
    "FLOAT32_WHOLE",
    "MASK_KEY",
    "MIN_IMAGE_SIDE",
    "VECTOR",
    "ActionCodec",
    "Columns",
    "Field",
    "ImageBox",
    "ObservationCodec",
    "Path",
    "Simplex",
    "Spaces",
    "as_gymnasium",
    "blank_value",
    "choices",
    "field_name",
    "find_mask",
    "fits_float32",
    "flat_width",
    "from_json",
    "is_image",
    "is_numeric",
    "is_one_hot",
    "leaves",
    "needs_float64",
    "nest",
    "pruned",
    "ravel_mask",
    "signature",
    "to_json",
]

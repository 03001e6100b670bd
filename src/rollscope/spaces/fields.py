"""The fields of a space: what each holds, and where it is stored."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError, EnvError, brief, listing
from rollscope.spaces.nesting import SUPPORTED_SPACES_ADVICE, Path, field_name, is_numeric, leaves

# Float32 holds every whole number up to this one.
FLOAT32_WHOLE = 2**24
# The shortest side that a picture can have.
MIN_IMAGE_SIDE = 8
# The `dtype.kind` of booleans, signed and unsigned integers, and floats.
NUMBER_KINDS = "biuf"


class ImageBox(gym.Box):
    """A Box that is known to be a picture, with its height on `height_axis` and its width on the next axis."""

    def __init__(
        self, low: float | np.ndarray, high: float | np.ndarray, shape: tuple[int, ...], dtype: Any, height_axis: int
    ) -> None:
        super().__init__(low, high, shape, dtype)
        self.height_axis = height_axis


def is_stored_as_bytes(space: gym.Space) -> bool:
    """Say whether a space is a uint8 picture or a stack of them: with values up to 255, and at least 8x8."""
    if not isinstance(space, gym.Box) or space.dtype != np.uint8 or len(space.shape) < 2:
        return False
    second_longest_side = sorted(space.shape)[-2]
    return second_longest_side >= MIN_IMAGE_SIDE and bool(space.high.max() == 255)


def is_image(space: gym.Space) -> bool:
    """Say whether a space is a single uint8 picture, with or without channels."""
    return is_stored_as_bytes(space) and len(space.shape or ()) <= 3


def is_one_hot(space: gym.Space) -> bool:
    """Say whether an observation field's values are stored one-hot."""
    return isinstance(space, gym.Discrete | gym.MultiDiscrete)


def needs_float64(space: gym.Space) -> bool:
    """Say whether float32 could lose the differences between a field's values, as it does for a Unix time."""
    if not isinstance(space, gym.Box) or np.can_cast(space.dtype, np.float32) or space.low.size == 0:
        return False
    largest_magnitude = max(abs(float(space.low.min())), abs(float(space.high.max())))
    if space.dtype.kind != "f":
        return largest_magnitude > FLOAT32_WHOLE
    holds_pixels = len(space.shape) >= 2 and largest_magnitude in (1, 255)
    return not holds_pixels


class Choices(NamedTuple):
    """The values of a discrete field. Both arrays have one number for each entry of the flattened field."""

    counts: np.ndarray
    """How many values the entry can take."""
    starts: np.ndarray
    """The lowest of those values."""


def choices(space: gym.Space) -> Choices:
    """Return the values that a Discrete, MultiDiscrete or MultiBinary space allows."""
    if isinstance(space, gym.Discrete):
        return Choices(np.array([space.n]), np.array([space.start]))
    if isinstance(space, gym.MultiDiscrete):
        return Choices(space.nvec.ravel().astype(np.int64), space.start.ravel().astype(np.int64))
    flags = entry_count(space)
    return Choices(np.full(flags, 2), np.zeros(flags, np.int64))


def entry_count(space: gym.Space) -> int:
    """Return how many numbers one value of a numeric field holds."""
    return math.prod(space.shape or ())


def flat_width(space: gym.Space) -> int:
    """Return how many numbers an observation field takes in a vector, in which discrete fields are one-hot."""
    if is_one_hot(space):
        return int(choices(space).counts.sum())
    return entry_count(space)


@dataclass(frozen=True)
class Field:
    """One numeric leaf of a space, and where it is stored."""

    name: str
    """What messages call it, such as `obs['arm'][0]`. It is also the key of an image's column."""
    path: Path
    space: Any
    """A Box, Discrete, MultiDiscrete or MultiBinary."""
    span: slice
    """Its place in the flat vector. It is empty for an image."""
    image: bool = False
    """Whether it has a column of its own, outside the vector."""

    def pick(self, value: Any) -> np.ndarray:
        """Return this field of a nested value, in the shape of its space.

        Raises:
            EnvError: If the field is missing, is not numbers, or has another shape.
        """
        for key in self.path:
            try:
                value = value[key]
            except (KeyError, IndexError, TypeError):
                raise self._missing_from(value) from None

        try:
            array = np.asarray(value)
        except ValueError:
            # Ragged lists get the same message as anything else that is not numbers.
            array = np.empty(0, object)
        if array.dtype.kind not in NUMBER_KINDS:
            raise EnvError(f"{self.name} should be numbers, as in {brief(self.space)}, but is {brief(value)}.")

        if array.shape == self.space.shape:
            return array
        # A single number is accepted in any shape.
        if array.size == 1 and math.prod(self.space.shape) == 1:
            return array.reshape(self.space.shape)
        raise EnvError(f"{self.name} has shape {array.shape}, but its space declares {self.space.shape}.")

    def _missing_from(self, container: object) -> EnvError:
        if isinstance(container, Mapping):
            description = f"has the keys {listing(container)}"
        else:
            description = f"is {brief(container)}"
        return EnvError(f"{self.name} is missing: what should hold it {description}.")


def lay_out_fields(
    space: gym.Space,
    root: str,
    width: Callable[[gym.Space], int],
    has_own_column: Callable[[gym.Space], bool] | None = None,
) -> tuple[list[Field], int]:
    """Place the numeric fields of a space one after another in a flat vector.

    Args:
        space: The whole space.
        root: What the fields' names start with: "obs" or "action".
        width: Gives the count of numbers that a field takes in the vector.
        has_own_column: Picks the fields that are stored outside the vector.

    Returns:
        The fields, and the size of the vector.
    """
    fields = []
    size = 0
    for path, leaf in leaves(space):
        if not is_numeric(leaf):
            continue
        image = has_own_column is not None and has_own_column(leaf)
        start = size
        if not image:
            size += width(leaf)
        fields.append(Field(field_name(root, path), path, leaf, slice(start, size), image))

    if not fields:
        raise ConfigError(f"The {root} space {space} is empty of numbers. {SUPPORTED_SPACES_ADVICE}")
    return fields, size

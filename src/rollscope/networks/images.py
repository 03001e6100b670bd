"""Telling an image from its space, and planning the convolutions that read it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gymnasium import spaces as gym

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError
from rollscope.spaces import MIN_IMAGE_SIDE, ImageBox, is_image

# Each filter is (channels, kernel, stride). The large ones are from Mnih et al. (2015).
LARGE_FILTERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL_FILTERS = ((16, 4, 2), (32, 3, 1))

# These thresholds are for an image's shorter side.
# From here up, it gets the large filters.
LARGE_SIDE = 36
# Below this it is a grid of cells, which a stride would blur.
_MIN_STRIDED_SIDE = 12
# From here up, a Box with channels is an image whatever its bounds, and one without is if it has a pixel's bounds.
_UNMISTAKABLE_SIDE = 32

_PIXEL_BOUNDS = ((0, 1), (-1, 1), (0, 255))
# Bounds that are further apart than this say nothing about the values.
_MAX_USEFUL_SPAN = 1e18


class ImageSize(NamedTuple):
    """An image's size as a convolution sees it. Stacked frames count as more channels."""

    channels: int
    height: int
    width: int

    @property
    def shorter_side(self) -> int:
        """The smaller of the height and the width."""
        return min(self.height, self.width)


class Convolution(NamedTuple):
    """One layer. The padding is added on both ends of its axis."""

    channels: int
    kernel: int
    stride: int
    pad_height: int = 0
    pad_width: int = 0

    def output_size(self, size: ImageSize) -> ImageSize:
        """Return the size of what this layer makes of an image."""
        height = (size.height + 2 * self.pad_height - self.kernel) // self.stride + 1
        width = (size.width + 2 * self.pad_width - self.kernel) // self.stride + 1
        return ImageSize(self.channels, height, width)


@dataclass(frozen=True)
class ImagePlan:
    """How one field is read as an image. Checkpoints store these fields by name."""

    height_axis: int
    """The width is the next axis, and all the others are channels."""
    low: float
    span: float
    """A value is read as (value - low) / span, which is 0 to 1 within the space's bounds."""
    stretched: bool
    """Whether the built-in network stretches each channel to the range that it is seen to use."""
    convolutions: tuple[Convolution, ...]
    """The built-in network's layers. A user's module has none."""
    features: int
    """How many features the built-in network draws from the image."""


def image_size(shape: tuple[int, ...], height_axis: int) -> ImageSize:
    """Return the channels, height and width of an image of this shape."""
    height, width = shape[height_axis : height_axis + 2]
    return ImageSize(math.prod(shape) // (height * width), height, width)


def find_height_axis(space: gym.Box) -> int:
    """Return the first of the two neighbouring axes that are height and width: equal ones, or else the longest."""
    if isinstance(space, ImageBox):
        return space.height_axis

    def rank(axis: int) -> tuple[bool, int, bool, int]:
        height, width = space.shape[axis : axis + 2]
        is_square = height == width
        is_large_square = is_square and height >= MIN_IMAGE_SIDE
        return is_large_square, min(height, width), is_square, height * width

    return max(range(len(space.shape) - 1), key=rank)


def looks_like_image(space: gym.Space) -> bool:
    """Say whether a field should be convolved when no setting says."""
    if not isinstance(space, gym.Box) or len(space.shape) < 2 or not space.low.size:
        return False
    side = image_size(space.shape, find_height_axis(space)).shorter_side
    if side < MIN_IMAGE_SIDE:
        return False
    if isinstance(space, ImageBox) or is_image(space):
        return True
    has_channels = len(space.shape) > 2
    if has_channels:
        return _has_pixel_bounds(space) or side >= _UNMISTAKABLE_SIDE
    return _has_pixel_bounds(space) and side >= _UNMISTAKABLE_SIDE


def _has_pixel_bounds(space: gym.Box) -> bool:
    """Say whether every entry has the same bounds, and those are usual for pixels."""
    widest = (space.low.min(), space.high.max())
    narrowest = (space.low.max(), space.high.min())
    return widest == narrowest and widest in _PIXEL_BOUNDS


def plan_image(space: gym.Box, height_axis: int, config: ModelConfig) -> ImagePlan:
    """Return how to read a field as an image. Raises ConfigError if `model.conv` does not fit it."""
    low, high = _value_range(space)
    if config.module is not None:
        return ImagePlan(height_axis, low, high - low, stretched=False, convolutions=(), features=0)

    size = image_size(space.shape, height_axis)
    filters = _default_filters(size.shorter_side) if config.conv is None else config.conv
    return ImagePlan(
        height_axis,
        low,
        span=high - low,
        stretched=config.normalize_obs and config.robust_normalizer,
        convolutions=_padded_convolutions(filters, size),
        features=512 if size.shorter_side >= LARGE_SIDE else 128,
    )


def _value_range(space: gym.Box) -> tuple[float, float]:
    """Return the values that are read as 0 and as 1."""
    low = float(space.low.min())
    high = float(space.high.max())
    if is_image(space):
        return 0.0, high
    if 0 < high - low < _MAX_USEFUL_SPAN:
        return low, high
    return 0.0, 1.0


def _default_filters(side: int) -> Sequence[tuple[int, int, int]]:
    if side >= LARGE_SIDE:
        return LARGE_FILTERS
    if side >= _MIN_STRIDED_SIDE:
        return SMALL_FILTERS
    kernel = min(3, (side + 1) // 2)
    return (16, kernel, 1), (32, kernel, 1)


def _padded_convolutions(filters: Sequence[tuple[int, int, int]], image: ImageSize) -> tuple[Convolution, ...]:
    layers = []
    size = image
    for channels, kernel, stride in filters:
        if size.shorter_side < kernel:
            raise ConfigError(
                f"model.conv shrinks an image of {image.height}x{image.width} to nothing. Use smaller kernels."
            )
        pad_height = _least_padding(size.height, kernel, stride)
        pad_width = _least_padding(size.width, kernel, stride)
        layer = Convolution(channels, kernel, stride, pad_height, pad_width)
        layers.append(layer)
        size = layer.output_size(size)
    return tuple(layers)


def _least_padding(side: int, kernel: int, stride: int) -> int:
    """Return the least padding with which the strides leave no row or column of the image unread."""
    padding = 0
    # What the last stride leaves over must be padding alone.
    while (side + 2 * padding - kernel) % stride > padding:
        padding += 1
    return padding

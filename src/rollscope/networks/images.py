"""Telling a picture from its space, and planning the convolutions that read it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gymnasium import spaces as gym

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError
from rollscope.spaces import PICTURE_SIDE, PictureBox, is_image

# [channels, kernel, stride]. The first is from Mnih et al. (2015).
LARGE_FILTERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL_FILTERS = ((16, 4, 2), (32, 3, 1))
LARGE_SIDE = 36
# Below this side a picture is a board, on which a stride would blur single cells.
_BOARD_SIDE = 12
# From this side up, a Box with channels is a picture whatever its bounds, and one without is if it has a pixel's.
_SURE_SIDE = 32
_PIXEL_BOUNDS = ((0, 1), (-1, 1), (0, 255))


class Convolution(NamedTuple):
    """One layer. The padding is added on both ends of its axis."""

    channels: int
    kernel: int
    stride: int
    pad_height: int = 0
    pad_width: int = 0


@dataclass(frozen=True)
class Picture:
    """How one field is read as a picture."""

    # The width is the next axis, and all the others are channels.
    height_axis: int
    # A value is read as (value - low) / span, which is 0 to 1 within the space's bounds.
    low: float
    span: float
    # Whether the built-in network then stretches each channel to the range that it is seen to use.
    stretched: bool
    # The built-in network's layers, and how many features they give. A user's module has none.
    convolutions: tuple[Convolution, ...]
    features: int


def sides(shape: tuple[int, ...], height_axis: int) -> tuple[int, int, int]:
    """Return a picture's channels, height and width."""
    height, width = shape[height_axis : height_axis + 2]
    return math.prod(shape) // (height * width), height, width


def find_height_axis(space: gym.Box) -> int:
    """Return the first of the two neighbouring axes that are height and width: equal ones, or else the longest."""
    if isinstance(space, PictureBox):
        return space.height_axis

    def likelihood(axis: int) -> tuple[bool, int, bool, int]:
        height, width = space.shape[axis : axis + 2]
        return height == width >= PICTURE_SIDE, min(height, width), height == width, height * width

    return max(range(len(space.shape) - 1), key=likelihood)


def looks_like_picture(space: Any) -> bool:
    """Say whether a field should be convolved when no setting says."""
    if not isinstance(space, gym.Box) or len(space.shape) < 2 or not space.low.size:
        return False
    side = min(sides(space.shape, find_height_axis(space))[1:])
    if side < PICTURE_SIDE:
        return False
    if isinstance(space, PictureBox) or is_image(space):
        return True
    bounds = space.low.min(), space.high.max()
    holds_pixels = bounds in _PIXEL_BOUNDS and bounds == (space.low.max(), space.high.min())
    if len(space.shape) == 2:
        return holds_pixels and side >= _SURE_SIDE
    return holds_pixels or side >= _SURE_SIDE


def plan_picture(space: gym.Box, height_axis: int, config: ModelConfig) -> Picture:
    """Return how to read a field as a picture."""
    low, high = float(space.low.min()), float(space.high.max())
    if is_image(space):
        low = 0.0
    elif not 0 < high - low < 1e18:
        low, high = 0.0, 1.0
    if config.module is not None:
        return Picture(height_axis, low, high - low, stretched=False, convolutions=(), features=0)
    _, height, width = sides(space.shape, height_axis)
    side = min(height, width)
    convolutions = _padded(_default_filters(side) if config.conv is None else config.conv, height, width)
    stretched = config.normalize_obs and config.robust_normalizer
    return Picture(height_axis, low, high - low, stretched, convolutions, features=512 if side >= LARGE_SIDE else 128)


def _default_filters(side: int) -> Sequence[tuple[int, int, int]]:
    if side >= LARGE_SIDE:
        return LARGE_FILTERS
    if side >= _BOARD_SIDE:
        return SMALL_FILTERS
    kernel = min(3, (side + 1) // 2)
    return (16, kernel, 1), (32, kernel, 1)


def _padded(filters: Sequence[tuple[int, int, int]], height: int, width: int) -> tuple[Convolution, ...]:
    """Return the layers, each padded just enough that its strides leave no row or column unread."""
    layers, size = [], (height, width)
    for channels, kernel, stride in filters:
        if min(size) < kernel:
            raise ConfigError(f"model.conv shrinks an image of {height}x{width} to nothing. Use smaller kernels.")
        pads = [next(pad for pad in range(stride) if (side + 2 * pad - kernel) % stride <= pad) for side in size]
        layers.append(Convolution(channels, kernel, stride, *pads))
        size = size_after(layers[-1], *size)
    return tuple(layers)


def size_after(layer: Convolution, height: int, width: int) -> tuple[int, int]:
    """Return the height and width of a layer's output."""
    return (
        (height + 2 * layer.pad_height - layer.kernel) // layer.stride + 1,
        (width + 2 * layer.pad_width - layer.kernel) // layer.stride + 1,
    )

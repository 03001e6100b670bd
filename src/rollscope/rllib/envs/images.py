"""The helpers of `ray.rllib.utils.images`."""

import functools

import numpy as np

_BRIGHTNESS_OF_RGB = np.array([0.299, 0.587, 0.114])


@functools.cache
def _shares(before: int, after: int) -> np.ndarray:
    """Return how much of each new pixel each old one covers along an axis, shape [after, before]."""
    edges = np.linspace(0, before, after + 1)
    starts = np.arange(before)
    overlap = np.minimum(edges[1:, None], starts + 1) - np.maximum(edges[:-1, None], starts)
    return (overlap.clip(min=0) * after / before).astype(np.float32)


def resize(img: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return a picture of shape (height, width, ...), each pixel the mean of the area that it covers."""
    old_height, old_width, *channels = img.shape
    flat_rows = img.reshape(old_height, -1).astype(np.float32)
    new_rows = _shares(old_height, height) @ flat_rows
    picture = _shares(old_width, width) @ new_rows.reshape(height, old_width, -1)
    return _as_dtype(picture.reshape(height, width, *channels), img.dtype)


def rgb2gray(img: np.ndarray) -> np.ndarray:
    """Return a picture's brightness."""
    return _as_dtype(img[..., :3] @ _BRIGHTNESS_OF_RGB, img.dtype)


def _as_dtype(picture: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind != "f":
        picture = picture.round()
    return picture.astype(dtype)

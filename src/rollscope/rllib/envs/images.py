"""The helpers of `ray.rllib.utils.images`."""

import functools

import numpy as np


@functools.cache
def _shares(before: int, after: int) -> np.ndarray:
    """Return how much of each new pixel each old one covers along an axis, shape [after, before]."""
    edges = np.linspace(0, before, after + 1)
    starts = np.arange(before)
    overlap = np.minimum(edges[1:, None], starts + 1) - np.maximum(edges[:-1, None], starts)
    return (overlap.clip(min=0) * after / before).astype(np.float32)


def resize(img: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return a picture of shape (height, width, ...), each pixel the mean of the area that it covers."""
    rows = _shares(img.shape[0], height) @ img.reshape(len(img), -1).astype(np.float32)
    picture = _shares(img.shape[1], width) @ rows.reshape(height, img.shape[1], -1)
    picture = picture.reshape(height, width, *img.shape[2:])
    return (picture if img.dtype.kind == "f" else picture.round()).astype(img.dtype)


def rgb2gray(img: np.ndarray) -> np.ndarray:
    """Return a picture's brightness."""
    gray = img[..., :3] @ np.array([0.299, 0.587, 0.114])
    return (gray if img.dtype.kind == "f" else gray.round()).astype(img.dtype)

"""The helpers of `ray.rllib.utils.images`."""

import numpy as np


def resize(img: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return a picture of shape (height, width, ...), each pixel the mean of the area that it covers."""
    from PIL import Image

    planes = np.moveaxis(np.atleast_3d(img).astype(np.float32), 2, 0)
    scaled = [np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BOX)) for plane in planes]
    picture = np.stack(scaled, axis=2).reshape(height, width, *img.shape[2:])
    return (picture if img.dtype.kind == "f" else picture.round()).astype(img.dtype)


def rgb2gray(img: np.ndarray) -> np.ndarray:
    """Return a picture's brightness."""
    gray = img[..., :3] @ np.array([0.299, 0.587, 0.114])
    return (gray if img.dtype.kind == "f" else gray.round()).astype(img.dtype)

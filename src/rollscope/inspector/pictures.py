"""Frames, and observations that are pictures, as URLs that hold their own bytes."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from rollscope.utils.readable_json import key_text, to_readable
from rollscope.utils.serialization import MAX_DEPTH
from rollscope.video.frames import as_rgb, png, resize

# Marks a picture among an observation's fields. `assets/fields.js` knows it.
_PICTURE = "$picture"
# A smaller grid is shown as its numbers.
_MIN_PICTURE_SIDE = 32
_MAX_CHANNELS = 16
_MAX_FRAME_SIDE = 720
# A smaller frame is kept exactly, since it is shown enlarged.
_MAX_LOSSLESS_SIDE = 256
_JPEG_QUALITY = 85


def frame_url(frame: Any) -> str:
    """Return what `render()` gave. Raises ValueError if that is no picture."""
    rgb = as_rgb(frame)
    longest_side = max(rgb.shape)
    if longest_side <= _MAX_LOSSLESS_SIDE:
        return _data_url("png", png(rgb))
    file = io.BytesIO()
    Image.fromarray(resize(rgb, min(_MAX_FRAME_SIDE / longest_side, 1))).save(file, "JPEG", quality=_JPEG_QUALITY)
    return _data_url("jpeg", file.getvalue())


def shown_observation(obs: Any, depth: int = 0) -> Any:
    """Return an observation as the step log holds it, but with an image in place of each field that is a picture."""
    if depth < MAX_DEPTH and isinstance(obs, Mapping):
        shown = {key_text(key, obs): shown_observation(field, depth + 1) for key, field in obs.items()}
        # Text may be a secret, which only its key shows.
        return shown | to_readable({key: field for key, field in obs.items() if isinstance(field, str)})
    if isinstance(obs, np.ndarray | list) and (picture := _as_picture(obs)) is not None:
        return {_PICTURE: _data_url("png", png(picture)), "shape": list(np.shape(obs))}
    if depth < MAX_DEPTH and isinstance(obs, tuple):
        return [shown_observation(field, depth + 1) for field in obs]
    if isinstance(obs, np.ndarray) and obs.dtype.kind in "biuf" and np.isfinite(obs).all():
        return obs.tolist()
    return to_readable(obs)


def _as_picture(field: np.ndarray | list[Any]) -> np.ndarray | None:
    """Return a field as one picture, with stacked frames side by side, or None if it is no picture."""
    try:
        array = np.asarray(field)
    except ValueError:
        return None
    if array.ndim not in (2, 3) or sorted(array.shape)[-2] < _MIN_PICTURE_SIDE:
        return None
    # The step log does not keep the dtype.
    is_bytes = array.dtype.kind == "i" and isinstance(field, list) and array.min() >= 0 and array.max() <= 255
    if array.dtype != np.uint8 and not is_bytes:
        return None
    array = array.astype(np.uint8)
    if array.max() < _MIN_PICTURE_SIDE and array.any():
        # These are labels on a grid, and would all look black.
        return None
    if array.ndim == 2 or 3 in (array.shape[0], array.shape[2]):
        return array
    channels = array if array.shape[0] < array.shape[2] else array.transpose(2, 0, 1)
    return np.concatenate(channels, axis=1) if len(channels) <= _MAX_CHANNELS else None


def _data_url(image_format: str, data: bytes) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(data).decode()}"

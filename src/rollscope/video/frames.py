"""Pictures as users give them, turned into RGB bytes of a steady size."""

import functools
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rollscope.errors import brief, printable

MAX_SIDE = 8192


def channels_last(array: np.ndarray) -> np.ndarray:
    """Move a picture's channels to its last axis, if they are first."""
    first = array.ndim == 3 and array.shape[2] not in (1, 3, 4) and array.shape[0] in (1, 3, 4)
    return array.transpose(1, 2, 0) if first else array


def as_rgb(frame: Any) -> np.ndarray:
    """Return a picture as uint8, shape [height, width, 3]. Floats may run from 0 to 1 or to 255."""
    if frame is None:
        raise ValueError("render() returned None. It should return an RGB array when render_mode is 'rgb_array'")
    array = channels_last(np.asarray(frame.detach().cpu() if hasattr(frame, "detach") else frame))
    if array.ndim == 2:
        array = array[:, :, None]
    if array.dtype.kind not in "biuf" or array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        what = f"has shape {array.shape}" if array.dtype.kind in "biuf" else f"is {brief(frame)}"
        raise ValueError(f"a frame should have shape (height, width, 3), but it {what}")
    if max(array.shape) > MAX_SIDE:
        raise ValueError(f"a frame has shape {array.shape}, and the limit is {MAX_SIDE} pixels a side")
    if array.dtype != np.uint8:
        unit = array.dtype.kind in "bf" and not (array > 1.0).any()
        array = np.nan_to_num(array * (255.0 if unit else 1.0)).clip(0, 255).round().astype(np.uint8)
    return np.ascontiguousarray(array.repeat(3, axis=2) if array.shape[2] == 1 else array[:, :, :3])


def resize(frame: np.ndarray, factor: float) -> np.ndarray:
    """Scale a frame. Enlarging keeps pixels sharp, as grid worlds need."""
    size = max(round(frame.shape[1] * factor), 1), max(round(frame.shape[0] * factor), 1)
    method = Image.Resampling.NEAREST if factor > 1 else Image.Resampling.BILINEAR
    return frame if factor == 1 else np.asarray(Image.fromarray(frame).resize(size, method))


def fit(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return a frame of exactly this size, uncropped: shrunk if it must be, then padded at the right and bottom."""
    frame = resize(frame, min(1.0, height / frame.shape[0], width / frame.shape[1]))
    gaps = height - frame.shape[0], width - frame.shape[1]
    # Repeating the edge hides the one pixel that makes a size even.
    mode: Any = "edge" if max(gaps) == 1 else "constant"
    return np.pad(frame, ((0, gaps[0]), (0, gaps[1]), (0, 0)), mode) if any(gaps) else frame


@functools.cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


def side_by_side(frames: Sequence[np.ndarray], captions: Sequence[tuple[str, str]]) -> np.ndarray:
    """Lay frames out three to a row, each under a bar with its name on the left and its figures on the right."""
    frames = [resize(frame, max(1, -(-280 // frame.shape[1]))) for frame in frames]
    height, width = (max(frame.shape[axis] for frame in frames) for axis in (0, 1))
    size = min(max(width // 26, 12), 28)
    bar, gap, columns = 2 * size, 4, 2 if len(frames) == 4 else min(len(frames), 3)
    rows = -(-len(frames) // columns)
    sheet = Image.new("RGB", (columns * (width + gap) - gap, rows * (height + bar)), (24, 26, 32))
    draw, font = ImageDraw.Draw(sheet), _font(size)
    for index, (frame, (name, figures)) in enumerate(zip(frames, captions, strict=True)):
        left, top = index % columns * (width + gap), index // columns * (height + bar)
        sheet.paste(Image.fromarray(frame), (left, top + bar))
        name = printable(name)[:80]
        while len(name) > 4 and font.getlength(name + figures) > width - 2 * size:
            name = name[:-4] + "..."
        draw.text((left + size // 2, top + size), name, (255, 255, 255), font, "lm")
        draw.text((left + width - size // 2, top + size), figures, (190, 200, 215), font, "rm")
    return np.asarray(sheet)


def png(frame: Any) -> bytes:
    """Encode one picture."""
    buffer = io.BytesIO()
    Image.fromarray(as_rgb(frame)).save(buffer, "PNG")
    return buffer.getvalue()

"""Pictures as users give them, turned into RGB arrays of a steady size."""

import functools
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rollscope.errors import brief, printable

MAX_SIDE = 8192
# Grey, RGB and RGBA.
_CHANNEL_COUNTS = (1, 3, 4)

# The layout of `side_by_side`, in pixels. Narrower frames are enlarged, so that their captions fit.
_MIN_PANEL_WIDTH = 280
_PANEL_GAP = 4
_MIN_FONT_SIZE = 12
_MAX_FONT_SIZE = 28
_MAX_NAME_CHARACTERS = 80
_BACKGROUND_COLOUR = (24, 26, 32)
_NAME_COLOUR = (255, 255, 255)
_STATS_COLOUR = (190, 200, 215)


def channels_last(array: np.ndarray) -> np.ndarray:
    """Move a picture's channels to its last axis, if they are on its first."""
    if array.ndim == 3 and array.shape[0] in _CHANNEL_COUNTS and array.shape[2] not in _CHANNEL_COUNTS:
        return array.transpose(1, 2, 0)
    return array


def as_rgb(frame: Any) -> np.ndarray:
    """Return a picture as uint8 RGB, of shape [height, width, 3].

    Args:
        frame: An array, a torch tensor or nested lists. It may be grey, RGB or RGBA, with its channels first or last.
            Floats may run from 0 to 1, or from 0 to 255.

    Raises:
        ValueError: It is no picture, or has a side of more than `MAX_SIDE` pixels.
    """
    if frame is None:
        raise ValueError("render() returned None. It should return an RGB array when render_mode is 'rgb_array'")
    is_tensor = hasattr(frame, "detach")
    array = channels_last(np.asarray(frame.detach().cpu() if is_tensor else frame))
    if array.ndim == 2:
        array = array[:, :, np.newaxis]

    if array.dtype.kind not in "biuf":
        raise ValueError(f"a frame should have shape (height, width, 3), but it is {brief(frame)}")
    if array.ndim != 3 or array.shape[2] not in _CHANNEL_COUNTS or array.size == 0:
        raise ValueError(f"a frame should have shape (height, width, 3), but it has shape {array.shape}")
    if max(array.shape) > MAX_SIDE:
        raise ValueError(f"a frame has shape {array.shape}, and the limit is {MAX_SIDE} pixels a side")

    if array.dtype != np.uint8:
        array = _to_uint8(array)
    is_grey = array.shape[2] == 1
    return np.ascontiguousarray(array.repeat(3, axis=2) if is_grey else array[:, :, :3])


def _to_uint8(array: np.ndarray) -> np.ndarray:
    runs_to_one = array.dtype.kind in "bf" and not (array > 1.0).any()
    scale = 255.0 if runs_to_one else 1.0
    return np.nan_to_num(array * scale).clip(0, 255).round().astype(np.uint8)


def resize(frame: np.ndarray, factor: float) -> np.ndarray:
    """Scale an RGB frame. Enlarging keeps pixels sharp, as grid worlds need."""
    if factor == 1:
        return frame
    height = max(round(frame.shape[0] * factor), 1)
    width = max(round(frame.shape[1] * factor), 1)
    method = Image.Resampling.NEAREST if factor > 1 else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(frame).resize((width, height), method))


def fit(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return a frame of exactly this size, uncropped: shrunk if it must be, then padded at the right and bottom."""
    frame = resize(frame, min(1.0, height / frame.shape[0], width / frame.shape[1]))
    missing_rows = height - frame.shape[0]
    missing_columns = width - frame.shape[1]
    if not missing_rows and not missing_columns:
        return frame
    padding = ((0, missing_rows), (0, missing_columns), (0, 0))
    if max(missing_rows, missing_columns) == 1:
        # Repeating the edge hides the one pixel that makes a size even.
        return np.pad(frame, padding, mode="edge")
    return np.pad(frame, padding, mode="constant")


def side_by_side(frames: Sequence[np.ndarray], captions: Sequence[tuple[str, str]]) -> np.ndarray:
    """Lay frames out in one picture, each under a bar with its caption. Four go two to a row, and others three.

    Args:
        frames: RGB frames, which may differ in size.
        captions: For each frame, its name and its stats. They go at the left and the right of its bar.
    """
    panels = [resize(frame, math.ceil(_MIN_PANEL_WIDTH / frame.shape[1])) for frame in frames]
    panel_height = max(panel.shape[0] for panel in panels)
    panel_width = max(panel.shape[1] for panel in panels)
    font_size = min(max(panel_width // 26, _MIN_FONT_SIZE), _MAX_FONT_SIZE)
    bar_height = 2 * font_size
    cell_width = panel_width + _PANEL_GAP
    cell_height = bar_height + panel_height
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)

    canvas = Image.new("RGB", (columns * cell_width - _PANEL_GAP, rows * cell_height), _BACKGROUND_COLOUR)
    draw = ImageDraw.Draw(canvas)
    font = _font(font_size)
    margin = font_size // 2
    for index, (panel, (name, stats)) in enumerate(zip(panels, captions, strict=True)):
        row, column = divmod(index, columns)
        left = column * cell_width
        top = row * cell_height
        canvas.paste(Image.fromarray(panel), (left, top + bar_height))
        short_name = _shorten_name(name, stats, font, max_width=panel_width - 2 * font_size)
        bar_middle = top + bar_height // 2
        draw.text((left + margin, bar_middle), short_name, _NAME_COLOUR, font, anchor="lm")
        draw.text((left + panel_width - margin, bar_middle), stats, _STATS_COLOUR, font, anchor="rm")
    return np.asarray(canvas)


def _shorten_name(name: str, stats: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, max_width: int) -> str:
    """Cut `name` short until it and `stats` together fit in `max_width` pixels."""
    name = printable(name)[:_MAX_NAME_CHARACTERS]
    while len(name) > 4 and font.getlength(name + stats) > max_width:
        name = name[:-4] + "..."
    return name


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def png(frame: Any) -> bytes:
    """Return the contents of a PNG file of one picture, given in any form that `as_rgb` takes."""
    buffer = io.BytesIO()
    Image.fromarray(as_rgb(frame)).save(buffer, "PNG")
    return buffer.getvalue()

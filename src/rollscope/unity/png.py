"""Decoding what a compressed sensor sends: one or more PNGs, laid end to end.

Each function takes the sensor's name, for its errors.
"""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rollscope.errors import brief
from rollscope.unity.errors import ProtocolError

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# The start of a PNG: the signature, and the first chunk's length, type, width and height.
_HEADER = struct.Struct(">8sI4sII")
# A chunk starts with the length of its data and its type, and ends with a checksum.
_CHUNK_START = struct.Struct(">I4s")
_CHUNK_OVERHEAD = _CHUNK_START.size + 4


class Size(NamedTuple):
    """A picture's size in pixels."""

    height: int
    width: int


def read_size(png: bytes, sensor: str) -> Size:
    """Return the size in a PNG's header, without decoding it."""
    if len(png) >= _HEADER.size:
        signature, _, chunk_type, width, height = _HEADER.unpack_from(png)
        if signature == _SIGNATURE and chunk_type == b"IHDR":
            return Size(height, width)
    raise ProtocolError(f"The sensor {brief(sensor)} is compressed, but what it sent is no PNG.")


def split(data: bytes, sensor: str) -> Iterator[bytes]:
    """Yield each PNG in `data`, of which there is at least one."""
    start = 0
    while True:
        end = _find_end(data, start, sensor)
        yield data[start:end]
        if end >= len(data):
            return
        start = end


def _find_end(data: bytes, start: int, sensor: str) -> int:
    """Follow a PNG's chunks to its end. A search for the next signature could find one inside compressed data."""
    position = start + len(_SIGNATURE)
    while position + _CHUNK_OVERHEAD <= len(data):
        length, chunk_type = _CHUNK_START.unpack_from(data, position)
        position += length + _CHUNK_OVERHEAD
        if chunk_type == b"IEND":
            return position
    raise ProtocolError(f"The sensor {brief(sensor)} sent a PNG that is cut short.")


def decode(png: bytes, size: Size, sensor: str) -> np.ndarray:
    """Return a PNG of this size as uint8 values, with shape [height, width, channels]."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            if image.size != (size.width, size.height):
                # Pillow goes by the last header of a PNG that has several.
                raise ValueError("it has two sizes")
            pixels = np.asarray(image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB"))
    except Exception as error:
        # Pillow raises OSError, SyntaxError, ValueError or struct.error, by where the damage is.
        raise ProtocolError(f"The sensor {brief(sensor)} sent a damaged PNG: {brief(error)}.") from None
    return pixels.reshape(size.height, size.width, -1)

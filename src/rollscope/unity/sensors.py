"""One observation on the wire: floats, or PNGs of three channels each, laid end to end."""

import io
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import brief
from rollscope.spaces import PictureBox
from rollscope.unity.errors import ProtocolError

# Limits on one observation. A few bytes of PNG can ask for gigabytes.
MAX_VALUES = 2**25
MAX_RANK = 3
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_UNCOMPRESSED, _PNG = 0, 1
# C#'s DimensionProperty.TranslationalEquivariance, which a picture's height has and its channels lack.
_SPATIAL = 2


@dataclass(frozen=True)
class Sensor:
    """One of a behaviour's observations. `shape` is as the player declares it."""

    name: str
    shape: tuple[int, ...]
    compressed: bool
    channels_first: bool
    dimensions: tuple[int, ...]
    kind: int

    @classmethod
    def of(cls, observation: Any) -> "Sensor":
        """Describe a sensor from its first observation."""
        name, shape, dimensions = observation.name, tuple(observation.shape), tuple(observation.dimensions)
        if not 1 <= len(shape) <= MAX_RANK or min(shape) < 0 or math.prod(size or 1 for size in shape) > MAX_VALUES:
            raise ProtocolError(
                f"The sensor {brief(name)} has shape {brief(shape)}. "
                f"An observation may have 1 to {MAX_RANK} dimensions and {MAX_VALUES:,} values."
            )
        if observation.compression not in (_UNCOMPRESSED, _PNG):
            raise ProtocolError(f"The sensor {brief(name)} has compression {observation.compression}. Use PNG or None.")
        if observation.compression == _UNCOMPRESSED:
            return cls(name, shape, False, False, dimensions, observation.kind)
        # Releases differ on the place of the channels under one API version, so the picture has to tell.
        size = _size(observation.png, name)
        first, last = shape[1:] == size, shape[:2] == size
        if len(shape) != 3 or not all(shape) or not (first or last):
            raise ProtocolError(f"The sensor {brief(name)} has shape {shape}, but sent a PNG of {size[0]}x{size[1]}.")
        return cls(
            name, shape, True, first and not (last and dimensions[:1] == (_SPATIAL,)), dimensions, observation.kind
        )

    @property
    def picture_shape(self) -> tuple[int, ...]:
        """Height, width and channels."""
        return (*self.shape[1:], self.shape[0]) if self.channels_first else self.shape

    @property
    def space(self) -> gym.Box:
        """What a policy observes. Where the player has told which axes are height and width, so does the space."""
        if self.compressed:
            return PictureBox(0, 255, self.picture_shape, np.uint8, height_axis=0)
        spatial = [axis for axis, kind in enumerate(self.dimensions) if kind == _SPATIAL]
        if len(self.shape) == 3 and spatial in ([0, 1], [1, 2]):
            return PictureBox(-np.inf, np.inf, self.shape, np.float32, height_axis=spatial[0])
        return gym.Box(-np.inf, np.inf, self.shape)

    def read(self, observation: Any) -> np.ndarray:
        """Return float32 values in `shape`, or for a PNG, values from 0 to 255 in `picture_shape`.

        A picture is uint8, unless channels were averaged, as for grey.
        """
        if observation.compression != self.compressed or tuple(observation.shape) != self.shape:
            raise ProtocolError(
                f"The sensor {brief(self.name)} had shape {self.shape}{' as PNG' * self.compressed}, and now has "
                f"{brief(tuple(observation.shape))}{' as PNG' * (observation.compression == _PNG)}. "
                "All agents with one Behavior Name need the same sensors."
            )
        if self.compressed:
            return self._picture(observation.png, list(observation.mapping))
        values = np.array(observation.floats.values[:], np.float32)
        if values.size != math.prod(self.shape):
            raise ProtocolError(f"The sensor {brief(self.name)} has shape {self.shape}, but sent {values.size} values.")
        return values.reshape(self.shape)

    def _picture(self, data: bytes, mapping: list[int]) -> np.ndarray:
        channels = self.picture_shape[2]
        planes = self._planes(data, len(mapping) or channels)
        if not mapping:
            # Without a mapping, one channel means grey, and otherwise the last PNG is padded.
            mapping = (
                [0] * planes.shape[2] if channels == 1 else [*range(channels), *[-1] * (planes.shape[2] - channels)]
            )
        used = set(mapping) - {-1}
        if len(mapping) != planes.shape[2] or len(used) != channels or used != set(range(channels)):
            raise ProtocolError(
                f"The sensor {brief(self.name)} has {channels} channels, which the {planes.shape[2]} in its PNG data "
                f"and the mapping {brief(mapping)} do not give."
            )
        sources: list[list[int]] = [[] for _ in range(channels + 1)]
        for plane, channel in enumerate(mapping):
            sources[channel].append(plane)
        if all(len(each) == 1 for each in sources[:channels]):
            return planes.take([each[0] for each in sources[:channels]], axis=2)
        return np.stack([planes[:, :, each].mean(axis=2, dtype=np.float32) for each in sources[:channels]], axis=2)

    def _planes(self, data: bytes, wanted: int) -> np.ndarray:
        """Decode as many PNGs as hold `wanted` channels."""
        from PIL import Image

        size, pictures, count = self.picture_shape[:2], [], 0
        if math.prod(size) * wanted > 3 * MAX_VALUES:
            raise ProtocolError(f"The sensor {brief(self.name)} maps {wanted:,} channels, which is too much to decode.")
        for png in _split(data, self.name):
            if (found := _size(png, self.name)) != size:
                raise ProtocolError(
                    f"The sensor {brief(self.name)} has shape {self.shape}, but sent a PNG of {found[0]}x{found[1]}."
                )
            try:
                with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
                    if image.size != size[::-1]:
                        raise ValueError("it has two sizes")
                    picture = np.asarray(image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB"))
            except Exception as error:
                # Pillow raises OSError, SyntaxError, ValueError or struct.error, by where the damage is.
                raise ProtocolError(f"The sensor {brief(self.name)} sent a damaged PNG: {brief(error)}.") from None
            pictures.append(picture.reshape(*size, -1))
            count += pictures[-1].shape[2]
            if count >= wanted:
                break
        return np.concatenate(pictures, axis=2)


def _size(png: bytes, name: str) -> tuple[int, int]:
    """Return the height and width in a PNG's header."""
    if len(png) < 24 or not png.startswith(_PNG_SIGNATURE) or png[12:16] != b"IHDR":
        raise ProtocolError(f"The sensor {brief(name)} is compressed, but what it sent is no PNG.")
    width, height = struct.unpack_from(">II", png, 16)
    return height, width


def _split(data: bytes, name: str) -> Iterator[bytes]:
    """Yield at least one PNG. Chunks are followed, since compressed data can hold the signature by chance."""
    start, position = 0, len(_PNG_SIGNATURE)
    while True:
        if position + 12 > len(data):
            raise ProtocolError(f"The sensor {brief(name)} sent a PNG that is cut short.")
        length, kind = struct.unpack_from(">I4s", data, position)
        position += length + 12
        if kind == b"IEND":
            yield data[start:position]
            if position >= len(data):
                return
            start, position = position, position + len(_PNG_SIGNATURE)

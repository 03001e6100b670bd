"""One observation on the wire, which is either floats or PNGs.

A PNG usually has three colour planes, so a picture with more channels is sent as several PNGs. A *mapping* says which
channel each plane belongs to. The planes of one channel are averaged, which is how grey is sent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import brief
from rollscope.spaces import ImageBox
from rollscope.unity import png
from rollscope.unity.errors import ProtocolError
from rollscope.unity.schema import Proto

# Limits on one observation. A few bytes of PNG can ask for gigabytes.
MAX_VALUES = 2**25
MAX_RANK = 3

# Values of `Observation.compression`.
_UNCOMPRESSED = 0
_PNG = 1
# C#'s DimensionProperty.TranslationalEquivariance, which a picture's height and width have and its channels lack.
_SPATIAL = 2
# In a mapping, a plane that belongs to no channel.
_PADDING = -1


@dataclass(frozen=True)
class Sensor:
    """One of a behaviour's observations."""

    name: str
    shape: tuple[int, ...]
    """As the player declares it."""
    compressed: bool
    channels_first: bool
    """Whether a compressed sensor's `shape` starts with the channels."""
    dimensions: tuple[int, ...]
    """C#'s DimensionProperty for each axis, or empty if the player sends none."""
    kind: int
    """C#'s ObservationType."""

    @classmethod
    def of(cls, observation: Proto) -> "Sensor":
        """Describe a sensor from its first observation."""
        _check_declaration(observation)
        compressed = observation.compression == _PNG
        return cls(
            name=observation.name,
            shape=tuple(observation.shape),
            compressed=compressed,
            channels_first=compressed and _has_channels_first(observation),
            dimensions=tuple(observation.dimensions),
            kind=observation.kind,
        )

    @property
    def picture_shape(self) -> tuple[int, ...]:
        """A compressed sensor's height, width and channels."""
        if not self.channels_first:
            return self.shape
        channels, height, width = self.shape
        return height, width, channels

    @property
    def space(self) -> gym.Box:
        """What a policy observes. Where the player has told which axes are height and width, so does the space."""
        if self.compressed:
            return ImageBox(0, 255, self.picture_shape, np.uint8, height_axis=0)
        height_axis = spatial_height_axis(self.dimensions)
        if len(self.shape) == 3 and height_axis is not None:
            return ImageBox(-np.inf, np.inf, self.shape, np.float32, height_axis)
        return gym.Box(-np.inf, np.inf, self.shape)

    def read(self, observation: Proto) -> np.ndarray:
        """Return float32 values in `shape`, or for a compressed sensor, values from 0 to 255 in `picture_shape`.

        A picture is uint8, unless planes were averaged, as for grey. It is then float32.
        """
        compression = _PNG if self.compressed else _UNCOMPRESSED
        if observation.compression != compression or tuple(observation.shape) != self.shape:
            raise self._changed_error(observation)
        if self.compressed:
            return self._read_picture(observation.png, list(observation.mapping))
        # The slice makes a list, which NumPy reads faster than protobuf's own container.
        values = np.array(observation.floats.values[:], np.float32)
        if values.size != math.prod(self.shape):
            raise ProtocolError(f"The sensor {brief(self.name)} has shape {self.shape}, but sent {values.size} values.")
        return values.reshape(self.shape)

    def _changed_error(self, observation: Proto) -> ProtocolError:
        before = str(self.shape)
        if self.compressed:
            before += " as PNG"
        after = brief(tuple(observation.shape))
        if observation.compression == _PNG:
            after += " as PNG"
        return ProtocolError(
            f"The sensor {brief(self.name)} had shape {before}, and now has {after}. "
            "All agents with one Behavior Name need the same sensors."
        )

    def _read_picture(self, data: bytes, mapping: list[int]) -> np.ndarray:
        _, _, channels = self.picture_shape
        planes = self._decode_planes(data, wanted=len(mapping) or channels)
        plane_count = planes.shape[2]
        if not mapping:
            mapping = _default_mapping(channels, plane_count)

        mapped = set(mapping) - {_PADDING}
        # The count is compared first, so that a huge number of channels builds no huge set.
        maps_every_channel = len(mapped) == channels and mapped == set(range(channels))
        if len(mapping) != plane_count or not maps_every_channel:
            raise ProtocolError(
                f"The sensor {brief(self.name)} has {channels} channels, which the {plane_count} in its PNG data "
                f"and the mapping {brief(mapping)} do not give."
            )
        return _planes_to_channels(planes, mapping, channels)

    def _decode_planes(self, data: bytes, wanted: int) -> np.ndarray:
        """Decode PNGs until they hold `wanted` planes or run out. Return shape [height, width, planes]."""
        height, width, _ = self.picture_shape
        # A grey channel takes three planes.
        if height * width * wanted > 3 * MAX_VALUES:
            raise ProtocolError(f"The sensor {brief(self.name)} maps {wanted:,} channels, which is too much to decode.")
        pictures = []
        plane_count = 0
        for file in png.split(data, self.name):
            size = png.read_size(file, self.name)
            if size != (height, width):
                raise _wrong_size_error(self.name, self.shape, size)
            picture = png.decode(file, size, self.name)
            pictures.append(picture)
            plane_count += picture.shape[2]
            if plane_count >= wanted:
                break
        return np.concatenate(pictures, axis=2)


def spatial_height_axis(dimensions: Sequence[int]) -> int | None:
    """Return a picture's height axis, given C#'s DimensionProperty for each axis. None if they do not tell."""
    spatial_axes = [axis for axis, dimension in enumerate(dimensions) if dimension == _SPATIAL]
    return spatial_axes[0] if spatial_axes in ([0, 1], [1, 2]) else None


def _check_declaration(observation: Proto) -> None:
    """Refuse a shape or a compression that cannot be read."""
    shape = tuple(observation.shape)
    # An axis of zero counts as one, or it would hide any size on the other axes.
    if not 1 <= len(shape) <= MAX_RANK or min(shape) < 0 or math.prod(size or 1 for size in shape) > MAX_VALUES:
        raise ProtocolError(
            f"The sensor {brief(observation.name)} has shape {brief(shape)}. "
            f"An observation may have 1 to {MAX_RANK} dimensions and {MAX_VALUES:,} values."
        )
    if observation.compression not in (_UNCOMPRESSED, _PNG):
        raise ProtocolError(
            f"The sensor {brief(observation.name)} has compression {observation.compression}. Use PNG or None."
        )


def _has_channels_first(observation: Proto) -> bool:
    """Say whether a compressed sensor's shape starts with its channels.

    Releases differ on this under one API version, so the size of the picture has to tell.
    """
    shape = tuple(observation.shape)
    size = png.read_size(observation.png, observation.name)
    fits_channels_first = shape[1:] == size
    fits_channels_last = shape[:2] == size
    if len(shape) != 3 or 0 in shape or not (fits_channels_first or fits_channels_last):
        raise _wrong_size_error(observation.name, shape, size)
    if fits_channels_first and fits_channels_last:
        starts_with_height = observation.dimensions[:1] == [_SPATIAL]
        return not starts_with_height
    return fits_channels_first


def _wrong_size_error(name: str, shape: tuple[int, ...], size: png.Size) -> ProtocolError:
    return ProtocolError(f"The sensor {brief(name)} has shape {shape}, but sent a PNG of {size.height}x{size.width}.")


def _default_mapping(channels: int, plane_count: int) -> list[int]:
    """Return the mapping of a player that sends none. One channel means grey. Otherwise the last PNG is padded."""
    if channels == 1:
        return [0] * plane_count
    return list(range(channels)) + [_PADDING] * (plane_count - channels)


def _planes_to_channels(planes: np.ndarray, mapping: list[int], channels: int) -> np.ndarray:
    planes_of_channel: list[list[int]] = [[] for _ in range(channels)]
    for plane, channel in enumerate(mapping):
        if channel != _PADDING:
            planes_of_channel[channel].append(plane)
    if all(len(indices) == 1 for indices in planes_of_channel):
        return planes.take([index for [index] in planes_of_channel], axis=2)
    averages = [planes[:, :, indices].mean(axis=2, dtype=np.float32) for indices in planes_of_channel]
    return np.stack(averages, axis=2)

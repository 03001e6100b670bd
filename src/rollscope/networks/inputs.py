"""From observations as they are stored to the columns that a network takes."""

import math
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces as gym

from rollscope.networks.wiring import Feed, Wiring
from rollscope.spaces import (
    MASK_KEY,
    VECTOR,
    Columns,
    Field,
    ObservationCodec,
    flat_width,
    is_one_hot,
    leaves,
    needs_float64,
)


@dataclass(frozen=True)
class Input:
    """A field of the observation that the network sees."""

    field: Field
    feed: Feed
    span: slice
    """Its place in the network's vector. This is empty for an image, which has a column of its own."""

    @property
    def is_one_hot(self) -> bool:
        """Whether it is a discrete field that the network gets one-hot, as it is stored."""
        return self.feed.kind == "vector" and is_one_hot(self.field.space)

    @property
    def is_raw_choice(self) -> bool:
        """Whether it is a discrete field that the network gets as numbers, though it is stored one-hot."""
        return self.feed.kind == "raw" and is_one_hot(self.field.space)

    @property
    def is_measurement(self) -> bool:
        """Whether its values have a unit, as opposed to flags, masks and raw values."""
        is_box = isinstance(self.field.space, gym.Box)
        return self.feed.kind == "vector" and is_box and MASK_KEY not in self.field.path

    @property
    def holds_ids(self) -> bool:
        """Whether it is raw whole numbers."""
        return self.feed.kind == "raw" and self.field.space.dtype.kind in "iu"

    @property
    def holds_large_ids(self) -> bool:
        """Whether float32 would round those numbers. The field then has an int64 column too."""
        return self.holds_ids and needs_float64(self.field.space)


class InputLayout:
    """Where each field is in the network's inputs.

    The network's vector holds the vector and raw fields in order. After them come the codec's spare entries, which hold
    the previous action and reward if the policy reads those.
    """

    def __init__(self, codec: ObservationCodec, wiring: Wiring) -> None:
        self.codec = codec
        self.inputs = _place_inputs(codec, wiring)
        self.images = [fed for fed in self.inputs if fed.feed.picture]
        self._in_vector = [fed for fed in self.inputs if not fed.feed.picture]
        self._large_id_fields = [fed.field for fed in self.inputs if fed.holds_large_ids]

        self.size = sum(fed.span.stop - fed.span.start for fed in self.inputs)
        """How many entries of the vector come from the observation."""
        self.width = self.size + codec.spare
        """The width of the whole vector."""

        fields_are_in_place = all(fed.span == fed.field.span and not fed.is_raw_choice for fed in self._in_vector)
        self._vector_is_as_stored = fields_are_in_place and self.size == codec.size
        self.is_as_stored = self._vector_is_as_stored and not codec.images and codec.dtype == np.float32
        """Whether stored rows can go to the network as they are."""

    def span_of_spare(self, stored_span: slice) -> slice:
        """Return where some of the codec's spare entries are in the network's vector."""
        offset = self.size - self.codec.size
        return slice(stored_span.start + offset, stored_span.stop + offset)

    def measurement_mask(self) -> np.ndarray:
        """Return which entries of the vector have a unit, and so can be standardised."""
        mask = np.zeros(self.width, bool)
        for fed in self.inputs:
            mask[fed.span] = fed.is_measurement
        return mask

    def raw_mask(self) -> np.ndarray:
        """Return which entries of the vector must reach the network unchanged."""
        mask = np.zeros(self.width, bool)
        for fed in self.inputs:
            mask[fed.span] = fed.feed.kind == "raw"
        return mask

    def vector(self, obs: Columns) -> np.ndarray:
        """Return the network's vector before it is standardised, in the stored dtype. It may be the stored array."""
        stored = obs[VECTOR]
        if self._vector_is_as_stored:
            return stored
        rows = len(stored)
        vector = np.empty((rows, self.width), stored.dtype)
        for fed in self._in_vector:
            if fed.field.image or fed.is_raw_choice:
                vector[:, fed.span] = self.codec.decode_field(fed.field, obs).reshape(rows, -1)
            else:
                vector[:, fed.span] = stored[:, fed.field.span]
        vector[:, self.size :] = stored[:, self.codec.size :]
        return vector

    def other_columns(self, obs: Columns) -> Columns:
        """Return the images, unscaled and in the env's layout, and any large ids. They may be views of `obs`."""
        columns = {}
        for image in self.images:
            field = image.field
            # Only images of bytes are stored in a column of their own.
            stored = obs[field.name] if field.image else obs[VECTOR][:, field.span]
            columns[field.name] = stored.reshape(len(stored), *field.space.shape)
        for field in self._large_id_fields:
            columns[field.name] = self.codec.decode_field(field, obs).astype(np.int64)
        return columns


def _place_inputs(codec: ObservationCodec, wiring: Wiring) -> list[Input]:
    paths = [path for path, _ in leaves(codec.space)]
    feed_by_path = dict(zip(paths, wiring.feeds, strict=True))
    inputs = []
    start = 0
    for field in codec.fields:
        feed = feed_by_path[field.path]
        if feed.kind == "ignore":
            continue
        stop = start + _width_in_vector(field, feed)
        inputs.append(Input(field, feed, slice(start, stop)))
        start = stop
    return inputs


def _width_in_vector(field: Field, feed: Feed) -> int:
    widths = {"vector": flat_width(field.space), "raw": math.prod(field.space.shape), "image": 0}
    return widths[feed.kind]

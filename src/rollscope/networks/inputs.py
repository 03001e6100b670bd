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
    """A field that the network sees. An image has a column of its own, and any other a `span` of the vector."""

    field: Field
    feed: Feed
    span: slice

    @property
    def one_hot(self) -> bool:
        """Whether the field's choices are one-hot."""
        return self.feed.kind == "vector" and is_one_hot(self.field.space)

    @property
    def holds_large_ids(self) -> bool:
        """Whether the field is raw whole numbers that float32 would round. It then has an int64 column too."""
        space = self.field.space
        return self.feed.kind == "raw" and space.dtype.kind in "iu" and needs_float64(space)


class InputLayout:
    """The network's vector holds the vector and raw fields in order, and then the codec's spare entries."""

    def __init__(self, codec: ObservationCodec, wiring: Wiring) -> None:
        self.codec = codec
        feeds = dict(zip((path for path, _ in leaves(codec.space)), wiring.feeds, strict=True))
        self.inputs: list[Input] = []
        self.size = 0
        for field in codec.fields:
            feed = feeds[field.path]
            if feed.kind != "ignore":
                widths = {"vector": flat_width(field.space), "raw": math.prod(field.space.shape), "image": 0}
                self.inputs.append(Input(field, feed, slice(self.size, self.size + widths[feed.kind])))
                self.size += widths[feed.kind]
        self.width = self.size + codec.spare
        self.pictures = [each for each in self.inputs if each.feed.picture]
        self._in_vector = [each for each in self.inputs if not each.feed.picture]
        self._large_ids = [each.field for each in self.inputs if each.holds_large_ids]
        unmoved = all(each.span == each.field.span and not _is_raw_choice(each) for each in self._in_vector)
        self._vector_is_as_stored = unmoved and self.size == codec.size
        # Whether stored rows can go to the network as they are.
        self.is_as_stored = self._vector_is_as_stored and not codec.images and codec.dtype == np.float32

    def moved(self, spare: slice) -> slice:
        """Return where some of the codec's spare entries are in the network's vector."""
        offset = self.size - self.codec.size
        return slice(spare.start + offset, spare.stop + offset)

    def measurements(self) -> np.ndarray:
        """Return which entries of the vector have a unit, as opposed to flags, masks and raw values."""
        chosen = np.zeros(self.width, bool)
        for each in self.inputs:
            is_box = isinstance(each.field.space, gym.Box)
            chosen[each.span] = each.feed.kind == "vector" and is_box and MASK_KEY not in each.field.path
        return chosen

    def raw(self) -> np.ndarray:
        """Return which entries of the vector must reach the network unchanged."""
        chosen = np.zeros(self.width, bool)
        for each in self.inputs:
            chosen[each.span] = each.feed.kind == "raw"
        return chosen

    def vector(self, obs: Columns) -> np.ndarray:
        """Return the network's vector before it is standardised, in the dtype of the stored one. It may be that one."""
        stored = obs[VECTOR]
        if self._vector_is_as_stored:
            return stored
        vector = np.empty((len(stored), self.width), stored.dtype)
        for each in self._in_vector:
            if each.field.image or _is_raw_choice(each):
                vector[:, each.span] = self.codec.decode_field(each.field, obs).reshape(len(stored), -1)
            else:
                vector[:, each.span] = stored[:, each.field.span]
        vector[:, self.size :] = stored[:, self.codec.size :]
        return vector

    def other_columns(self, obs: Columns) -> Columns:
        """Return the pictures, unscaled and in the env's layout, and any large ids. They may be views of `obs`."""
        columns = {}
        for each in self.pictures:
            field = each.field
            stored = obs[field.name] if field.image else obs[VECTOR][:, field.span]
            columns[field.name] = stored.reshape(len(stored), *field.space.shape)
        for field in self._large_ids:
            columns[field.name] = self.codec.decode_field(field, obs).astype(np.int64)
        return columns


def _is_raw_choice(each: Input) -> bool:
    return each.feed.kind == "raw" and is_one_hot(each.field.space)

"""Storing observations in flat columns, and reading them back."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import EnvError, brief
from rollscope.spaces.fields import (
    NUMBER_KINDS,
    Field,
    choices,
    flat_width,
    is_image,
    is_one_hot,
    is_stored_as_bytes,
    lay_out_fields,
    needs_float64,
)
from rollscope.spaces.masks import MASK_KEY
from rollscope.spaces.nesting import Path, leaves, nest

FLOAT32_MAX = float(np.finfo(np.float32).max)

# Stored observations, with one row for each. The key is VECTOR, or the name of an image field.
Columns = dict[str, np.ndarray]
# The column that holds everything but images, shape [rows, width].
VECTOR = "vector"


def fits_float32(values: np.ndarray) -> np.ndarray:
    """Return, for each value, whether it is finite and would still be as a float32."""
    return np.abs(values) <= FLOAT32_MAX


def _write_one_hots(target: np.ndarray, field: Field, values: np.ndarray) -> bool:
    """Write a discrete field for many rows, and say whether every value was one of its choices."""
    counts, starts = choices(field.space)
    indices = values.reshape(len(target), -1) - starts
    if indices.dtype.kind != "i" or not ((indices >= 0) & (indices < counts)).all():
        return False
    target[:] = 0.0
    np.put_along_axis(target, indices + (np.cumsum(counts) - counts), 1.0, axis=1)
    return True


class ObservationCodec:
    """Stores observations as one vector, with discrete fields one-hot, plus a column for each uint8 picture.

    The layout depends on the space alone, whatever a network then does with each field.

    Attributes:
        space: The observation space.
        spare: How many extra entries the vector has at its end. They are the caller's to fill.
        fields: The numeric fields. Others are not stored.
        images: Those fields that have a column of their own.
        size: How many entries of the vector the observation fills.
        width: The vector's whole length, `size + spare`.
        dtype: The vector's type: float32, unless a field needs float64.
        has_mask: Whether the observation holds an action mask.
        plain_shape: The shape of an observation that is its own vector, and so can be stored with one assignment.
            None if the space needs `write`.
    """

    def __init__(self, space: gym.Space, spare: int = 0) -> None:
        self.space = space
        self.spare = spare
        self.fields, self.size = lay_out_fields(space, "obs", flat_width, is_stored_as_bytes)
        self.images = [field for field in self.fields if field.image]
        self.width = self.size + spare
        self.dtype = np.float64 if any(needs_float64(field.space) for field in self.fields) else np.float32
        self.has_mask = isinstance(space, gym.Dict) and MASK_KEY in space.spaces

        is_flat_box = isinstance(space, gym.Box) and len(space.shape) == 1
        self.plain_shape = space.shape if is_flat_box and spare == 0 else None

        self._has_picture_stacks = not all(is_image(field.space) for field in self.images)
        # By field name, the counts and the starts as lists, which are quicker than arrays to loop over in `write`.
        self._one_hot_choices: dict[str, tuple[list[int], list[int]]] = {}
        for field in self.fields:
            if is_one_hot(field.space):
                counts, starts = choices(field.space)
                self._one_hot_choices[field.name] = (counts.tolist(), starts.tolist())

    def without(self, paths: Collection[Path]) -> "ObservationCodec":
        """Return a codec with the same columns, which neither reads nor writes some fields."""
        codec = copy.copy(self)
        codec.fields = [field for field in self.fields if field.path not in paths]
        return codec

    def allocate(self, rows: int) -> Columns:
        """Return new columns with room for `rows` observations."""
        columns: Columns = {VECTOR: np.zeros((rows, self.width), self.dtype)}
        for field in self.images:
            columns[field.name] = np.empty((rows, *field.space.shape), np.uint8)
        return columns

    def write(self, columns: Columns, row: int, obs: Any) -> None:
        """Copy one observation into a row, or raise EnvError if it does not fit the space.

        This does not look for NaN or infinity in the vector, which is cheaper for many rows at once. Use
        `fits_float32` for that, and `check_finite` on a row that fails.
        """
        vector = columns[VECTOR][row]
        for field in self.fields:
            value = field.pick(obs)
            if field.image:
                if value.dtype != np.uint8 and not ((value >= 0) & (value <= 255)).all():
                    raise EnvError(f"{field.name} is a uint8 image, but holds NaN or values outside 0..255.")
                columns[field.name][row] = value
            elif field.name in self._one_hot_choices:
                self._write_one_hot(vector, field, value)
            else:
                vector[field.span] = value.ravel()

    def write_many(self, columns: Columns, rows: slice, obs: Any) -> bool:
        """Copy a vector env's observations into some rows, if each field is one sound array with an axis of copies.

        Returns whether that was so. If not, `write` and `check_finite` take each by itself, or name its fault.
        """
        vectors = columns[VECTOR][rows]
        for field in self.fields:
            values = obs
            try:
                for key in field.path:
                    values = values[key]
            except (KeyError, IndexError, TypeError):
                return False
            is_plain = isinstance(values, np.ndarray) and values.shape == (len(vectors), *field.space.shape)
            if not is_plain or values.dtype.kind not in NUMBER_KINDS:
                return False
            if field.image:
                if values.dtype != np.uint8:
                    return False
                columns[field.name][rows] = values
            elif field.name in self._one_hot_choices:
                if not _write_one_hots(vectors[:, field.span], field, values):
                    return False
            else:
                vectors[:, field.span] = values.reshape(len(vectors), -1)
        return bool((np.isfinite(vectors) if self.dtype == np.float32 else fits_float32(vectors)).all())

    def _write_one_hot(self, vector: np.ndarray, field: Field, value: np.ndarray) -> None:
        counts, starts = self._one_hot_choices[field.name]
        vector[field.span] = 0.0
        offset = field.span.start
        for entry, count, start in zip(value.ravel().tolist(), counts, starts, strict=True):
            if not start <= entry < start + count or entry != int(entry):
                raise EnvError(f"{field.name} is {brief(value.tolist())}, which is outside {field.space}.")
            vector[offset + int(entry) - start] = 1.0
            offset += count

    def check_finite(self, vector: np.ndarray) -> None:
        """Raise an EnvError that names the field, if one row of the vector column holds NaN or infinity."""
        for field in self.fields:
            values = vector[field.span]
            bad_indices = np.flatnonzero(~fits_float32(values))
            if bad_indices.size:
                index = bad_indices[0]
                problem = "NaN" if np.isnan(values[index]) else "infinity (or a number beyond float32)"
                raise EnvError(f"{field.name} holds {problem} at index {index}. Observations must be finite.")

    def encode(self, observations: Sequence[Any]) -> Columns:
        """Return new columns that hold some observations, with every check made."""
        columns = self.allocate(len(observations))
        for row, obs in enumerate(observations):
            self.write(columns, row, obs)

        vectors = columns[VECTOR]
        is_finite = fits_float32(vectors).all(axis=1)
        for vector in vectors[~is_finite]:
            self.check_finite(vector)
        return columns

    def decode(self, columns: Columns) -> Any:
        """Return stored observations nested as the space is, each field with a leading axis of rows.

        A field that is not numeric is not stored, and comes back as None.
        """
        by_path = {field.path: self.decode_field(field, columns) for field in self.fields}
        return nest(self.space, (by_path.get(path) for path, _ in leaves(self.space)))

    @staticmethod
    def decode_field(field: Field, columns: Columns) -> np.ndarray:
        """Return one field of stored observations, in its space's dtype, shape [rows, *its space's shape]."""
        if field.image:
            return columns[field.name]
        values = columns[VECTOR][:, field.span]
        if is_one_hot(field.space):
            counts, starts = choices(field.space)
            one_hots = np.split(values, np.cumsum(counts)[:-1], axis=1)
            values = np.stack([one_hot.argmax(axis=1) for one_hot in one_hots], axis=1) + starts
        return values.reshape(len(values), *field.space.shape).astype(field.space.dtype)

    def for_checksum(self, columns: Columns, rows: list[int]) -> Columns:
        """Return some rows in the layout that replay takes checksums of.

        Each single picture has its own column. All else, stacks of pictures included, is in one float32 vector.
        Stored runs hold checksums of this layout, so it must not change when the storage does.
        """
        vector = columns[VECTOR][rows, : self.size]
        if self._has_picture_stacks:
            vector = self._with_picture_stacks(vector, columns, rows)

        selected = {VECTOR: vector.astype(np.float32, copy=False)}
        for field in self.images:
            if is_image(field.space):
                selected[field.name] = columns[field.name][rows]
        return selected

    def _with_picture_stacks(self, vector: np.ndarray, columns: Columns, rows: list[int]) -> np.ndarray:
        """Return the vector of some rows with each stack of pictures flattened into it, in the order of the fields."""
        parts = []
        for field in self.fields:
            if not field.image:
                parts.append(vector[:, field.span])
            elif not is_image(field.space):
                stack = columns[field.name][rows]
                parts.append(stack.reshape(len(rows), flat_width(field.space)))
        return np.concatenate(parts, axis=1)

"""Observations as RLlib's policies take them: a Box as it is, and anything else as one flat vector."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from rollscope.errors import EnvError
from rollscope.rllib.data.unsupported import Partial
from rollscope.spaces import VECTOR, Columns, Field, ObservationCodec, as_gymnasium


class Preprocessor(Partial):
    """Converts between an env's observations, flat ones, and the core's columns. Discrete fields become one-hot."""

    def __init__(self, obs_space: Any, options: Any = None) -> None:
        self.original = as_gymnasium(getattr(obs_space, "original_space", obs_space))
        self.codec = ObservationCodec(self.original)
        self.is_box = isinstance(self.original, gymnasium.spaces.Box)
        self.size = sum(map(self._width, self.codec.fields))
        self.observation_space: Any = self.original
        if not self.is_box:
            self.observation_space = gymnasium.spaces.Box(-1.0, 1.0, (self.size,), np.float32)
            self.observation_space.original_space = self.original
        self.shape = self.observation_space.shape

    @staticmethod
    def _width(field: Field) -> int:
        return math.prod(field.space.shape) if field.image else field.span.stop - field.span.start

    def spans(self) -> Iterator[tuple[Field, slice]]:
        """Yield each field with its place in the flat vector."""
        start = 0
        for field in self.codec.fields:
            yield field, slice(start, start := start + self._width(field))

    def transform(self, observation: Any) -> np.ndarray:
        """Return one observation, preprocessed."""
        return np.asarray(observation) if self.is_box else self.from_columns(self.codec.encode([observation]))[0]

    def from_columns(self, columns: Columns) -> np.ndarray:
        """Return stored rows, preprocessed."""
        if self.is_box:
            return self.codec.decode(columns)
        vector = columns[VECTOR]
        parts = [columns[f.name].reshape(len(vector), -1) if f.image else vector[:, f.span] for f in self.codec.fields]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def to_columns(self, batch: Any) -> Columns:
        """Return the columns for a batch of observations, whether they are preprocessed or as the env gave them."""
        if isinstance(batch, Mapping | tuple):
            return self.codec.encode(unbatch(batch))
        if isinstance(batch, list) and batch and isinstance(batch[0], Mapping | tuple):
            return self.codec.encode(batch)
        try:
            array = to_numpy(batch)
        except ValueError:
            return self.codec.encode(batch)
        if array.ndim < 1:
            raise EnvError("A batch of observations needs a first axis of rows.")
        if self.is_box or array.shape[1:] != self.shape:
            return self.codec.encode(list(array))
        columns = self.codec.allocate(len(array))
        for field, span in self.spans():
            if field.image:
                columns[field.name][:] = array[:, span].reshape(len(array), *field.space.shape)
            else:
                columns[VECTOR][:, field.span] = array[:, span]
        return columns


def get_preprocessor(space: Any) -> type[Preprocessor]:
    """Return the class that preprocesses a space. One class serves all."""
    return Preprocessor


def to_numpy(value: Any) -> np.ndarray:
    """Return a tensor or anything array-like as an array."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def map_leaves(function: Any, value: Any) -> Any:
    """Apply a function to every leaf of nested dicts and tuples."""
    if isinstance(value, Mapping):
        return {key: map_leaves(function, each) for key, each in value.items()}
    return tuple(map_leaves(function, each) for each in value) if isinstance(value, tuple) else function(value)


def unbatch(batch: Any) -> list[Any]:
    """Turn a nested structure of arrays into a list with one structure for each row."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in zip(*map(unbatch, batch.values()), strict=True)]
    if isinstance(batch, tuple):
        return list(zip(*map(unbatch, batch), strict=True))
    return batch if isinstance(batch, list) else list(to_numpy(batch))

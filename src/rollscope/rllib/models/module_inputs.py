"""Observations as the new API stack gives them to a module: as the env has them, or flat after a connector."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.rllib.data.preprocessing import Preprocessor
from rollscope.spaces import VECTOR, Columns


def space_for_module(space: gym.Space, *, flattens: bool) -> gym.Space:
    """Return the observation space that a module is built with."""
    if not flattens:
        return space
    return gym.Box(-np.inf, np.inf, (Preprocessor(space).size,), np.float32)


def rows_for_module(preprocessor: Preprocessor, columns: Columns, *, flattens: bool) -> Any:
    """Return stored observations as a module takes them, in arrays."""
    if not flattens:
        return preprocessor.codec.decode(columns)
    return preprocessor.from_columns(columns).reshape(len(columns[VECTOR]), -1).astype(np.float32)


def state_parts(state: Any) -> list[Any]:
    """Return the arrays of a recurrent state that is nested in dicts and tuples, in an order that its keys fix."""
    if isinstance(state, Mapping):
        return [part for key in sorted(state) for part in state_parts(state[key])]
    if isinstance(state, tuple | list):
        return [part for inner in state for part in state_parts(inner)]
    return [state]


def nested_like(example: Any, parts: Iterator[Any]) -> Any:
    """Undo `state_parts`."""
    if isinstance(example, Mapping):
        return {key: nested_like(example[key], parts) for key in sorted(example)}
    if isinstance(example, tuple | list):
        return type(example)(nested_like(inner, parts) for inner in example)
    return next(parts)

"""One epoch's split of a batch, into shuffled rows or shuffled sequences."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from rollscope.batch import Batch
from rollscope.networks.base import Sequences


class Epoch(NamedTuple):
    """Every transition once. Each minibatch is a slice of `order`."""

    order: np.ndarray
    parts: list[tuple[slice, Sequences | None]]


def _even_bounds(count: int, size: int) -> list[int]:
    # Equal parts, so that no small remainder takes a whole, noisy step.
    parts = math.ceil(count / size)
    return [count * index // parts for index in range(parts + 1)]


def shuffled(batch: Batch, size: int, sequence_length: int, rng: np.random.Generator) -> Epoch:
    """Split into sequences if the batch has recurrent state, and into rows if not."""
    if batch.state.shape[1]:
        return shuffled_sequences(batch, size, sequence_length, rng)
    return shuffled_rows(batch, size, rng)


def shuffled_rows(batch: Batch, size: int, rng: np.random.Generator) -> Epoch:
    """Split into minibatches of at most `size` rows."""
    bounds = _even_bounds(len(batch), size)
    return Epoch(rng.permutation(len(batch)), [(slice(*ends), None) for ends in itertools.pairwise(bounds)])


def shuffled_sequences(batch: Batch, size: int, length: int, rng: np.random.Generator) -> Epoch:
    """Split each life into sequences of at most `length` steps, and those into minibatches of about `size` rows."""
    places = np.arange(len(batch))
    life_starts = np.maximum.accumulate(np.where(np.roll(batch.continues(), 1), 0, places))
    starts = np.flatnonzero((places - life_starts) % length == 0)
    shuffle = rng.permutation(len(starts))
    starts, lengths = starts[shuffle], np.diff(starts, append=len(batch))[shuffle]
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    parts: list[tuple[slice, Sequences | None]] = []
    for first, stop in itertools.pairwise(np.unique(np.searchsorted(offsets, _even_bounds(len(batch), size)))):
        filled = np.arange(lengths[first:stop].max()) < lengths[first:stop, None]
        state = batch.state[batch.rows[starts[first:stop]]]
        parts.append((slice(offsets[first], offsets[stop]), Sequences(state, filled)))
    return Epoch(places + np.repeat(starts - offsets[:-1], lengths), parts)

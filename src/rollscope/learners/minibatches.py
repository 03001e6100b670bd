"""One epoch's split of a batch, into shuffled rows or shuffled sequences."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from rollscope.batch import Batch
from rollscope.networks.base import Sequences


class Minibatch(NamedTuple):
    """Which of an epoch's transitions take one gradient step together."""

    span: slice
    """Its part of `Epoch.transitions`."""
    sequences: Sequences | None
    """How those line up in time, if the network is recurrent."""


class Epoch(NamedTuple):
    """One pass over a batch."""

    transitions: np.ndarray
    """The index of every transition once, shuffled."""
    minibatches: list[Minibatch]


def shuffle(batch: Batch, size: int, sequence_length: int, rng: np.random.Generator) -> Epoch:
    """Split into sequences if the batch has recurrent state, and into rows if not."""
    is_recurrent = batch.state.shape[1] > 0
    if is_recurrent:
        return shuffle_sequences(batch, size, sequence_length, rng)
    return shuffle_rows(batch, size, rng)


def shuffle_rows(batch: Batch, size: int, rng: np.random.Generator) -> Epoch:
    """Split into minibatches of at most `size` rows."""
    bounds = _even_bounds(len(batch), size)
    minibatches = [Minibatch(slice(start, stop), None) for start, stop in itertools.pairwise(bounds)]
    return Epoch(rng.permutation(len(batch)), minibatches)


def shuffle_sequences(batch: Batch, size: int, length: int, rng: np.random.Generator) -> Epoch:
    """Split each life into sequences of at most `length` steps, and those into minibatches of about `size` rows."""
    starts = _sequence_starts(batch, length)
    lengths = np.diff(starts, append=len(batch))
    order = rng.permutation(len(starts))
    starts = starts[order]
    lengths = lengths[order]

    # The shuffled sequences are laid end to end. Sequence i then runs from offsets[i] to offsets[i + 1].
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    transitions = np.arange(len(batch)) + np.repeat(starts - offsets[:-1], lengths)

    # No sequence is split, so each bound moves on to where the next one starts.
    sequence_bounds = np.unique(np.searchsorted(offsets, _even_bounds(len(batch), size)))
    minibatches = []
    for first, stop in itertools.pairwise(sequence_bounds):
        own_lengths = lengths[first:stop]
        filled = np.arange(own_lengths.max()) < own_lengths[:, None]
        first_rows = batch.rows[starts[first:stop]]
        sequences = Sequences(batch.state[first_rows], filled)
        minibatches.append(Minibatch(slice(offsets[first], offsets[stop]), sequences))
    return Epoch(transitions, minibatches)


def _sequence_starts(batch: Batch, length: int) -> np.ndarray:
    """Return the transitions that start a sequence: the first of each life, and every `length`-th after it."""
    indices = np.arange(len(batch))
    follows_previous = np.roll(batch.continues(), 1)
    first_of_own_life = np.maximum.accumulate(np.where(follows_previous, 0, indices))
    steps_into_life = indices - first_of_own_life
    return np.flatnonzero(steps_into_life % length == 0)


def _even_bounds(count: int, size: int) -> list[int]:
    """Return the bounds of equal parts of at most `size`, so that no small remainder takes a whole, noisy step."""
    parts = math.ceil(count / size)
    return [count * index // parts for index in range(parts + 1)]

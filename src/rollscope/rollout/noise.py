"""The random numbers from which one env's actions are drawn."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rollscope.networks.distributions import ActionDistribution


class NoisePosition(NamedTuple):
    """How far a stream has come."""

    generator: dict[str, Any]
    """The generator's state before the chunk that is in use."""
    rows_used: int
    """How many rows have been taken from that chunk."""


class NoiseStream:
    """Endless noise for one policy in one env, drawn many rows at a time.

    `next(stream.rows)` is the noise for one action, as the bytes of a float32 row. The loop gathers a row from every
    env at each step, and bytes join several times faster than small arrays stack.
    """

    def __init__(self, distribution: ActionDistribution, seed: int, position: NoisePosition | None = None) -> None:
        """With a `position`, the stream goes on from there and the seed has no effect."""
        self._distribution = distribution
        self._chunk_rows = distribution.noise_rows
        self._rng = np.random.default_rng(seed)
        if position is not None:
            self._rng.bit_generator.state = position.generator
        self._draw_chunk()
        if position is not None:
            for _ in range(position.rows_used):
                next(self._chunk, None)
        self.rows: Iterator[bytes] = itertools.chain.from_iterable(self._chunks())

    def _draw_chunk(self) -> None:
        self._state_before_chunk = dict(self._rng.bit_generator.state)
        noise = self._distribution.noise(self._rng, self._chunk_rows)
        # Viewed as one opaque item each, the rows come out of `tolist` as bytes.
        row_dtype = f"V{noise[0].nbytes}"
        self._chunk: Iterator[bytes] = iter(noise.view(row_dtype).ravel().tolist())

    def _chunks(self) -> Iterator[Iterator[bytes]]:
        while True:
            yield self._chunk
            self._draw_chunk()

    def position(self) -> NoisePosition:
        """Return the place from which a new stream would give the same rows as this one is going to."""
        rows_left = operator.length_hint(self._chunk)
        return NoisePosition(self._state_before_chunk, self._chunk_rows - rows_left)

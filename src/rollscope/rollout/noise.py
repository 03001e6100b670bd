"""The random numbers from which one env's actions are drawn."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rollscope.networks.distributions import ActionDistribution


class NoisePosition(NamedTuple):
    """How far a stream has come: the generator's state before the chunk in use, and the rows taken from that chunk."""

    generator: dict[str, Any]
    rows_used: int


class NoiseStream:
    """`next(stream.rows)` is one row's noise. It is bytes, which join several times faster than small arrays stack."""

    def __init__(self, distribution: ActionDistribution, seed: int, position: NoisePosition | None = None) -> None:
        self._distribution = distribution
        self._chunk_rows = distribution.noise_rows
        self._rng = np.random.default_rng(seed)
        if position is not None:
            self._rng.bit_generator.state = position.generator
        self._draw_chunk()
        for _ in range(position.rows_used if position else 0):
            next(self._chunk, None)
        self.rows = itertools.chain.from_iterable(self._chunks())

    def _draw_chunk(self) -> None:
        self._state_before = dict(self._rng.bit_generator.state)
        noise = self._distribution.noise(self._rng, self._chunk_rows)
        self._chunk: Iterator[bytes] = iter(noise.view(f"V{noise[0].nbytes}").ravel().tolist())

    def _chunks(self) -> Iterator[Iterator[bytes]]:
        while True:
            yield self._chunk
            self._draw_chunk()

    def position(self) -> NoisePosition:
        """Return the place from which a new stream would give the same rows as this one is going to."""
        return NoisePosition(self._state_before, self._chunk_rows - operator.length_hint(self._chunk))

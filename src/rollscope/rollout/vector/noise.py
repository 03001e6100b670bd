"""The noise of all copies in one array. Each copy draws the numbers that its `NoiseStream` would."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollscope.networks.distributions import ActionDistribution
from rollscope.rollout.noise import NoisePosition


class VectorNoise:
    """Keeps a chunk of rows for each copy, and draws a copy's next chunk when it has used that up."""

    def __init__(
        self, distribution: ActionDistribution, seeds: Sequence[int], positions: Sequence[NoisePosition | None]
    ) -> None:
        """A copy that has a position goes on from there, and its seed has no effect."""
        self._distribution = distribution
        self._chunk_rows = distribution.noise_rows
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        self._states_before_chunk: list[Mapping[str, Any]] = [{} for _ in seeds]
        self._used = np.zeros(len(seeds), np.intp)
        for generator, position in zip(self._generators, positions, strict=True):
            if position is not None:
                generator.bit_generator.state = position.generator
        # Shape [copies * rows of a chunk, noise size].
        self._chunks = np.concatenate([self._draw_chunk(copy) for copy in range(len(seeds))])
        self._first_rows = np.arange(len(seeds)) * self._chunk_rows
        self._used[:] = [position.rows_used if position else 0 for position in positions]

    def _draw_chunk(self, copy: int) -> np.ndarray:
        generator = self._generators[copy]
        self._states_before_chunk[copy] = generator.bit_generator.state
        self._used[copy] = 0
        return self._distribution.noise(generator, self._chunk_rows)

    def take(self, acts: np.ndarray) -> np.ndarray:
        """Return a row for each copy. Only the copies that act use theirs up."""
        for copy in np.flatnonzero(self._used == self._chunk_rows).tolist():
            first_row = copy * self._chunk_rows
            self._chunks[first_row : first_row + self._chunk_rows] = self._draw_chunk(copy)
        rows = self._chunks.take(self._first_rows + self._used, axis=0)
        self._used += acts
        return rows

    def positions(self) -> list[NoisePosition]:
        """Return how far each copy has come."""
        pairs = zip(self._states_before_chunk, self._used.tolist(), strict=True)
        return [NoisePosition(dict(state), used) for state, used in pairs]

"""The space of shares that add up to one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError, brief


class Simplex(gym.Box):
    """Arrays whose entries are at least 0, and add up to 1 along the last axis.

    It is stored as the Box from 0 to 1 that holds it. As an action it is never scaled, and PPO draws it from a
    Dirichlet distribution.

    Args:
        shape: `(3,)` is one split into three shares, and `(2, 3)` is two such splits.
        concentration: One number for each share, for the Dirichlet distribution of `sample`. The default is uniform.
        dtype: A floating-point type.
    """

    def __init__(self, shape: Sequence[int], concentration: Any = None, dtype: Any = np.float32) -> None:
        if not isinstance(shape, tuple | list) or not shape or min(shape) < 1:
            raise ConfigError(f"A Simplex needs a shape such as (3,), but got {brief(shape)}.")
        if np.dtype(dtype).kind != "f":
            raise ConfigError(f"A Simplex holds fractions, so its dtype cannot be {np.dtype(dtype)}.")
        super().__init__(0.0, 1.0, tuple(shape), dtype)
        self.dim = self.shape[-1]
        self.concentration = np.ones(self.dim) if concentration is None else np.asarray(concentration, float)
        if self.concentration.shape != (self.dim,) or not (self.concentration > 0).all():
            raise ConfigError(f"concentration should be {self.dim} positive numbers, but is {brief(concentration)}.")

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        """Draw a value with the space's own generator."""
        return self.np_random.dirichlet(self.concentration, self.shape[:-1]).astype(self.dtype)

    def contains(self, x: Any) -> bool:
        """Say whether a value has this shape, no negative entry, and sums that are 1 but for rounding."""
        shares = np.asarray(x)
        if shares.shape != self.shape or shares.dtype.kind not in "biuf":
            return False
        return bool((shares >= 0).all() and np.allclose(shares.sum(axis=-1), 1.0))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Simplex):
            return False
        return self.shape == other.shape and np.allclose(self.concentration, other.concentration)

    def __repr__(self) -> str:
        return f"Simplex({self.shape}, {self.concentration.tolist()})"

"""Every seed of a run, derived from `config.seed`."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# Evaluation takes seeds below this bound and training takes seeds above it. All fit a C int.
EVALUATION_SEEDS = 2**24
_TRAINING_SEEDS = 2**31 - EVALUATION_SEEDS
# Shares no factor with _TRAINING_SEEDS, so a run uses each seed once, and neighbours are far apart.
_STRIDE = 1_316_847_331


def derive(*parts: int | str) -> int:
    """Return a 31-bit seed that depends on every part and on nothing else."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) >> 1


def training_seed(offset: int, episode_number: int) -> int:
    """Return the seed of a training episode; `offset` comes from `derive` and sets runs apart."""
    return EVALUATION_SEEDS + (offset + episode_number * _STRIDE) % _TRAINING_SEEDS


def seed_globals(seed: int) -> None:
    """Seed the generators that envs without one of their own draw from."""
    random.seed(seed)
    np.random.seed(seed)


def global_state() -> tuple[Any, Any]:
    """Return the state of Python's and NumPy's global generators."""
    return random.getstate(), np.random.get_state()


def set_global_state(state: tuple[Any, Any]) -> None:
    """Put back what `global_state` returned."""
    random.setstate(state[0])
    np.random.set_state(state[1])


@contextmanager
def borrowed_globals(seed: int) -> Iterator[None]:
    """Seed the global generators for a block and restore them after, torch's too if it is loaded."""
    saved = global_state()
    torch = sys.modules.get("torch")
    saved_torch = torch.get_rng_state() if torch else None
    seed_globals(seed)
    if torch:
        torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        set_global_state(saved)
        if torch:
            torch.set_rng_state(saved_torch)

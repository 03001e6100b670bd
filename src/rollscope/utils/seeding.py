"""Every seed of a run, derived from `config.seed`, and control of the global random generators.

The global generators are those that code without one of its own draws from: Python's, NumPy's, and torch's if torch
has been imported. Nothing here imports torch.
"""

import hashlib
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

# Evaluation takes seeds below this bound and training takes seeds above it. All fit a C int.
EVALUATION_SEEDS = 2**24
_TRAINING_SEEDS = 2**31 - EVALUATION_SEEDS
# Shares no factor with _TRAINING_SEEDS, so a run uses each seed once, and neighbours are far apart.
_STRIDE = 1_316_847_331
# `unseen_seed` picks from the upper half of the evaluation seeds, less room for the longest evaluation.
_FIRST_UNSEEN_SEED = EVALUATION_SEEDS // 2
_UNSEEN_SEEDS = EVALUATION_SEEDS // 2 - 2**21


def derive(*parts: int | str) -> int:
    """Return a 31-bit seed that depends on every part and on nothing else."""
    hashed = hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()
    return int.from_bytes(hashed) >> 1


def training_seed(offset: int, episode_number: int) -> int:
    """Return the seed of a training episode. `offset` comes from `derive`, and makes runs differ."""
    return EVALUATION_SEEDS + (offset + episode_number * _STRIDE) % _TRAINING_SEEDS


def unseen_seed(range_index: int, episodes: int) -> int:
    """Return the first seed of a range of evaluation seeds that is far from the seeds of any run.

    Args:
        range_index: Which range. Each index gives seeds of its own.
        episodes: How many seeds the range must hold.
    """
    range_length = max(episodes, 1000)
    return _FIRST_UNSEEN_SEED + (range_index * range_length) % _UNSEEN_SEEDS


def seed_globals(seed: int) -> None:
    """Seed the global generators."""
    random.seed(seed)
    np.random.seed(seed)
    torch = sys.modules.get("torch")
    if torch:
        torch.default_generator.manual_seed(seed)
    if cuda := _cuda_in_use():
        cuda.manual_seed_all(seed)


def _cuda_in_use() -> Any:
    """Return `torch.cuda` if something is on a GPU already, and otherwise None. Asking for more would start CUDA."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


class GlobalState(NamedTuple):
    """The state of the global generators. `torch` is None if torch was not loaded."""

    python: tuple[Any, ...]
    numpy: dict[str, Any]
    torch: np.ndarray | None

    def packed(self) -> list[Any]:
        """Return the state as a list for a checkpoint. Python's long tuple is an array, which is quicker to save."""
        version, words, next_gaussian = self.python
        return [version, np.array(words, np.uint32), next_gaussian, self.numpy, self.torch]

    @classmethod
    def unpacked(cls, parts: list[Any]) -> "GlobalState":
        """Rebuild a state from the list that `packed` returned."""
        version, words, next_gaussian, numpy_state, torch_state = parts
        python_state = (version, tuple(words.tolist()), next_gaussian)
        return cls(python_state, numpy_state, torch_state)


def global_state() -> GlobalState:
    """Return the state of the global generators."""
    torch = sys.modules.get("torch")
    return GlobalState(
        python=random.getstate(),
        numpy=np.random.get_state(legacy=False),
        torch=torch.get_rng_state().numpy() if torch else None,
    )


def set_global_state(state: GlobalState) -> None:
    """Restore the global generators to a state that `global_state` returned."""
    random.setstate(state.python)
    np.random.set_state(state.numpy)
    torch = sys.modules.get("torch")
    if torch and state.torch is not None:
        torch.set_rng_state(torch.tensor(state.torch))


def fingerprint() -> int:
    """Return a number that changes whenever Python's or NumPy's global generator is drawn from or seeded."""
    numpy_state = pickle.dumps(np.random.get_state(legacy=False))
    return hash((random.getstate(), numpy_state))


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators inside a `with` statement, and restore them after it."""
    saved = global_state()
    cuda = _cuda_in_use()
    saved_on_gpus = cuda.get_rng_state_all() if cuda else None
    seed_globals(seed)
    try:
        yield
    finally:
        set_global_state(saved)
        if cuda:
            cuda.set_rng_state_all(saved_on_gpus)


@contextmanager
def restore_globals_on(error: type[BaseException]) -> Iterator[None]:
    """Restore the global generators if the body of a `with` statement raises `error`."""
    saved = global_state()
    try:
        yield
    except error:
        set_global_state(saved)
        raise


class PrivateGlobalState:
    """A private state of the global generators, which is swapped in only inside `with own.in_use()`.

    Each use goes on where the last one stopped. Draws inside and outside do not affect each other.
    """

    def __init__(self, seed: int, is_private: bool = True) -> None:
        """If not `is_private`, seed the global generators at once, and never swap their state."""
        self._seed = seed
        self._own_state: GlobalState | None = None
        self._is_in_use = not is_private
        if not is_private:
            seed_globals(seed)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Swap the private state in, and the caller's back afterwards. Uses may nest."""
        if self._is_in_use:
            yield
            return
        callers_state = global_state()
        self._is_in_use = True
        try:
            self._swap_in(torch_is_loaded=callers_state.torch is not None)
            yield
        finally:
            self._own_state = global_state()
            self._is_in_use = False
            set_global_state(callers_state)

    def _swap_in(self, torch_is_loaded: bool) -> None:
        if self._own_state is None:
            seed_globals(self._seed)
            return
        if torch_is_loaded and self._own_state.torch is None:
            # torch was imported since the last use, so its generator has not been seeded yet.
            seed_globals(self._seed)
        set_global_state(self._own_state)

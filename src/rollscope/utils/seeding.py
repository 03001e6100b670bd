"""Every seed of a run, derived from `config.seed`."""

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


def derive(*parts: int | str) -> int:
    """Return a 31-bit seed that depends on every part and on nothing else."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) >> 1


def training_seed(offset: int, episode_number: int) -> int:
    """Return the seed of a training episode; `offset` comes from `derive` and sets runs apart."""
    return EVALUATION_SEEDS + (offset + episode_number * _STRIDE) % _TRAINING_SEEDS


def unseen_seed(block: int, episodes: int) -> int:
    """Return the first of some evaluation seeds that are far from those of any run, and from other blocks'."""
    # The upper half of evaluation's seeds, less room for the longest evaluation.
    first, room = EVALUATION_SEEDS // 2, EVALUATION_SEEDS // 2 - 2**21
    return first + block * max(episodes, 1000) % room


def seed_globals(seed: int) -> None:
    """Seed the generators that envs without one of their own draw from: Python's, NumPy's, and torch's if loaded."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


class GlobalState(NamedTuple):
    """The state of the global generators. `torch` is None if torch was not loaded."""

    python: Any
    numpy: Any
    torch: np.ndarray | None

    def packed(self) -> list[Any]:
        """Return it with Python's long tuple as an array, which is quicker to save."""
        version, words, spare = self.python
        return [version, np.array(words, np.uint32), spare, self.numpy, self.torch]

    @classmethod
    def unpacked(cls, parts: list[Any]) -> "GlobalState":
        """Return the state that `packed` was called on."""
        version, words, spare, numpy, torch = parts
        return cls((version, tuple(words.tolist()), spare), numpy, torch)


def global_state() -> GlobalState:
    """Return the state of the global generators."""
    torch = sys.modules.get("torch")
    return GlobalState(
        random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state().numpy() if torch else None
    )


def set_global_state(state: GlobalState) -> None:
    """Put back what `global_state` returned."""
    random.setstate(state.python)
    np.random.set_state(state.numpy)
    torch = sys.modules.get("torch")
    if torch and state.torch is not None:
        torch.set_rng_state(torch.tensor(state.torch))


def fingerprint() -> int:
    """Return a number that changes whenever Python's or NumPy's global generator is drawn from or seeded."""
    return hash((random.getstate(), pickle.dumps(np.random.get_state(legacy=False))))


@contextmanager
def borrowed_globals(seed: int) -> Iterator[None]:
    """Seed the global generators for a block, and restore them after."""
    saved = global_state()
    seed_globals(seed)
    try:
        yield
    finally:
        set_global_state(saved)


@contextmanager
def undone_on(error: type[BaseException]) -> Iterator[None]:
    """Take back the draws of a block that ends with this error."""
    before = global_state()
    try:
        yield
    except error:
        set_global_state(before)
        raise


class OwnGlobals:
    """One stream of the global generators that goes on from block to block, and that the caller never meets."""

    def __init__(self, seed: int, is_private: bool = True) -> None:
        """Unless `is_private`, the generators are only seeded, and the caller shares the stream."""
        self._seed = seed
        self._paused: GlobalState | None = None
        self._is_in_use = not is_private
        if not is_private:
            seed_globals(seed)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Let the global generators draw from this stream during a block. Blocks may nest."""
        if self._is_in_use:
            yield
            return
        callers = global_state()
        self._is_in_use = True
        try:
            if self._paused is None or (callers.torch is not None and self._paused.torch is None):
                seed_globals(self._seed)
            if self._paused is not None:
                set_global_state(self._paused)
            yield
        finally:
            self._paused = global_state()
            self._is_in_use = False
            set_global_state(callers)

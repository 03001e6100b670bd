"""Where an iteration's time went."""

import contextlib
import time
from collections.abc import Iterator


class Stopwatch:
    """Times one iteration, from when it is made."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._seconds_by_phase: dict[str, float] = {}

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Add the time that a block takes to the key `time/<name>_s`. A block that fails is not counted."""
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        self._seconds_by_phase[name] = self._seconds_by_phase.get(name, 0.0) + seconds

    def elapsed(self) -> float:
        """Return the seconds since the iteration began."""
        return time.perf_counter() - self._started

    def result_keys(self, earlier_seconds: float, env_steps: int) -> dict[str, float]:
        """Return the `time/` keys, given the run's time before this iteration and the steps in it."""
        elapsed = self.elapsed()
        keys = {f"time/{name}_s": seconds for name, seconds in self._seconds_by_phase.items()}
        keys["time/iteration_s"] = elapsed
        keys["time/total_s"] = earlier_seconds + elapsed
        keys["time/env_steps_per_s"] = env_steps / elapsed
        return keys

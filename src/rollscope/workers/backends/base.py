"""Where a worker runs. Each backend starts workers, submits calls to them, and says when one has died or hangs."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

from rollscope.config import RolloutConfig
from rollscope.errors import ConfigError
from rollscope.ipc import process
from rollscope.workers.worker import WorkerReply, WorkerSpec


class Backend(Protocol):
    """Handles are the backend's own, and each has at most one call in flight."""

    def launch(self, setup: WorkerSpec) -> Any:
        """Start a worker, and return its handle at once."""

    def submit(self, handle: Any, *call: Any) -> None:
        """Start `Worker.call(*call)`."""

    def ready(self, handles: Sequence[Any], seconds: float) -> list[Any]:
        """Sleep until some have answered or died, and return those."""

    def result(self, handle: Any) -> WorkerReply:
        """Return the answer. Raises what the call raised, or ProcessDied."""

    def overdue(self, handle: Any, seconds: float) -> str | None:
        """Return the env call that the worker is stuck in, if it is."""

    def close(self, handles: Sequence[Any], *, kill: bool = False) -> None:
        """End workers, letting them close their envs unless `kill`."""


def unsendable(error: Exception) -> ConfigError:
    """Word the error for settings or a function that cannot reach a worker."""
    return ConfigError(
        f"Workers get the env, its env_config and your functions by pickling, which failed: {error}. "
        "Create that object inside the env or the function instead of outside it."
    )


def close_seconds(config: RolloutConfig) -> float:
    """Return how long a worker may take to close its envs, one after another."""
    # One more is open for evaluation.
    envs = math.ceil(config.envs / config.workers) + 1
    return process.STOP_SECONDS + envs * (config.timeout_s or process.CLOSE_SECONDS)

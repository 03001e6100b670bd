"""What a backend does: it starts workers, sends them calls, and says when one has died or hangs."""

import math
import pickle
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from rollscope.config import RolloutConfig
from rollscope.errors import ConfigError
from rollscope.ipc import process
from rollscope.workers.messages import WorkerReply, WorkerSpec, WorkerUpdate
from rollscope.workers.worker import WorkerCall

Handle = TypeVar("Handle")
# What pickling raises for an object that it cannot take.
PICKLING_ERRORS = (TypeError, AttributeError, pickle.PicklingError)


class Backend(Protocol[Handle]):
    """Runs workers. A handle stands for one worker, which has at most one call in flight."""

    def launch(self, spec: WorkerSpec) -> Handle:
        """Start a worker, and return its handle at once."""

    def submit(self, handle: Handle, update: WorkerUpdate, request: WorkerCall[Any]) -> None:
        """Start `Worker.call(update, request)`, and do not wait for it."""

    def ready(self, handles: Sequence[Handle], seconds: float) -> list[Handle]:
        """Wait at most `seconds` for some of the workers to answer or die, and return those."""

    def result(self, handle: Handle) -> WorkerReply[Any]:
        """Return the reply of a worker that is ready. Raises what the call raised, or ProcessDied."""

    def overdue(self, handle: Handle, seconds: float) -> str | None:
        """Return the name of the env call that a worker is stuck in, if it is well past a limit of `seconds`."""

    def close(self, handles: Sequence[Handle], *, kill: bool = False) -> None:
        """End workers. They get the time to close their envs, unless `kill` is set."""


def unsendable(error: Exception) -> ConfigError:
    """Return the error to raise when settings or a function cannot be pickled for a worker."""
    return ConfigError(
        f"Workers get the env, its env_config and your functions by pickling, which failed: {error}. "
        "Create that object inside the env or the function instead of outside it."
    )


def close_seconds(config: RolloutConfig) -> float:
    """Return how long a worker may take to close its envs, one after another."""
    # One more is open for evaluation.
    envs = math.ceil(config.envs / config.workers) + 1
    return process.STOP_SECONDS + envs * (config.timeout_s or process.CLOSE_SECONDS)

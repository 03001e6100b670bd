"""Where a worker runs. Each backend starts workers, submits calls to them, and says when one has died or hangs."""

import contextlib
import math
import os
import pickle
from collections.abc import Sequence
from typing import Any, Protocol

from rollscope import processes
from rollscope.config import RolloutConfig
from rollscope.envs.timeouts import CallBoard
from rollscope.errors import ConfigError
from rollscope.workers.worker import Reply, Setup, Worker


class Backend(Protocol):
    """Handles are the backend's own, and each has at most one call in flight."""

    def launch(self, setup: Setup) -> Any:
        """Start a worker, and return its handle at once."""

    def submit(self, handle: Any, *call: Any) -> None:
        """Start `Worker.call(*call)`."""

    def ready(self, handles: Sequence[Any], seconds: float) -> list[Any]:
        """Sleep until some have answered or died, and return those."""

    def result(self, handle: Any) -> Reply:
        """Return the answer. Raises what the call raised, or ProcessDied."""

    def overdue(self, handle: Any, seconds: float) -> str | None:
        """Return the env call that the worker is stuck in, if it is."""

    def close(self, handles: Sequence[Any], *, kill: bool = False) -> None:
        """End workers, letting them close their envs unless `kill`."""


class InProcess:
    """The one worker of a run with no workers. A call runs when its result is asked for."""

    def launch(self, setup: Setup) -> Worker:
        return Worker(setup)

    def submit(self, handle: Worker, *call: Any) -> None:
        self._call = call

    def ready(self, handles: Sequence[Worker], seconds: float) -> list[Worker]:
        return list(handles)

    def result(self, handle: Worker) -> Reply:
        return handle.call(*self._call)

    def overdue(self, handle: Worker, seconds: float) -> str | None:
        return None

    def close(self, handles: Sequence[Worker], *, kill: bool = False) -> None:
        for worker in handles:
            worker.close()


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
    return processes.STOP_SECONDS + envs * (config.timeout_s or processes.CLOSE_SECONDS)


class Local:
    """Child processes on this machine."""

    def __init__(self, config: RolloutConfig) -> None:
        self._timed = config.timeout_s is not None
        self._close_seconds = close_seconds(config)
        self._boards: dict[processes.Child, str] = {}
        self._unbuilt: set[processes.Child] = set()

    def launch(self, setup: Setup) -> processes.Child:
        board = CallBoard.create() if self._timed else None
        try:
            child = processes.Child(f"Worker {setup.worker_index}", Worker, setup, board)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise unsendable(error) from error
        if board:
            self._boards[child] = board
        self._unbuilt.add(child)
        return child

    def submit(self, handle: processes.Child, *call: Any) -> None:
        if handle in self._unbuilt:
            self._unbuilt.remove(handle)
            with contextlib.suppress(processes.ProcessDied):
                handle.result()
        try:
            handle.submit("call", *call)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise unsendable(error) from error

    def ready(self, handles: Sequence[processes.Child], seconds: float) -> list[processes.Child]:
        return processes.wait_for(handles, seconds)

    def result(self, handle: processes.Child) -> Reply:
        return handle.result()

    def overdue(self, handle: processes.Child, seconds: float) -> str | None:
        return CallBoard.overdue(self._boards[handle], seconds)

    def close(self, handles: Sequence[processes.Child], *, kill: bool = False) -> None:
        processes.close_all(handles, 0 if kill else self._close_seconds)
        for handle in handles:
            self._unbuilt.discard(handle)
            if board := self._boards.pop(handle, None):
                os.unlink(board)


def open_backend(config: RolloutConfig) -> Backend:
    """Return the backend that the settings ask for."""
    if not config.workers:
        return InProcess()
    if config.backend == "local":
        return Local(config)
    from rollscope.workers.ray_backend import Ray

    return Ray(config)

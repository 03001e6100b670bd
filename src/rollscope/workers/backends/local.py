"""Workers as child processes of the trainer."""

import contextlib
import os
import pickle
from collections.abc import Sequence
from typing import Any

from rollscope.config import RolloutConfig
from rollscope.envs.timeouts import Heartbeat
from rollscope.ipc import process
from rollscope.workers.backends.base import close_seconds, unsendable
from rollscope.workers.worker import Worker, WorkerReply, WorkerSpec


class Local:
    """Child processes on this machine."""

    def __init__(self, config: RolloutConfig) -> None:
        self._timed = config.timeout_s is not None
        self._close_seconds = close_seconds(config)
        self._boards: dict[process.ChildProcess, str] = {}
        self._unbuilt: set[process.ChildProcess] = set()

    def launch(self, setup: WorkerSpec) -> process.ChildProcess:
        board = Heartbeat.create() if self._timed else None
        try:
            child = process.ChildProcess(f"Worker {setup.worker_index}", Worker, setup, board)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise unsendable(error) from error
        if board:
            self._boards[child] = board
        self._unbuilt.add(child)
        return child

    def submit(self, handle: process.ChildProcess, *call: Any) -> None:
        if handle in self._unbuilt:
            self._unbuilt.remove(handle)
            with contextlib.suppress(process.ProcessDied):
                handle.result()
        try:
            handle.submit("call", *call)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise unsendable(error) from error

    def ready(self, handles: Sequence[process.ChildProcess], seconds: float) -> list[process.ChildProcess]:
        return process.wait_for(handles, seconds)

    def result(self, handle: process.ChildProcess) -> WorkerReply:
        return handle.result()

    def overdue(self, handle: process.ChildProcess, seconds: float) -> str | None:
        return Heartbeat.overdue(self._boards[handle], seconds)

    def close(self, handles: Sequence[process.ChildProcess], *, kill: bool = False) -> None:
        process.close_all(handles, 0 if kill else self._close_seconds)
        for handle in handles:
            self._unbuilt.discard(handle)
            if board := self._boards.pop(handle, None):
                os.unlink(board)

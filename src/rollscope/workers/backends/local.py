"""Workers as child processes of the trainer."""

import contextlib
from collections.abc import Sequence
from typing import Any

from rollscope.config import RolloutConfig
from rollscope.envs.timeouts import Heartbeat
from rollscope.ipc import process
from rollscope.ipc.process import ChildProcess
from rollscope.workers.backends.base import PICKLING_ERRORS, Backend, close_seconds, unsendable
from rollscope.workers.messages import WorkerReply, WorkerSpec, WorkerUpdate
from rollscope.workers.worker import Worker, WorkerCall


class LocalBackend(Backend[ChildProcess]):
    """Runs each worker in a child process on this machine."""

    def __init__(self, config: RolloutConfig) -> None:
        process.require_few_enough(config.workers, "Lower rollout.workers.")
        self._has_timeout = config.timeout_s is not None
        self._close_seconds = close_seconds(config)
        self._heartbeat_paths: dict[ChildProcess, str] = {}
        # A child's first answer says that it has built its worker. These have yet to be heard from.
        self._starting: set[ChildProcess] = set()

    def launch(self, spec: WorkerSpec) -> ChildProcess:
        heartbeat_path = Heartbeat.create() if self._has_timeout else None
        try:
            child = ChildProcess(f"Worker {spec.worker_index}", Worker, spec, heartbeat_path)
        except PICKLING_ERRORS as error:
            raise unsendable(error) from error
        if heartbeat_path:
            self._heartbeat_paths[child] = heartbeat_path
        self._starting.add(child)
        return child

    def submit(self, handle: ChildProcess, update: WorkerUpdate, request: WorkerCall[Any]) -> None:
        if handle in self._starting:
            self._starting.remove(handle)
            # A death shows again in this call's result, where the group can restart the worker.
            with contextlib.suppress(process.ProcessDied):
                handle.result()
        try:
            handle.submit(Worker.call.__name__, update, request)
        except PICKLING_ERRORS as error:
            raise unsendable(error) from error

    def ready(self, handles: Sequence[ChildProcess], seconds: float) -> list[ChildProcess]:
        return process.wait_for(handles, seconds)

    def result(self, handle: ChildProcess) -> WorkerReply[Any]:
        return handle.result()

    def overdue(self, handle: ChildProcess, seconds: float) -> str | None:
        return Heartbeat.overdue(self._heartbeat_paths[handle], seconds)

    def close(self, handles: Sequence[ChildProcess], *, kill: bool = False) -> None:
        process.close_all(handles, 0 if kill else self._close_seconds)
        for handle in handles:
            self._starting.discard(handle)
            if handle in self._heartbeat_paths:
                Heartbeat.remove(self._heartbeat_paths.pop(handle))

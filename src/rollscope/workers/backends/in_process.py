"""One worker in the trainer's own process."""

from collections.abc import Sequence
from typing import Any

from rollscope.workers.backends.base import Backend
from rollscope.workers.messages import WorkerReply, WorkerSpec, WorkerUpdate
from rollscope.workers.worker import Worker, WorkerCall


class InProcessBackend(Backend[Worker]):
    """Holds the one worker of a run with no workers.

    A call runs only when its result is asked for, so that its errors are raised where another backend's would be.
    """

    def launch(self, spec: WorkerSpec) -> Worker:
        return Worker(spec)

    def submit(self, handle: Worker, update: WorkerUpdate, request: WorkerCall[Any]) -> None:
        self._update = update
        self._request = request

    def ready(self, handles: Sequence[Worker], seconds: float) -> list[Worker]:
        return list(handles)

    def result(self, handle: Worker) -> WorkerReply[Any]:
        return handle.call(self._update, self._request)

    def overdue(self, handle: Worker, seconds: float) -> str | None:
        return None

    def close(self, handles: Sequence[Worker], *, kill: bool = False) -> None:
        for worker in handles:
            worker.close()

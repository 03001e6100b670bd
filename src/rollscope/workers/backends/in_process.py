"""One worker in the trainer's own process."""

from collections.abc import Sequence
from typing import Any

from rollscope.workers.worker import Worker, WorkerReply, WorkerSpec


class InProcess:
    """The one worker of a run with no workers. A call runs when its result is asked for."""

    def launch(self, setup: WorkerSpec) -> Worker:
        return Worker(setup)

    def submit(self, handle: Worker, *call: Any) -> None:
        self._call = call

    def ready(self, handles: Sequence[Worker], seconds: float) -> list[Worker]:
        return list(handles)

    def result(self, handle: Worker) -> WorkerReply:
        return handle.call(*self._call)

    def overdue(self, handle: Worker, seconds: float) -> str | None:
        return None

    def close(self, handles: Sequence[Worker], *, kill: bool = False) -> None:
        for worker in handles:
            worker.close()

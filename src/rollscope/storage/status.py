"""`.status.json`, which says whether a run is training now, and how it last ended.

Readers never touch the run's lock, since a trainer that asked for it at that moment would be refused.
"""

import contextlib
import json
import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

import psutil

from rollscope.storage.files import write_atomically
from rollscope.storage.layout import STATUS
from rollscope.utils.redaction import error_text

State = Literal["running", "stopped", "failed"]

# Results that come faster than this leave the file as it is, so that it costs a fast run nothing.
_WRITE_EVERY_S = 1.0
_MAX_ERROR_LENGTH = 4000
# A process's start time is worked out from the clock, which may have been adjusted since.
_START_TIME_SLACK_S = 2.0
# A trainer on another machine counts as gone after this long without a result, or after three of its iterations.
_SILENCE_S = 600.0


class _StoredStatus(TypedDict):
    state: State
    error: str | None
    host: str
    pid: int
    process_start: float
    inode: int
    """The run folder's. A copy of the folder has another, and so is not taken for the one that is training."""
    written_at: float
    result_at: float | None
    iteration_s: float


@dataclass(frozen=True)
class RunStatus:
    """How a run stands. One that was killed is "stopped", as is one that has no status file."""

    state: State = "stopped"
    error: str | None = None
    result_at: float | None = None
    """The Unix time of its last result, to within a second."""


class StatusWriter:
    """Keeps the status file of the run that this process trains. Nothing here may stop that run."""

    def __init__(self, run: Path) -> None:
        self._state: State | None = None
        self._result_at = read_status(run).result_at
        self._iteration_s = 0.0
        self._written_at = 0.0

    def running(self, run: Path) -> None:
        """Note that the run is training."""
        if self._state != "running":
            self._write(run, "running")

    def logged_result(self, run: Path, iteration_s: float) -> None:
        """Note that an iteration which took this long has been logged."""
        self._result_at = time.time()
        self._iteration_s = iteration_s
        if self._result_at - self._written_at >= _WRITE_EVERY_S:
            self._write(run, "running")

    def stopped(self, run: Path) -> None:
        """Note that training is over, unless it has failed or never began."""
        if self._state == "running":
            self._write(run, "stopped")

    def failed(self, run: Path, error: Exception) -> None:
        """Note the error that has ended training."""
        self._write(run, "failed", error_text(error)[:_MAX_ERROR_LENGTH])

    def _write(self, run: Path, state: State, error: str | None = None) -> None:
        self._state = state
        self._written_at = time.time()
        with contextlib.suppress(OSError, psutil.Error):
            status = _StoredStatus(
                state=state,
                error=error,
                host=socket.gethostname(),
                pid=os.getpid(),
                process_start=psutil.Process().create_time(),
                inode=run.stat().st_ino,
                written_at=self._written_at,
                result_at=self._result_at,
                iteration_s=self._iteration_s,
            )
            write_atomically(run / STATUS, json.dumps(status).encode())


def read_status(run: Path) -> RunStatus:
    """Return how a run stands now."""
    try:
        stored: _StoredStatus = json.loads((run / STATUS).read_bytes())
        state = stored["state"]
        if state == "running" and not _is_still_training(run, stored):
            state = "stopped"
        return RunStatus(state, stored["error"], stored["result_at"])
    except (OSError, ValueError, KeyError, TypeError):
        return RunStatus()


def _is_still_training(run: Path, stored: _StoredStatus) -> bool:
    was_heard_lately = time.time() - stored["written_at"] < max(_SILENCE_S, 3 * stored["iteration_s"])
    if stored["host"] != socket.gethostname():
        return was_heard_lately
    if stored["inode"] != run.stat().st_ino:
        return False
    try:
        process = psutil.Process(stored["pid"])
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return abs(process.create_time() - stored["process_start"]) < _START_TIME_SLACK_S or was_heard_lately
    except psutil.Error:
        return False

"""The limit on one env call."""

import contextlib
import os
import signal
import struct
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from rollscope.envs.stalls import Call, StallWatch
from rollscope.errors import EnvTimeoutError, WorkerError

T = TypeVar("T")
# How long after the limit a call that ignores the alarm gets its process killed.
GRACE_SECONDS = 1.5


def timeout_error(what: str, seconds: float) -> EnvTimeoutError:
    """Return the error for a call, such as "reset() of env 3", that took too long."""
    return EnvTimeoutError(
        f"{what} did not return within rollout.timeout_s ({seconds:g} s). "
        "Raise that limit if the env is only slow, or set rollout.max_restarts to rebuild it."
    )


def exit_error(stop: SystemExit) -> WorkerError:
    """Return the error for an env that called `sys.exit`, which would otherwise end the run as if it were done."""
    error = WorkerError(f"The env called sys.exit({stop.code!r}). Let it raise an exception or end its episode.")
    return error.with_traceback(stop.__traceback__)


class Heartbeat:
    """A small file on which a worker notes the env call it is in, for its supervisor to read if it goes silent."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY)

    @staticmethod
    def create() -> str:
        """Return the path of a new, empty board, which the caller removes."""
        descriptor, path = tempfile.mkstemp(prefix="rollscope-call-")
        os.close(descriptor)
        return path

    def note(self, what: str) -> None:
        """Record that a call starts now, or with "" that none is running."""
        os.pwrite(self._descriptor, struct.pack("<d120s", time.time(), what.encode()), 0)

    @staticmethod
    def overdue(path: str, seconds: float) -> str | None:
        """Return the call that has run well past the limit, if one has."""
        with contextlib.suppress(OSError, struct.error), open(path, "rb") as file:
            started, what = struct.unpack("<d120s", file.read())
            if time.time() - started > seconds + GRACE_SECONDS:
                return str(what.rstrip(b"\0").decode()) or None
        return None


class _Alarm(BaseException):
    """Not an Exception, so that an env's own retry loop does not swallow it."""


class CallTimeout:
    """Runs env calls under the limit. An alarm interrupts Python code, sleeps and most waits, on the main thread."""

    def __init__(self, seconds: float | None, board: str | None = None) -> None:
        self.seconds = seconds
        self._board = Heartbeat(board) if board else None
        self.current_call: Call | None = None
        self.stalls = StallWatch(lambda: self.current_call)

    def run(self, call: str, env_index: int, function: Callable[..., T], *args: Any) -> T:
        """Return `function(*args)`, or raise EnvTimeoutError."""
        self.current_call = call, env_index
        try:
            if self.seconds is None:
                return function(*args)
            return self._run_timed(f"{call} of env {env_index}", self.seconds, function, args)
        except SystemExit as stop:
            raise exit_error(stop) from None
        finally:
            self.current_call = None

    def _run_timed(self, what: str, seconds: float, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        if self._board:
            self._board.note(what)
        try:
            if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
                return _with_alarm(seconds, function, args)
            return function(*args)
        except _Alarm as alarm:
            # The traceback shows the line on which the env was stuck.
            raise timeout_error(what, seconds).with_traceback(alarm.__traceback__) from None
        finally:
            if self._board:
                self._board.note("")


def _ring(*_: Any) -> None:
    raise _Alarm


def _with_alarm(seconds: float, function: Callable[..., T], args: tuple[Any, ...]) -> T:
    handler, started = signal.signal(signal.SIGALRM, _ring), time.monotonic()
    pending, interval = signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)
    try:
        return function(*args)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        if pending:
            signal.setitimer(signal.ITIMER_REAL, max(pending - (time.monotonic() - started), 1e-3), interval)

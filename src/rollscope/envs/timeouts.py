"""`rollout.timeout_s`: the time limit on one env call.

The limit is held in two ways. `CallTimeout` interrupts the call with an alarm signal. Compiled code can ignore that,
so a worker also notes each call in a `Heartbeat` file, from which the trainer can see that the worker must be killed.
"""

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
# The alarm rings again this often, in case the env catches it and carries on.
_ALARM_REPEAT_SECONDS = 1.0
# What a heartbeat file holds: the time at which a call started, and the call's description.
_HEARTBEAT_RECORD = struct.Struct("<d120s")


def timeout_error(what: str, seconds: float) -> EnvTimeoutError:
    """Return the error for a call that took too long. `what` describes the call, as in "reset() of env 3"."""
    return EnvTimeoutError(
        f"{what} did not return within rollout.timeout_s ({seconds:g} s). "
        "Raise that limit if the env is only slow, or set rollout.max_restarts to rebuild it."
    )


def exit_error(stop: SystemExit) -> WorkerError:
    """Return the error for an env that called `sys.exit`, which would otherwise end the run as if it were done."""
    error = WorkerError(f"The env called sys.exit({stop.code!r}). Let it raise an exception or end its episode.")
    return error.with_traceback(stop.__traceback__)


class Heartbeat:
    """A small file in which a worker notes the env call that it is in, for the trainer to read if it goes silent."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY)

    @staticmethod
    def create() -> str:
        """Create an empty heartbeat file, and return its path. The caller removes it."""
        descriptor, path = tempfile.mkstemp(prefix="rollscope-call-")
        os.close(descriptor)
        return path

    def note(self, what: str) -> None:
        """Record that the call with this description starts, or with "" that none is running."""
        os.pwrite(self._descriptor, _HEARTBEAT_RECORD.pack(time.time(), what.encode()), 0)

    @staticmethod
    def overdue(path: str, seconds: float) -> str | None:
        """Return the description of the call in a heartbeat file, if that has run well past a limit of `seconds`."""
        with contextlib.suppress(OSError, struct.error), open(path, "rb") as file:
            started, padded_description = _HEARTBEAT_RECORD.unpack(file.read())
            if time.time() - started > seconds + GRACE_SECONDS:
                return padded_description.rstrip(b"\0").decode() or None
        return None


class CallTimeout:
    """Runs env calls under the time limit.

    The alarm interrupts Python code, sleeps and most waits. It works only on the main thread, and not on Windows.

    Args:
        seconds: The limit, or None for no limit.
        heartbeat_path: A file from `Heartbeat.create`, in which to note each call.

    Attributes:
        current_call: The call in progress, or None.
        stalls: Prints a notice if that call runs for long, with or without a limit.
    """

    def __init__(self, seconds: float | None, heartbeat_path: str | None = None) -> None:
        self.seconds = seconds
        self.current_call: Call | None = None
        self.stalls = StallWatch(lambda: self.current_call)
        self._heartbeat = Heartbeat(heartbeat_path) if heartbeat_path else None

    def run(self, call: str, env_index: int, function: Callable[..., T], *args: Any) -> T:
        """Return `function(*args)`. `call`, such as "step()", and `env_index` name it in messages.

        Raises:
            EnvTimeoutError: If the function runs past the limit.
            WorkerError: If it calls `sys.exit`.
        """
        self.current_call = (call, env_index)
        try:
            if self.seconds is None:
                return function(*args)
            return self._run_timed(f"{call} of env {env_index}", self.seconds, function, args)
        except SystemExit as stop:
            raise exit_error(stop) from None
        finally:
            self.current_call = None

    def _run_timed(self, what: str, seconds: float, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        if self._heartbeat is not None:
            self._heartbeat.note(what)
        try:
            can_set_alarm = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
            if can_set_alarm:
                return _run_with_alarm(seconds, function, args)
            return function(*args)
        except _Alarm as alarm:
            # The traceback shows the line on which the env was stuck.
            raise timeout_error(what, seconds).with_traceback(alarm.__traceback__) from None
        finally:
            if self._heartbeat is not None:
                self._heartbeat.note("")


class _Alarm(BaseException):
    """Raised inside a call whose time is up. It is no Exception, so that an env's retry loop cannot swallow it."""


def _raise_alarm(signal_number: int, frame: object) -> None:
    raise _Alarm


def _run_with_alarm(seconds: float, function: Callable[..., T], args: tuple[Any, ...]) -> T:
    """Return `function(*args)`, or raise `_Alarm` in it. A handler or timer that was set before is put back."""
    previous_handler = signal.signal(signal.SIGALRM, _raise_alarm)
    started = time.monotonic()
    previous_delay, previous_interval = signal.setitimer(signal.ITIMER_REAL, seconds, _ALARM_REPEAT_SECONDS)
    try:
        return function(*args)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler or signal.SIG_DFL)
        if previous_delay:
            remaining = previous_delay - (time.monotonic() - started)
            # A delay of zero would cancel the timer, so one that has fallen due gets a very short one.
            signal.setitimer(signal.ITIMER_REAL, max(remaining, 1e-3), previous_interval)

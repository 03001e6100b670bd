"""`rollout.timeout_s`: the time limit on one env call.

The limit is held in two ways. `CallTimeout` interrupts the call with an alarm signal. Compiled code can ignore that,
so a worker also notes each call in a `Heartbeat` file, from which the trainer can see that the worker must be killed.
"""

import contextlib
import math
import mmap
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any, TypeVar

from rollscope.envs.alarms import Alarm, run_with_alarm
from rollscope.envs.stalls import Call, StallWatch
from rollscope.errors import EnvTimeoutError, WorkerError
from rollscope.utils.busy_files import when_free

T = TypeVar("T")

# How long after the limit a call that ignores the alarm gets its process killed.
GRACE_SECONDS = 1.5
# A heartbeat file holds the time at which a call started, as a double, and then the call's description.
_TIME_BYTES = 8
_DESCRIPTION_BYTES = 120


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
    """A small file in which a worker notes the env call that it is in, for the trainer to read if it goes silent.

    Both map the file into memory, so a note costs no system call.
    """

    def __init__(self, path: str) -> None:
        with open(path, "r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        # Through this view the time is stored in one step, so a reader never sees half of it.
        self._started = memoryview(self._memory).cast("d")

    @staticmethod
    def create() -> str:
        """Create a heartbeat file that notes no call, and return its path. The caller removes it, with `remove`."""
        with tempfile.NamedTemporaryFile(prefix="rollscope-call-", delete=False) as file:
            file.write(bytes(_TIME_BYTES + _DESCRIPTION_BYTES))
        return file.name

    @staticmethod
    def remove(path: str) -> None:
        """Delete a heartbeat file. On Windows that waits for its worker to let go, which a killed one soon does."""
        with contextlib.suppress(OSError):
            when_free(os.unlink, path)

    def note_start(self, what: str) -> None:
        """Record that the call with this description starts."""
        # The time goes first, so that the description is never seen with an older one.
        self._started[0] = time.time()
        self._memory[_TIME_BYTES:] = what.encode()[:_DESCRIPTION_BYTES].ljust(_DESCRIPTION_BYTES, b"\0")

    def note_end(self) -> None:
        """Record that no call is running."""
        self._started[0] = math.inf

    def close(self) -> None:
        """Let go of the file."""
        self._started.release()
        self._memory.close()

    @staticmethod
    def overdue(path: str, seconds: float) -> str | None:
        """Return the description of the call in a heartbeat file, if that has run well past a limit of `seconds`."""
        with contextlib.suppress(OSError), contextlib.closing(Heartbeat(path)) as heartbeat:
            return heartbeat.call_started_before(time.time() - seconds - GRACE_SECONDS)
        return None

    def call_started_before(self, moment: float) -> str | None:
        """Return the description of the running call, if there is one and it started before this `time.time()`."""
        description = self._memory[_TIME_BYTES:].rstrip(b"\0").decode(errors="replace")
        return description if description and self._started[0] < moment else None


class CallTimeout:
    """Runs env calls under the time limit.

    The alarm interrupts Python code, sleeps and most waits. It works only on the main thread. On Windows it
    interrupts no wait on a socket, a pipe or a lock.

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

    def close(self) -> None:
        """Let go of the heartbeat file, so that it can be removed. Later calls are not noted in it."""
        if self._heartbeat is not None:
            self._heartbeat.close()
            self._heartbeat = None

    def _run_timed(self, what: str, seconds: float, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        if self._heartbeat is not None:
            self._heartbeat.note_start(what)
        try:
            return run_with_alarm(seconds, function, args)
        except Alarm as alarm:
            # The traceback shows the line on which the env was stuck.
            raise timeout_error(what, seconds).with_traceback(alarm.__traceback__) from None
        finally:
            if self._heartbeat is not None:
                self._heartbeat.note_end()

"""An object in a child process, whose methods are called over a socket. The child never outlives its parent."""

import contextlib
import faulthandler
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from rollscope.errors import ConfigError, WorkerError
from rollscope.ipc import pickling
from rollscope.utils.imports import resolve, search_path

# Holds `module:function` references, separated by commas, that each child calls before it unpickles anything.
SETUP_VARIABLE = "ROLLSCOPE_WORKER_SETUP"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# How long a child gets to leave the call that it is in, and then how long each of its envs gets to close.
STOP_SECONDS = 10.0
CLOSE_SECONDS = 120.0
# A fresh interpreter, unlike multiprocessing's, does not run the user's script again, so scripts need no guard.
_BOOT = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from rollscope.ipc.process import serve; serve()"


def _ray_variables() -> dict[str, str]:
    """Have a child that uses Ray join this process's cluster, where it would otherwise start one of its own."""
    return dict(zip(("RAY_ADDRESS", "RAY_NAMESPACE"), pickling.ray_cluster() or (), strict=False))


class ChildProcess:
    """Builds `factory(*args)` in a new process. The first `result` is the answer to that."""

    def __init__(self, name: str, factory: Callable[..., Any], *args: Any) -> None:
        if os.name != "posix":
            raise ConfigError("Local workers and remote envs need Linux, macOS or WSL. Set rollout.workers to 0.")
        self.name = name
        self._unanswered = 0
        self._socket, theirs = socket.socketpair()
        lifeline, held = os.pipe()
        # The child writes to this when it begins to close.
        self._closing, closing = socket.socketpair()
        descriptors = [theirs.fileno(), lifeline, closing.fileno()]
        # Its own session keeps Ctrl-C away from it, and lets one signal end it with any simulator that it starts.
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-c", _BOOT, json.dumps(search_path()), *map(str, descriptors)],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1") | _ray_variables(),
            start_new_session=True,
        )
        theirs.close()
        closing.close()
        os.close(lifeline)
        self.kill = weakref.finalize(self, _end, self._process, [self._socket, self._closing], held, os.getpid())
        try:
            self.submit("", factory, *args)
        except BaseException:
            self.kill()
            raise

    def fileno(self) -> int:
        """Return the descriptor that becomes readable when an answer arrives."""
        return self._socket.fileno()

    def submit(self, method: str, *args: Any) -> None:
        """Start a call. If the child is dead, `result` says so."""
        with contextlib.suppress(OSError):
            pickling.send(self._socket, (method, args))
        self._unanswered += 1

    def has_exited(self) -> bool:
        """Say whether the process has ended, which a process that it forked may hide by holding the socket."""
        return self._process.poll() is not None

    def result(self) -> Any:
        """Wait for the oldest call's answer. Raises what the call raised, or WorkerError if the process died."""
        while not wait_for([self], 1.0):
            pass
        self._unanswered -= 1
        try:
            if not self.kill.alive or not _readable([self], 0):
                raise EOFError
            answer = pickling.receive(self._socket)
        except (EOFError, ConnectionError):
            raise self._death() from None
        if isinstance(answer, pickling.PackedError):
            raise answer.unpack()
        return answer

    def _death(self) -> WorkerError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.kill()
        return ProcessDied(f"{self.name} {describe_exit(self._process.returncode)}")

    def hang_up(self) -> None:
        """Tell the child to close its object and exit, even in the middle of a call."""
        if self._unanswered:
            self._process.terminate()
        self._socket.close()

    def wait(self, stop_by: float, close_by: float) -> None:
        """Give the child until one deadline to begin closing and another to exit, then end all that it started."""
        if not self.kill.alive:
            return
        try:
            self._closing.settimeout(max(stop_by - time.monotonic(), 1e-3))
            with contextlib.suppress(TimeoutError, subprocess.TimeoutExpired):
                self._closing.recv(1)
                self._process.wait(max(close_by - time.monotonic(), 0))
        finally:
            self.kill()


class ProcessDied(WorkerError):
    """The process that was called is gone, as opposed to having raised."""


def describe_exit(code: int) -> str:
    """Say how a process ended."""
    if code >= 0:
        return f"exited with code {code}."
    name = signal.Signals(-code).name if -code in set(signal.Signals) else "signal"
    hints = {"SIGKILL": " The system does that when memory runs out.", "SIGSEGV": " Compiled code crashed."}
    return f"was killed by {name} (signal {-code}).{hints.get(name, '')}"


def wait_for(children: Iterable[ChildProcess], seconds: float) -> list[ChildProcess]:
    """Sleep until some children have answered or died, and return those."""
    children = list(children)
    if killed := [child for child in children if not child.kill.alive]:
        return killed
    return _readable(children, seconds) or [child for child in children if child.has_exited()]


def _readable(children: list[ChildProcess], seconds: float) -> list[ChildProcess]:
    poller = select.poll()
    for child in children:
        poller.register(child, select.POLLIN)
    ready = {descriptor for descriptor, _ in poller.poll(max(seconds, 0) * 1000)}
    return [child for child in children if child.fileno() in ready]


def close_all(children: Iterable[ChildProcess], seconds: float) -> None:
    """Close children side by side, within this time. One that is stuck in a call is not waited for that long."""
    children, now = list(children), time.monotonic()
    for child in children:
        child.hang_up()
    for child in children:
        child.wait(now + min(seconds, STOP_SECONDS), now + seconds)


def _end(process: subprocess.Popen[bytes], sockets: list[socket.socket], lifeline: int, owner: int) -> None:
    if os.getpid() != owner:
        return
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for each in sockets:
        each.close()
    os.close(lifeline)


def run_setup() -> None:
    """Call the functions that SETUP_VARIABLE names."""
    for reference in filter(None, os.environ.get(SETUP_VARIABLE, "").split(",")):
        resolve(reference)()


class _Terminated(BaseException):
    """Unwinds a child's call on SIGTERM. Not SystemExit, which from inside an env's call is the env's own fault."""


def _leave(*_: object) -> None:
    raise _Terminated


def serve() -> None:
    """The child's main function: answer calls until the parent hangs up."""
    connection, lifeline = socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3])
    closing = socket.socket(fileno=int(sys.argv[4]))
    connection.set_inheritable(False)
    closing.set_inheritable(False)
    faulthandler.enable(all_threads=False)
    _die_with_parent(lifeline)
    del sys.argv[1:]
    run_setup()
    served: list[Any] = []
    signal.signal(signal.SIGTERM, _leave)
    try:
        while _answer(connection, served):
            pass
    except _Terminated:
        sys.exit(128 + signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with contextlib.suppress(OSError):
            closing.send(b"!")
        for target in served:
            target.close()


def _answer(connection: socket.socket, served: list[Any]) -> bool:
    try:
        try:
            method, args = pickling.receive(connection)
        except (EOFError, ConnectionError):
            return False
        if not method:
            served.append(args[0](*args[1:]))
        answer = getattr(served[0], method)(*args) if method else None
    except Exception as error:
        answer = pickling.PackedError.of(error)
    try:
        pickling.send(connection, answer)
    except ConnectionError:
        return False
    except Exception as error:
        error.add_note("This value had to be sent from one process to another, and cannot be pickled.")
        pickling.send(connection, pickling.PackedError.of(error))
    return True


def _die_with_parent(lifeline: int) -> None:
    """End this process group when the parent's end of the pipe closes, as it does even after `kill -9`."""
    import fcntl

    os.set_inheritable(lifeline, False)
    if hasattr(fcntl, "F_SETSIG"):
        # On Linux the kernel sends the signal itself, so it works while compiled code holds the interpreter.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()

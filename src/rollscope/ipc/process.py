"""An object in a child process, whose methods are called over a socket. The child never outlives its parent.

The parent uses `ChildProcess`, `wait_for` and `close_all`. The child runs `serve`.
"""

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
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from rollscope.errors import ConfigError, WorkerError
from rollscope.ipc import interpreter, lifetime, posix_group, sockets
from rollscope.ipc.pickling import PackedError, ray_cluster
from rollscope.utils.imports import resolve, search_path
from rollscope.utils.interrupting import interrupt_main_thread

# Holds `module:function` references, separated by commas, that each child calls before it unpickles anything.
SETUP_VARIABLE = "ROLLSCOPE_WORKER_SETUP"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# How long a child gets to leave the call that it is in, and then how long each of its envs gets to close.
STOP_SECONDS = 10.0
CLOSE_SECONDS = 120.0
# A fresh interpreter, unlike multiprocessing's, does not run the user's script again. So scripts need no check of
# `__name__`.
_BOOT = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from rollscope.ipc.process import serve; serve()"
# The method name of the first call, which builds the child's object.
_BUILD = ""
# What interrupts a child's call. Windows cannot send one to a process, so there the child raises it when it is asked.
_STOP_SIGNAL = signal.SIGINT if sys.platform == "win32" else signal.SIGTERM
# The most sockets that Python's `select` takes on Windows.
_MAX_CHILDREN_ON_WINDOWS = 512


class ProcessDied(WorkerError):
    """The process that was called is gone, as opposed to having raised."""


class ChildProcess:
    """An object that lives in a new process. Start calls with `submit`, and collect them in order with `result`."""

    def __init__(self, name: str, factory: Callable[..., object], *args: object, threads: int = 1) -> None:
        """Start the process, and have it build `factory(*args)`. The first `result` is None, or that call's error.

        Args:
            name: What errors call the process, as the start of a sentence.
            factory: Builds the object, which must have a `close` method.
            *args: The factory's arguments.
            threads: How many threads NumPy and torch may use there.
        """
        self.name = name
        self._unanswered_calls = 0

        self._socket, childs_socket = sockets.connected_pair()
        # Over this second pair the child says that it has begun to close, and hears what `_watch_parent` waits for.
        self._closing_socket, childs_closing_socket = sockets.connected_pair()
        with childs_socket, childs_closing_socket:
            tree = _start_interpreter([childs_socket, childs_closing_socket], threads)
        self._process = tree.process

        own_sockets = [self._socket, self._closing_socket]
        self._finalizer = weakref.finalize(self, _kill_and_release, tree, own_sockets, os.getpid())
        try:
            self.submit(_BUILD, factory, *args)
        except BaseException:
            self.kill()
            raise

    def fileno(self) -> int:
        """Return the descriptor that becomes readable when an answer arrives."""
        return self._socket.fileno()

    def submit(self, method: str, *args: object) -> None:
        """Start a call of one of the object's methods. If the child is dead, `result` says so."""
        with contextlib.suppress(OSError):
            sockets.send(self._socket, (method, args))
        self._unanswered_calls += 1

    def result(self) -> Any:
        """Wait for the oldest unanswered call, and return what it returned or raise what it raised.

        Raises:
            ProcessDied: The process ended without answering.
        """
        while not wait_for([self], 1.0):
            pass
        self._unanswered_calls -= 1
        if self.was_killed or not _readable([self], 0):
            raise self._died_error() from None
        try:
            answer = sockets.receive(self._socket)
        except (EOFError, ConnectionError):
            raise self._died_error() from None
        if isinstance(answer, PackedError):
            raise answer.unpack()
        return answer

    def _died_error(self) -> ProcessDied:
        # The socket may close just before the process exits, and killing it then would hide its own exit code.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.kill()
        return ProcessDied(f"{self.name} {lifetime.describe_exit(self._process.returncode)}")

    def has_exited(self) -> bool:
        """Say whether the process has ended. Its socket may still be open, in a process that it forked."""
        return self._process.poll() is not None

    @property
    def was_killed(self) -> bool:
        """Whether `kill` has run."""
        return not self._finalizer.alive

    def kill(self) -> None:
        """Kill the child and all that it started. Garbage collection and the end of this process do the same."""
        self._finalizer()

    def request_close(self) -> None:
        """Tell the child to close its object and exit, even in the middle of a call."""
        if self._unanswered_calls:
            self._interrupt_call()
        self._socket.close()

    def _interrupt_call(self) -> None:
        if sys.platform == "win32":
            with contextlib.suppress(OSError):
                self._closing_socket.send(b"!")
        else:
            self._process.send_signal(_STOP_SIGNAL)

    def wait_until_closed(self, start_deadline: float, exit_deadline: float) -> None:
        """Wait for the child to follow `request_close`, and then kill whatever is left of it.

        Args:
            start_deadline: The `time.monotonic()` by which it must have begun to close.
            exit_deadline: The `time.monotonic()` by which it must have exited.
        """
        if self.was_killed:
            return
        try:
            # A timeout of zero would make the socket non-blocking, which raises another error.
            self._closing_socket.settimeout(max(start_deadline - time.monotonic(), 1e-3))
            with contextlib.suppress(TimeoutError, subprocess.TimeoutExpired):
                # On Windows, a child that has exited resets the connection.
                with contextlib.suppress(ConnectionError):
                    self._closing_socket.recv(1)
                self._process.wait(max(exit_deadline - time.monotonic(), 0))
        finally:
            self.kill()


def require_few_enough(count: int, cure: str) -> None:
    """Raise ConfigError, which ends with `cure`, if one process cannot wait for this many children at once."""
    if sys.platform == "win32" and count > _MAX_CHILDREN_ON_WINDOWS:
        raise ConfigError(
            f"On Windows a process can wait for {_MAX_CHILDREN_ON_WINDOWS} others, and this one needs {count}. {cure}"
        )


def _start_interpreter(childs_sockets: list[socket.socket], threads: int) -> lifetime.ProcessTree:
    """Start a Python process that runs `serve`, and hand it the sockets that `serve` expects."""
    variables = dict.fromkeys(THREAD_VARIABLES, str(threads))
    cluster = ray_cluster()
    if cluster is not None:
        # A child that uses Ray would otherwise start a cluster of its own.
        variables["RAY_ADDRESS"] = cluster.address
        variables["RAY_NAMESPACE"] = cluster.namespace
    return interpreter.start(["-u", "-c", _BOOT, json.dumps(search_path())], childs_sockets, variables)


def _kill_and_release(tree: lifetime.ProcessTree, own_sockets: list[socket.socket], parent_pid: int) -> None:
    if os.getpid() != parent_pid:
        # This is a fork of the parent, which has inherited the finalizer but does not own the child.
        return
    tree.kill()
    for own_socket in own_sockets:
        own_socket.close()


def wait_for(children: Iterable[ChildProcess], seconds: float) -> list[ChildProcess]:
    """Wait up to `seconds` until some children have answered or died, and return those."""
    children = list(children)
    killed = [child for child in children if child.was_killed]
    if killed:
        return killed
    answered = _readable(children, seconds)
    if answered:
        return answered
    return [child for child in children if child.has_exited()]


def _readable(children: list[ChildProcess], seconds: float) -> list[ChildProcess]:
    # Windows has only `select`, which elsewhere refuses a descriptor above 1,023. `selectors` would choose between the
    # two, but costs several times as much, on every step of a remote env.
    if sys.platform == "win32" or not hasattr(select, "poll"):
        return _readable_by_select(children, max(seconds, 0))
    poller = select.poll()
    for child in children:
        poller.register(child, select.POLLIN)
    milliseconds = max(seconds, 0) * 1000
    ready = {descriptor for descriptor, _ in poller.poll(milliseconds)}
    return [child for child in children if child.fileno() in ready]


def _readable_by_select(children: list[ChildProcess], seconds: float) -> list[ChildProcess]:
    if not children:
        # Windows refuses to wait on no socket.
        time.sleep(seconds)
        return []
    readable, _, _ = select.select(children, [], [], seconds)
    return readable


def close_all(children: Iterable[ChildProcess], seconds: float) -> None:
    """Close children side by side, within `seconds`. One that is stuck in a call gets at most STOP_SECONDS."""
    children = list(children)
    now = time.monotonic()
    for child in children:
        child.request_close()
    for child in children:
        child.wait_until_closed(start_deadline=now + min(seconds, STOP_SECONDS), exit_deadline=now + seconds)


def serve() -> None:
    """The child's main function: answer calls until the parent closes the socket, then close the object."""
    connection, closing_socket = interpreter.take_sockets()
    faulthandler.enable(all_threads=False)
    if sys.platform == "win32":
        # Ctrl-Break reaches every process of a console, and it is for the parent to act on.
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)
    # The user's code may parse the command line.
    del sys.argv[1:]
    run_setup()

    server = _CallServer(connection)
    signal.signal(_STOP_SIGNAL, _raise_terminated)
    try:
        try:
            threading.Thread(target=_watch_parent, args=(closing_socket,), daemon=True).start()
            while server.answer_next_call():
                pass
        finally:
            # The signal may come just as the socket closes, and must not cut the closing short.
            signal.signal(_STOP_SIGNAL, signal.SIG_IGN)
    except _Terminated:
        sys.exit(128 + signal.SIGTERM)
    finally:
        signal.signal(_STOP_SIGNAL, signal.SIG_IGN)
        with contextlib.suppress(OSError):
            closing_socket.send(b"!")
        server.close()


def _watch_parent(closing_socket: socket.socket) -> None:
    """In a child: interrupt the call in progress if the parent asks, and end if the parent has."""
    with contextlib.suppress(ConnectionError):
        while closing_socket.recv(1):
            interrupt_main_thread()
    # The system has normally killed this process by now. Some sandboxes ignore the request to.
    posix_group.kill_group(0)


def run_setup() -> None:
    """Call the functions that SETUP_VARIABLE names."""
    for reference in os.environ.get(SETUP_VARIABLE, "").split(","):
        if reference:
            setup = resolve(reference)
            setup()


class _Terminated(BaseException):
    """Unwinds a child's call on _STOP_SIGNAL. Not SystemExit, which inside an env's call is the env's own fault."""


def _raise_terminated(signal_number: int, frame: types.FrameType | None) -> None:
    raise _Terminated


class _CallServer:
    """Holds the child's object, and runs the parent's calls on it."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._target: Any = None

    def answer_next_call(self) -> bool:
        """Answer one call with its return value or its error. Return False if the parent has closed the socket."""
        try:
            # Unpickling a call can fail as well, and that error is the call's answer.
            try:
                method, args = sockets.receive(self._connection)
            except (EOFError, ConnectionError):
                return False
            answer = self._run(method, args)
        except Exception as error:
            answer = PackedError.of(error)
        return self._send(answer)

    def _run(self, method: str, args: tuple[Any, ...]) -> object:
        if method == _BUILD:
            factory, *factory_args = args
            self._target = factory(*factory_args)
            return None
        return getattr(self._target, method)(*args)

    def _send(self, answer: object) -> bool:
        """Send an answer, and say whether the parent was still there."""
        try:
            sockets.send(self._connection, answer)
        except ConnectionError:
            return False
        except Exception as error:
            error.add_note("This value had to be sent from one process to another, and cannot be pickled.")
            sockets.send(self._connection, PackedError.of(error))
        return True

    def close(self) -> None:
        """Close the object, if it was built."""
        if self._target is not None:
            self._target.close()

"""The gRPC server that one player calls.

The player is the client. Each of its calls brings a step, and stays open until we answer with the next command.
"""

import os
import queue
import socket
import threading
from collections.abc import Callable
from concurrent import futures
from typing import TYPE_CHECKING, Any

from rollscope.errors import ConfigError, import_extra
from rollscope.unity.errors import PortBusyError
from rollscope.unity.messages import quit_message
from rollscope.unity.schema import METHOD, SERVICE

if TYPE_CHECKING:
    from grpc import ServicerContext

# The protocol has no authentication, and Unity only ever dials localhost.
HOST = "127.0.0.1"
MAX_PORT = 65535

_GRPC_OPTIONS = (
    # gRPC drops a message over its own limit without telling the handler. So it has none, and Player checks the size.
    ("grpc.max_receive_message_length", -1),
    # By default two servers may share a port, which would split one player's calls between them.
    ("grpc.so_reuseport", 0),
)


class Server:
    """Listens on loopback, and serves the first client that calls. With port 0 the system picks a free one."""

    def __init__(self, port: int) -> None:
        if not 0 <= port <= MAX_PORT:
            raise ConfigError(f"This Unity player would need port {port}, and the last is {MAX_PORT}. Lower base_port.")
        grpc = import_extra("grpc", "unity", "Unity")
        self._quit_message = quit_message()
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._client: str | None = None
        self._client_lock = threading.Lock()

        method = grpc.unary_unary_rpc_method_handler(self._handle_call)
        service = grpc.method_handlers_generic_handler(SERVICE, {METHOD: method})
        self._server = grpc.server(_DaemonThreads(), [service], options=_GRPC_OPTIONS)
        self.port = self._bind(port)
        self._server.start()

    def _bind(self, port: int) -> int:
        """Bind the server, and return the port that it got."""
        try:
            _check_port_is_free(port)
            return self._server.add_insecure_port(f"{HOST}:{port}")
        except (OSError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or "Address already in use"
            raise PortBusyError(
                f"Cannot listen for Unity on port {port}: {reason}. End the program that holds it, such as another "
                "training run, or set another base_port. A build needs none: each copy then takes a free port."
            ) from None

    def _handle_call(self, request: bytes, context: "ServicerContext") -> bytes:
        """Pass a call's message to `receive`, and wait for `answer`. Each call runs in a thread of its own."""
        caller = context.peer()
        with self._client_lock:
            if self._client is None:
                self._client = caller
        if caller != self._client:
            return self._quit_message
        self._requests.put(request)
        return self._answers.get()

    def receive(self, seconds: float) -> bytes | None:
        """Return the next call's message, or None if none comes in time. The call stays open until `answer`."""
        try:
            return self._requests.get(timeout=seconds)
        except queue.Empty:
            return None

    def answer(self, message: bytes) -> None:
        """Answer the open call, which ends it."""
        self._answers.put(message)

    def close(self) -> None:
        """Tell the player to quit, if it is listening, and free the port."""
        self.answer(self._quit_message)
        stopped = self._server.stop(grace=1.0)
        stopped.wait(2.0)


def _check_port_is_free(port: int) -> None:
    """Raise OSError if the port is taken. gRPC would report that with a long line on stderr and no reason."""
    with socket.socket() as probe:
        if os.name == "posix":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((HOST, port))


class _DaemonThreads(futures.Executor):
    """Runs each call in a daemon thread.

    A call is open between any two steps, and ThreadPoolExecutor would wait for it at exit, for ever.
    """

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()

        def run() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

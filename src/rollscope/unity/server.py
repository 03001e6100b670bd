"""The gRPC server that one player calls. Each call brings the player's output, and its answer is our next order."""

import os
import queue
import socket
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

from rollscope.errors import ConfigError, import_extra
from rollscope.unity.errors import PortBusyError
from rollscope.unity.schema import GOODBYE, METHOD, SERVICE, envelope_class

# The protocol has no authentication, and Unity only ever dials localhost.
HOST = "127.0.0.1"
MAX_PORT = 65535


class _DaemonThreads(futures.Executor):
    """A call is open between any two steps, and ThreadPoolExecutor would wait for it at exit, for ever."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()

        def run() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future


class Server:
    """Listens on loopback, and serves the first client that calls. With port 0 the system picks a free one."""

    def __init__(self, port: int) -> None:
        if not 0 <= port <= MAX_PORT:
            raise ConfigError(f"This Unity player would need port {port}, and the last is {MAX_PORT}. Lower base_port.")
        grpc = import_extra("grpc", "unity", "Unity")
        self._goodbye = envelope_class()(header={"status": GOODBYE}).SerializeToString()
        self._calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._client: dict[str, str] = {}
        # gRPC drops a message over its own limit without a word to the handler, so the size is checked after it.
        # And by default it lets two servers share a port, which would deal one player's calls to both.
        options = [("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)]
        method = grpc.unary_unary_rpc_method_handler(self._serve)
        handler = grpc.method_handlers_generic_handler(SERVICE, {METHOD: method})
        self._server = grpc.server(_DaemonThreads(), [handler], options=options)
        try:
            _probe(port)
            self.port: int = self._server.add_insecure_port(f"{HOST}:{port}")
        except (OSError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or "Address already in use"
            raise PortBusyError(
                f"Cannot listen for Unity on port {port}: {reason}. End the program that holds it, such as another "
                "training run, or set another base_port. A build needs none: each copy then takes a free port."
            ) from None
        self._server.start()

    def _serve(self, request: bytes, context: Any) -> bytes:
        if self._client.setdefault("peer", context.peer()) != context.peer():
            return self._goodbye
        self._calls.put(request)
        return self._answers.get()

    def receive(self, seconds: float) -> bytes | None:
        """Return the next call's message, or None if none comes in time. The call stays open until `answer`."""
        try:
            return self._calls.get(timeout=seconds)
        except queue.Empty:
            return None

    def answer(self, message: bytes) -> None:
        """End the open call."""
        self._answers.put(message)

    def close(self) -> None:
        """Tell the player to quit, if it is listening, and free the port."""
        self._answers.put(self._goodbye)
        self._server.stop(grace=1.0).wait(2.0)


def _probe(port: int) -> None:
    """Try the port first, since gRPC reports a failure with a long line on stderr and no reason."""
    with socket.socket() as probe:
        if os.name == "posix":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((HOST, port))

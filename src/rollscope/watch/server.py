"""The server behind `rollscope watch`, in this process or in one of its own."""

import contextlib
import errno
import secrets
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
import uvicorn

from rollscope.errors import ConfigError
from rollscope.ipc.process import ChildProcess
from rollscope.storage.run_search import find_runs
from rollscope.watch.app import make_app

REPLAY_TIMEOUT_S = 120.0
_LOOPBACK = "127.0.0.1"
_NICENESS = 10


class WatchServer:
    """Listens on loopback as soon as it is made, and answers once `run` is called."""

    def __init__(self, folders: Sequence[Path], port: int = 0, replay_timeout_s: float = REPLAY_TIMEOUT_S) -> None:
        """Open the port.

        Args:
            folders: Runs, and folders in which runs lie or will appear.
            port: 0 takes any free one.
            replay_timeout_s: The longest that a replay may take.

        Raises:
            ConfigError: If a folder does not exist, or the port cannot be had.
        """
        # For a path that is no folder, this raises an error that suggests one.
        find_runs(folder for folder in folders if not folder.is_dir())
        self._socket = _listen(port)
        token = secrets.token_urlsafe(18)
        self.url = f"http://{_LOOPBACK}:{self._socket.getsockname()[1]}/{token}/"
        app = make_app([folder.absolute() for folder in folders], token, replay_timeout_s)
        config = uvicorn.Config(app, log_level="critical", lifespan="off", ws="none", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Answer requests until a signal comes, or `close` is called."""
        self._server.run([self._socket])

    def run_in_background(self) -> str:
        """Answer requests on another thread, and return the URL."""
        threading.Thread(target=self.run, daemon=True).start()
        return self.url

    def give_way_to_training(self) -> None:
        """Lower the priority of this process, and so of the replays that it starts."""
        with contextlib.suppress(psutil.Error):
            if sys.platform == "win32":
                psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
            else:
                psutil.Process().nice(_NICENESS)

    def close(self) -> None:
        """Stop answering."""
        self._server.should_exit = True


@contextlib.contextmanager
def serving_in_child(run: Path) -> Iterator[str]:
    """Serve a run from a process of its own, which never outlives this one, and yield the URL."""
    child = ChildProcess("The live page's process", WatchServer, [run])
    try:
        child.submit("give_way_to_training")
        child.submit("run_in_background")
        *_, url = [child.result() for _ in range(3)]
        yield url
    finally:
        child.kill()


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ConfigError(f"A port is a number up to 65535, and not {port}.")
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
        raise ConfigError(f"Port {port} {problem}. Choose another, or leave --port out to get a free one.") from None

"""Starting a new Python process, and handing it sockets."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence

from rollscope.ipc.lifetime import ProcessTree

if sys.platform == "win32":

    def start(arguments: Sequence[str], sockets: Sequence[socket.socket], variables: Mapping[str, str]) -> ProcessTree:
        """Run Python with these arguments and further environment variables. It gets `sockets` from `take_sockets`."""
        environment = os.environ | variables
        # A socket is shared with one process id, and a venv's python.exe only launches the process that would use it.
        # So that one is started directly, and told of the venv, as `multiprocessing` does.
        executable = getattr(sys, "_base_executable", sys.executable)
        if executable != sys.executable:
            environment["__PYVENV_LAUNCHER__"] = sys.executable
        tree = ProcessTree([executable, *arguments], stdin=subprocess.PIPE, env=environment)
        assert tree.process.stdin is not None
        # If it has died already, that shows when its sockets turn out to be closed.
        with contextlib.suppress(OSError), tree.process.stdin as stdin:
            pickle.dump([each.share(tree.process.pid) for each in sockets], stdin)
        return tree

    def take_sockets() -> list[socket.socket]:
        """In the new process: return the sockets that `start` was given. Programs that it starts do not get them."""
        return [_kept_private(socket.fromshare(shared)) for shared in pickle.load(sys.stdin.buffer)]

else:

    def start(arguments: Sequence[str], sockets: Sequence[socket.socket], variables: Mapping[str, str]) -> ProcessTree:
        """Run Python with these arguments and further environment variables. It gets `sockets` from `take_sockets`."""
        descriptors = [each.fileno() for each in sockets]
        command = [sys.executable, *arguments, ",".join(map(str, descriptors))]
        return ProcessTree(command, pass_fds=descriptors, stdin=subprocess.DEVNULL, env=os.environ | variables)

    def take_sockets() -> list[socket.socket]:
        """In the new process: return the sockets that `start` was given. Programs that it starts do not get them."""
        return [_kept_private(socket.socket(fileno=int(descriptor))) for descriptor in sys.argv.pop().split(",")]


def _kept_private(connection: socket.socket) -> socket.socket:
    connection.set_inheritable(False)
    return connection

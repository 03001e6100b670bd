"""`lifetime.ProcessTree` on Linux and macOS.

The program leads a process group of its own, and inherits the read end of a pipe, called its lifeline. This process
holds the write end and never writes to it. The system closes that end however this process dies, and the group is then
killed: by the kernel on Linux, and elsewhere by a shell that waits on the lifeline.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_GUARD_SCRIPT = 'read nothing; kill -s KILL -- "-$0"'


class Group:
    """A program and all that it starts. Ctrl-C in the terminal does not reach them.

    Args:
        command: The program and its arguments.
        pass_fds: The descriptors that it inherits.
        **options: Further arguments of `subprocess.Popen`.

    Attributes:
        process: The program's own process.
    """

    def __init__(self, command: Sequence[str], pass_fds: Sequence[int] = (), **options: Any) -> None:
        with contextlib.ExitStack() as cleanup:
            read_end, write_end = os.pipe()
            cleanup.callback(os.close, write_end)
            try:
                inherited = [read_end, *pass_fds]
                self.process = subprocess.Popen(command, pass_fds=inherited, start_new_session=True, **options)
                cleanup.callback(_kill_group_of, self.process)
                if not _have_kernel_kill_on_close(read_end, self.process.pid):
                    cleanup.callback(_kill_group_of, _start_guard(read_end, self.process.pid))
            finally:
                os.close(read_end)
            self._cleanup = cleanup.pop_all()

    def kill(self) -> None:
        """Kill whichever of the processes are left, and wait for the program's own. A second call does nothing."""
        self._cleanup.close()


def kill_group(group: int) -> None:
    """Kill every process of a group, if any is left. Group 0 is this process's own."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(-group, signal.SIGKILL)


def _kill_group_of(leader: subprocess.Popen[bytes]) -> None:
    kill_group(leader.pid)
    leader.wait()


def _have_kernel_kill_on_close(lifeline: int, group: int) -> bool:
    """Have the kernel kill a group when the lifeline's write end closes. Return False if it has no way to."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, AttributeError, OSError):
            import fcntl

            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
            return True
    return False


def _start_guard(lifeline: int, group: int) -> subprocess.Popen[bytes]:
    """Start a shell that kills a group when the lifeline's write end closes."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _GUARD_SCRIPT, str(group)],
        stdin=lifeline,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # It must survive whatever kills this process's own group.
        start_new_session=True,
    )

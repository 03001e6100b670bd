"""Making sure that a child process, and all that it starts, ends with its parent.

The child leads a process group of its own, and inherits the read end of a pipe, called its lifeline. The parent holds
the write end and never writes to it. The system closes that end however the parent dies, even by `kill -9`, and the
group is then killed.
"""

import contextlib
import os
import signal
import sys
import threading

_SIGNAL_HINTS = {"SIGKILL": " The system does that when memory runs out.", "SIGSEGV": " Compiled code crashed."}


def kill_group_on_close(lifeline: int, group: int) -> None:
    """Have Linux kill a process group when the write end of a pipe closes. On other systems this does nothing.

    The kernel sends the signal itself, so this works for any program, and while compiled code holds the interpreter.

    Args:
        lifeline: The pipe's read end, which some process of the group must keep open.
        group: The id of the process group.
    """
    if sys.platform == "linux":
        import fcntl

        # A child that has already exited has no group left to name.
        with contextlib.suppress(ProcessLookupError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def die_with_parent(lifeline: int) -> None:
    """In a child: have this process's group killed when the parent's end of the lifeline closes."""
    os.set_inheritable(lifeline, False)
    kill_group_on_close(lifeline, os.getpgrp())

    # For systems whose kernel cannot do that, and for a parent that has died already.
    def kill_group_at_end_of_file() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=kill_group_at_end_of_file, daemon=True).start()


def kill_group(group: int) -> None:
    """Kill every process of a group, if any is left."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def describe_exit(code: int) -> str:
    """Say how a process ended, given its `Popen.returncode`, as the rest of a sentence that starts with its name."""
    if code >= 0:
        return f"exited with code {code}."
    number = -code
    try:
        name = signal.Signals(number).name
    except ValueError:
        name = "signal"
    return f"was killed by {name} (signal {number}).{_SIGNAL_HINTS.get(name, '')}"

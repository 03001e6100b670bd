"""Running a program so that it, and all that it starts, ends with this process, even after `kill -9`.

`ProcessTree` does that by each system's own means: a job object on Windows, and a process group elsewhere. Neither
needs the program's help, so it may be a game, or Python that is stuck in compiled code.
"""

import signal
import sys

if sys.platform == "win32":
    from rollscope.ipc.windows_job import Job as ProcessTree
else:
    from rollscope.ipc.posix_group import Group as ProcessTree

__all__ = ["ProcessTree", "describe_exit"]

_CRASH_HINT = " Compiled code crashed."
_SIGNAL_HINTS = {"SIGKILL": " The system does that when memory runs out.", "SIGSEGV": _CRASH_HINT}
# Windows ends a process that crashes with one of its error statuses, such as 0xC0000005 for a bad address.
_WINDOWS_ERROR_STATUSES = range(0xC000_0000, 0xD000_0000)


def describe_exit(code: int) -> str:
    """Say how a process ended, given its `Popen.returncode`, as the rest of a sentence that starts with its name."""
    if code in _WINDOWS_ERROR_STATUSES:
        return f"was ended by Windows with status 0x{code:X}.{_CRASH_HINT}"
    if code >= 0:
        return f"exited with code {code}."
    number = -code
    try:
        name = signal.Signals(number).name
    except ValueError:
        name = "signal"
    return f"was killed by {name} (signal {number}).{_SIGNAL_HINTS.get(name, '')}"

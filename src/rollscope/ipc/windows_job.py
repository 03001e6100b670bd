"""`lifetime.ProcessTree` on Windows.

The program is put in a job object, and every process that it starts is born into that job. This process holds the
job's only handle. The system closes it however this process dies, and then kills the job's processes.
"""

import contextlib
import ctypes
import subprocess
import sys
from collections.abc import Sequence
from ctypes import wintypes
from typing import Any

import psutil

# These and the two structures are from the Windows headers.
_CREATE_SUSPENDED = 0x4
_CREATE_NEW_PROCESS_GROUP = 0x200
_PROCESS_TERMINATE = 0x1
_PROCESS_SET_QUOTA = 0x100
_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
_KILLED_EXIT_CODE = 1


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("PerProcessUserTimeLimit", wintypes.LARGE_INTEGER),
        ("PerJobUserTimeLimit", wintypes.LARGE_INTEGER),
        ("LimitFlags", wintypes.DWORD),
        ("MinimumWorkingSetSize", ctypes.c_size_t),
        ("MaximumWorkingSetSize", ctypes.c_size_t),
        ("ActiveProcessLimit", wintypes.DWORD),
        ("Affinity", ctypes.c_size_t),
        ("PriorityClass", wintypes.DWORD),
        ("SchedulingClass", wintypes.DWORD),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (
        ("BasicLimitInformation", _BasicLimits),
        ("IoInfo", ctypes.c_uint64 * 6),
        ("ProcessMemoryLimit", ctypes.c_size_t),
        ("JobMemoryLimit", ctypes.c_size_t),
        ("PeakProcessMemoryUsed", ctypes.c_size_t),
        ("PeakJobMemoryUsed", ctypes.c_size_t),
    )


class Job:
    """A program and all that it starts. Ctrl-C in the console does not reach them.

    Args:
        command: The program and its arguments.
        **options: Further arguments of `subprocess.Popen`.

    Attributes:
        process: The program's own process.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        with contextlib.ExitStack() as cleanup:
            job = _create_job()
            cleanup.callback(_call, "CloseHandle", job)
            # Until it is in the job it must not run, or its first children would be outside.
            self.process = subprocess.Popen(
                command, creationflags=_CREATE_SUSPENDED | _CREATE_NEW_PROCESS_GROUP, **options
            )
            cleanup.callback(self.process.wait)
            cleanup.callback(self.process.kill)
            _add_to_job(job, self.process.pid)
            cleanup.callback(_call, "TerminateJobObject", job, _KILLED_EXIT_CODE)
            psutil.Process(self.process.pid).resume()
            self._cleanup = cleanup.pop_all()

    def kill(self) -> None:
        """Kill whichever of the processes are left, and wait for the program's own. A second call does nothing."""
        self._cleanup.close()


def _create_job() -> wintypes.HANDLE:
    job = _call("CreateJobObjectW", None, None, returns=wintypes.HANDLE)
    limits = _ExtendedLimits(_BasicLimits(LimitFlags=_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE))
    kind = _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION
    _call("SetInformationJobObject", job, kind, ctypes.byref(limits), ctypes.sizeof(limits))
    return job


def _add_to_job(job: wintypes.HANDLE, pid: int) -> None:
    process = _call("OpenProcess", _PROCESS_SET_QUOTA | _PROCESS_TERMINATE, False, pid, returns=wintypes.HANDLE)
    try:
        _call("AssignProcessToJobObject", job, process)
    finally:
        _call("CloseHandle", process)


def _call(name: str, *arguments: object, returns: Any = wintypes.BOOL) -> Any:
    """Call a function of kernel32 that returns zero on failure. Return its result as the ctypes type `returns`."""
    if sys.platform != "win32":
        raise OSError("Only Windows has job objects.")
    function = ctypes.WinDLL("kernel32", use_last_error=True)[name]
    function.restype = returns
    result = function(*arguments)
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return returns(result)

"""How commands print errors and warnings, and how they cope with an output that is closed or cannot encode."""

import errno
import io
import os
import sys
import warnings
from typing import Any

from rollscope.errors import RollscopeError, RollscopeWarning, printable

_STDOUT_DESCRIPTOR = 1
# What writing to a pipe with no reader fails with. The second is Windows's.
_CLOSED_PIPE_ERRORS = (errno.EPIPE, errno.EINVAL)


def print_error(error: RollscopeError) -> None:
    """Print an error's message and notes to stderr, with no traceback."""
    lines = [f"error: {error}", *getattr(error, "__notes__", ())]
    # A save that fails as a run ends must not hide why it was ending.
    earlier = _earlier_error(error)
    if earlier is not None:
        lines.append(f"Before that: {earlier}")
    print(_printable_lines("\n".join(lines)), file=sys.stderr)


def _earlier_error(error: RollscopeError) -> RollscopeError | None:
    """Return the error that was being handled when `error` was raised, if it tells the user something more."""
    earlier = error.__context__
    while earlier is not None:
        if isinstance(earlier, RollscopeError) and type(earlier) is not type(error) and str(earlier) not in str(error):
            return earlier
        earlier = earlier.__context__
    return None


def show_warnings_plainly() -> None:
    """Print rollscope's own warnings with no file name or source line. Call it inside `warnings.catch_warnings`."""
    show_in_full = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, RollscopeWarning):
            print(f"warning: {_printable_lines(str(message))}", file=sys.stderr)
        else:
            show_in_full(message, category, *args, **kwargs)

    warnings.showwarning = show


def _printable_lines(text: str) -> str:
    """Escape every control character but the line ends."""
    return "\n".join(printable(line) for line in text.split("\n"))


def escape_unencodable_output() -> None:
    """Have stdout and stderr print a backslash escape, and not raise, for a character that their encoding lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")


def stdout_reader_has_left(error: OSError) -> bool:
    """Say whether an error is explained by stdout being a pipe whose other end has been closed."""
    if error.errno not in _CLOSED_PIPE_ERRORS or sys.stdout is not sys.__stdout__:
        return False
    # Writing is the one test that every system has. If it works, an empty line comes before the error's traceback.
    try:
        os.write(_STDOUT_DESCRIPTOR, b"\n")
    except OSError as write_error:
        return write_error.errno in _CLOSED_PIPE_ERRORS
    return False


def flush_stdout() -> None:
    """Flush stdout. If its reader has left, point it at the null device, or Python would complain at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        null_device = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_device, sys.stdout.fileno())

"""How commands print errors and warnings, and how they cope with an output that is closed or cannot encode."""

import io
import os
import select
import sys
import warnings
from typing import Any

from rollscope.errors import RollscopeError, RollscopeWarning, printable

_STDOUT_DESCRIPTOR = 1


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


def stdout_reader_has_left() -> bool:
    """Say whether stdout is a pipe whose other end has been closed."""
    if not hasattr(select, "poll") or sys.stdout is not sys.__stdout__:
        return False
    poller = select.poll()
    poller.register(_STDOUT_DESCRIPTOR, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


def flush_stdout() -> None:
    """Flush stdout. If its reader has left, point it at the null device, or Python would complain at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        null_device = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_device, sys.stdout.fileno())

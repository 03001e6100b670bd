"""Saying which env call has stalled, while it stalls, and on which line compiled code has crashed."""

import contextlib
import faulthandler
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rollscope.errors import printable

# How long a call may run before the user is told of it.
FIRST_NOTICE_SECONDS = 10.0
# How often the watching thread looks at the current call.
_LOOK_SECONDS = 1.0
# After a notice, a call of that name must run this many times as long for another. An env that is only slow gets few.
_NOTICE_BACKOFF = 4
_PACKAGE_FOLDER = str(Path(__file__).parent.parent)
# These runtimes use the signals of a crash for their own ends.
_MODULES_WITH_SIGNAL_HANDLERS = {"jpype", "jnius", "juliacall", "julia", "clr"}

# An env call in progress: `(name, env_index, ...)`, with a name such as "step()". Each call must be a new tuple, since
# calls are told apart by identity. It is a plain tuple with any further items, so that a pool can use its own request.
Call = tuple[Any, ...]


def enable_crash_tracebacks() -> None:
    """Have a crash in compiled code, such as a segfault, print the Python lines that led to it."""
    if faulthandler.is_enabled() or sys.__stderr__ is None:
        return
    if any(module in sys.modules for module in _MODULES_WITH_SIGNAL_HANDLERS):
        return
    with contextlib.suppress(OSError, ValueError):
        faulthandler.enable(sys.__stderr__, all_threads=False)


class StallWatch:
    """Prints a notice when an env call runs for long.

    It watches from another thread, so that a call costs only the note that it has begun.

    Args:
        current_call: Returns the call in progress, or None between calls.
    """

    def __init__(self, current_call: Callable[[], Call | None]) -> None:
        self._current_call = current_call
        self._is_watching = False
        # By the call's name, for those that have had a notice already.
        self._next_notice_seconds: dict[str, float] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the calls that this thread makes inside a `with` statement. Such statements may nest."""
        if self._is_watching:
            yield
            return
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(threading.get_ident(), done), daemon=True)
        self._is_watching = True
        try:
            watcher.start()
            yield
        finally:
            self._is_watching = False
            done.set()

    def _watch(self, thread_id: int, done: threading.Event) -> None:
        previous_call = None
        first_seen = 0.0
        while not done.wait(_LOOK_SECONDS):
            call = self._current_call()
            now = time.monotonic()
            if call is None or call is not previous_call:
                previous_call = call
                first_seen = now
                continue

            name, env_index, *_ = call
            seconds = now - first_seen
            if seconds >= self._next_notice_seconds.get(name, FIRST_NOTICE_SECONDS):
                self._next_notice_seconds[name] = _NOTICE_BACKOFF * seconds
                _print_notice(f"{name} of env {env_index} has not returned for {seconds:.0f} s", thread_id)


def _print_notice(problem: str, thread_id: int) -> None:
    frame = _most_telling_frame(thread_id)
    message = (
        f"Waiting: {problem}. It is at {frame.filename}:{frame.lineno}, in {frame.name}. "
        "To end or rebuild an env that hangs, set rollout.timeout_s."
    )
    with contextlib.suppress(OSError, ValueError):
        print(printable(message), file=sys.stderr, flush=True)


def _most_telling_frame(thread_id: int) -> traceback.FrameSummary:
    """Return where a thread is: in the user's own code if possible, which says more than a line deep in a library."""
    # Despite its name this function is documented, and it is the only way to see another thread's stack.
    frames_by_thread = sys._current_frames()  # noqa: SLF001
    stack = traceback.extract_stack(frames_by_thread.get(thread_id))
    for frame in reversed(stack):
        if frame.filename.startswith(_PACKAGE_FOLDER):
            # This is where rollscope called the env.
            break
        if not _is_in_library(Path(frame.filename)):
            return frame
    return stack[-1]


def _is_in_library(file: Path) -> bool:
    is_installed = "site-packages" in file.parts or "dist-packages" in file.parts
    return is_installed or file.is_relative_to(sysconfig.get_path("stdlib"))

"""Saying which env call has stalled, while it stalls, and on which line compiled code has crashed."""

import contextlib
import faulthandler
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rollscope.errors import printable

FIRST_NOTICE_SECONDS = 10.0
_LOOK_SECONDS = 1.0
_PACKAGE = str(Path(__file__).parent.parent)
# These runtimes use the signals of a crash for their own ends.
_OWN_SIGNAL_HANDLERS = {"jpype", "jnius", "juliacall", "julia", "clr"}

# A call in progress. It starts with the call's name and the env's index, and is a new tuple each time.
Call = tuple[Any, ...]


def name_crashes() -> None:
    """Have a crash in compiled code, such as a segfault, print the Python lines that led to it."""
    if not faulthandler.is_enabled() and not _OWN_SIGNAL_HANDLERS & sys.modules.keys() and sys.__stderr__:
        with contextlib.suppress(OSError, ValueError):
            faulthandler.enable(sys.__stderr__, all_threads=False)


class StallWatch:
    """Looks in from another thread, so that a call costs only the note that it has begun."""

    def __init__(self, current_call: Callable[[], Call | None]) -> None:
        self._current_call = current_call
        self._is_watching = False
        # By the call's name. It grows with each notice, so that an env that is only slow gets few.
        self._patience: dict[str, float] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the calls that this thread makes during a block. Blocks may nest."""
        if self._is_watching:
            yield
            return
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=(threading.get_ident(), done), daemon=True)
        self._is_watching = True
        try:
            thread.start()
            yield
        finally:
            self._is_watching = False
            done.set()

    def _watch(self, thread_id: int, done: threading.Event) -> None:
        seen, since = None, 0.0
        while not done.wait(_LOOK_SECONDS):
            call, now = self._current_call(), time.monotonic()
            if call is None or call is not seen:
                seen, since = call, now
                continue
            name, env_index = call[:2]
            if now - since >= self._patience.get(name, FIRST_NOTICE_SECONDS):
                self._patience[name] = 4 * (now - since)
                _tell(f"{name} of env {env_index} has not returned for {now - since:.0f} s", thread_id)


def _tell(what: str, thread_id: int) -> None:
    stack = traceback.extract_stack(sys._current_frames().get(thread_id))
    last_own = max((index for index, frame in enumerate(stack) if frame.filename.startswith(_PACKAGE)), default=-1)
    inside = stack[last_own + 1 :] or stack[-1:]
    # The user's own line says more than one deep inside a library.
    frame = ([each for each in inside if "/lib/python" not in each.filename.replace("\\", "/").lower()] or inside)[-1]
    message = (
        f"Waiting: {what}. It is at {frame.filename}:{frame.lineno}, in {frame.name}. "
        "To end or rebuild an env that hangs, set rollout.timeout_s."
    )
    with contextlib.suppress(OSError, ValueError):
        print(printable(message), file=sys.stderr, flush=True)

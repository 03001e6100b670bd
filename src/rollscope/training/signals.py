"""Ending a run on Ctrl-C, SIGTERM, SIGHUP or Ctrl-Break, at a point from which it can be resumed."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

# Windows has none.
_SIGHUP = getattr(signal, "SIGHUP", None)


class Abandoned(BaseException):
    """Unwinds a batch that a signal has cut short. Not an Exception, so that no env or hook takes it for its own."""


class Signals:
    """A signal stops sampling or evaluation at once. An update is finished first, unless a second signal comes."""

    def __init__(self) -> None:
        self.received: int | None = None
        """The number of the first signal in the latest `caught` block."""
        self._is_catching = False
        self._may_abandon = False

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        """Handle the signals during a block. Only the main thread can, so in any other this does nothing."""
        self.received = None
        previous_handlers = {}
        if threading.current_thread() is threading.main_thread():
            for number in _signals_to_catch():
                previous_handlers[number] = signal.signal(number, self._handle)
        self._is_catching = True
        try:
            yield
        finally:
            self._is_catching = False
            for number, handler in previous_handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def abandonable(self) -> Iterator[None]:
        """Mark a block that changes no weights. A signal raises `Abandoned` in it, even one that came before."""
        self._may_abandon = True
        try:
            if self._is_catching and self.received is not None:
                raise Abandoned
            yield
        finally:
            self._may_abandon = False

    def _handle(self, number: int, frame: object) -> None:
        if self.received is None:
            self.received = number
            if self._may_abandon:
                raise Abandoned
        # One closed terminal sends several signals, and none of them is a user who will not wait.
        elif _SIGHUP not in (number, self.received):
            raise KeyboardInterrupt


def _signals_to_catch() -> list[signal.Signals]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    # Under nohup it is ignored, and the run is meant to outlive its terminal.
    if _SIGHUP is not None and signal.getsignal(_SIGHUP) is not signal.SIG_IGN:
        numbers.append(_SIGHUP)
    return numbers

"""Interrupting a call on the main thread when its time is up.

The system's timer does that where there is one, since its signal also reaches code that lets no other thread run, such
as a regular expression. Windows has none, so there a thread watches the clock.
"""

import math
import signal
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any, TypeVar

from rollscope.utils.interrupting import interrupt_main_thread

T = TypeVar("T")

# The alarm rings again this often, in case the call catches it and carries on.
_REPEAT_SECONDS = 1.0
# How often the watching thread looks at the clock.
_LOOK_SECONDS = 0.05


class Alarm(BaseException):
    """Raised inside a call whose time is up. It is no Exception, so that an env's retry loop cannot swallow it."""


def run_with_alarm(seconds: float, function: Callable[..., T], args: tuple[Any, ...]) -> T:
    """Return `function(*args)`, or raise `Alarm` in it. A handler or timer that was set before is put back.

    Only the main thread can be interrupted, so on any other the call has no limit.
    """
    if threading.current_thread() is not threading.main_thread():
        return function(*args)
    if sys.platform == "win32" or not hasattr(signal, "setitimer"):
        return _WatchedCall().run(seconds, function, args)

    previous_handler = signal.signal(signal.SIGALRM, _raise_alarm)
    started = time.monotonic()
    previous_delay, previous_interval = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        return function(*args)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler or signal.SIG_DFL)
        if previous_delay:
            remaining = previous_delay - (time.monotonic() - started)
            # A delay of zero would cancel the timer, so one that has fallen due gets a very short one.
            signal.setitimer(signal.ITIMER_REAL, max(remaining, 1e-3), previous_interval)


def _raise_alarm(signal_number: int, frame: object) -> None:
    raise Alarm


class _WatchedCall:
    """One call whose alarm is rung by the watching thread.

    The ring is a SIGINT, as no other signal wakes a sleep on Windows. A real Ctrl-C is passed on to its usual handler.
    """

    def __init__(self) -> None:
        self._next_ring = math.inf
        self._is_ringing = False
        self._is_running = True
        self._usual_handler = signal.getsignal(signal.SIGINT)

    def run(self, seconds: float, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        """Return `function(*args)`, or raise `Alarm` in it."""
        self._next_ring = time.monotonic() + seconds
        try:
            signal.signal(signal.SIGINT, self._handle)
            _WATCHER.add(self)
            return function(*args)
        finally:
            self._is_running = False
            _WATCHER.discard(self)
            self._restore_handler()

    def ring_if_due(self) -> None:
        """On the watching thread: interrupt the call if its time is up."""
        now = time.monotonic()
        if self._is_running and now >= self._next_ring:
            self._next_ring = now + _REPEAT_SECONDS
            self._is_ringing = True
            interrupt_main_thread()

    def _handle(self, number: int, frame: types.FrameType | None) -> None:
        if self._is_ringing:
            self._is_ringing = False
            if self._is_running:
                raise Alarm
        elif callable(self._usual_handler):
            self._usual_handler(number, frame)
        elif self._usual_handler != signal.SIG_IGN:
            raise KeyboardInterrupt

    def _restore_handler(self) -> None:
        if self._is_ringing:
            # It rang just as the call ended. The usual handler would take that signal for Ctrl-C.
            time.sleep(_LOOK_SECONDS)
        # A handler that the call has set for itself is its to keep.
        if signal.getsignal(signal.SIGINT) == self._handle:
            signal.signal(signal.SIGINT, self._usual_handler or signal.SIG_DFL)


class _Watcher:
    """A thread that rings the alarms of the calls in progress. It ends when it finds none, and starts with the next."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: set[_WatchedCall] = set()
        self._is_watching = False

    def add(self, call: _WatchedCall) -> None:
        """Watch a call."""
        with self._lock:
            self._calls.add(call)
            if not self._is_watching:
                threading.Thread(target=self._watch, daemon=True).start()
                self._is_watching = True

    def discard(self, call: _WatchedCall) -> None:
        """Stop watching a call. Once this has returned, no new signal is sent for it."""
        with self._lock:
            self._calls.discard(call)

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                if not self._calls:
                    self._is_watching = False
                    return
                for call in self._calls:
                    call.ring_if_due()


_WATCHER = _Watcher()

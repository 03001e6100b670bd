"""Progress for people: a live view in a terminal or notebook, and one plain line an iteration anywhere else."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TextIO

from rollscope.config import StopConfig
from rollscope.loggers import text
from rollscope.loggers.live_view import Display, LiveView, NotebookDisplay, make_display
from rollscope.metrics.results import Result


class Progress:
    """Shows each iteration's result, and the trainer's messages."""

    def __init__(self, stop: StopConfig, enabled: bool) -> None:
        """Prepare to show a run.

        Args:
            stop: The run's limits, from which the progress bar and the time left follow.
            enabled: If false, only `notify` prints anything.
        """
        self._enabled = enabled
        self._view = LiveView(stop)
        # Set only inside `live()`, and only where the output can be redrawn.
        self._display: Display | None = None

    def say(self, message: str) -> None:
        """Print a message above the live view, unless progress is switched off."""
        if self._enabled and message:
            _print(message, sys.stdout)

    def notify(self, message: str) -> None:
        """Print a message that the user must see. With progress switched off, it goes to stderr."""
        _print(message, sys.stdout if self._enabled else sys.stderr)

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        """Inside this context, `show` redraws one view instead of printing lines, where the output allows it."""
        display = make_display(self._view) if self._enabled else None
        if display is None:
            yield
            return
        self._display = display
        display.start()
        try:
            yield
        finally:
            self._display = None
            # The terminal may have been closed.
            with contextlib.suppress(OSError):
                display.stop()

    def show(self, result: Result) -> None:
        """Show one iteration's result."""
        if not self._enabled:
            return
        comparisons = text.comparison_tables(result) if result.evaluation else ""
        if self._display is None:
            self.say(text.iteration_line(result))
            self.say(comparisons)
            return
        self._view.update(result, comparisons)
        # In a terminal, rich redraws on a thread of its own.
        if isinstance(self._display, NotebookDisplay):
            self._display.redraw()


def _print(message: str, stream: TextIO) -> None:
    # A closed pipe or terminal, as after `| head`, must not end the run.
    with contextlib.suppress(OSError):
        print(text.encodable(message, stream), file=stream, flush=True)

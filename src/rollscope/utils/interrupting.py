"""Interrupting the main thread from another."""

import os
import signal
import sys


def interrupt_main_thread() -> None:
    """Have the main thread run its SIGINT handler, as Ctrl-C would. No other process is affected.

    It cuts Python code and `time.sleep` short. Except on Windows, it also ends a wait on a socket, a pipe or a lock.
    """
    # `_thread.interrupt_main` would wake no sleep on Linux, and `os.kill` would end the process on Windows.
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)

"""Refusing sizes that cannot fit in memory, before anything is allocated."""

import contextlib
import sys

import psutil

from rollscope.errors import ConfigError

# Asking the system takes a millisecond, so sizes up to this many bytes are assumed to fit.
_ALWAYS_FITS = 2**28


def memory_limit() -> int:
    """Return the most bytes that this process could ever hold: the machine's memory and swap, or its own limit."""
    limit: int = psutil.virtual_memory().total
    # On Windows this fails if the performance counters are turned off.
    with contextlib.suppress(RuntimeError):
        limit += psutil.swap_memory().total
    if sys.platform == "linux":
        process_limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        if process_limit != psutil.RLIM_INFINITY:
            limit = min(limit, process_limit)
    return limit


def require_memory(size: float, what: str, cure: str) -> None:
    """Check that something can fit in memory.

    Args:
        size: The least number of bytes that it takes.
        what: What it is, as the start of a sentence.
        cure: A sentence that names the setting to lower.

    Raises:
        ConfigError: It cannot fit.
    """
    if size <= _ALWAYS_FITS:
        return
    limit = memory_limit()
    if size > limit:
        raise ConfigError(f"{what} needs at least {size / 1e9:,.1f} GB, and there are {limit / 1e9:,.1f} GB. {cure}")

"""Refusing sizes that cannot fit in memory, before anything is allocated."""

import sys

import psutil

from rollscope.errors import ConfigError


def memory_limit() -> int:
    """Return the most bytes that this process could ever hold: the machine's memory and swap, or its own limit."""
    limit: int = psutil.virtual_memory().total + psutil.swap_memory().total
    if sys.platform == "linux":
        own_limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        if own_limit != psutil.RLIM_INFINITY:
            limit = min(limit, own_limit)
    return limit


def require_memory(size: float, what: str, cure: str) -> None:
    """Raise ConfigError if `what`, which takes at least `size` bytes, cannot fit. `cure` names the setting to lower."""
    # Small sizes are the rule, and asking the system takes a millisecond.
    if size > 2**28 and size > (limit := memory_limit()):
        raise ConfigError(f"{what} needs at least {size / 1e9:,.1f} GB, and there are {limit / 1e9:,.1f} GB. {cure}")

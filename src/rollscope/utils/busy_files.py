"""Waiting for a file that another program has open.

Windows refuses to replace, rename or delete such a file, or to rename a folder that holds one. A viewer, a sync tool or
a virus scanner usually lets go within moments. Windows drives that are mounted on other systems behave alike.
"""

import contextlib
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 5.0
_RETRY_SECONDS = 0.02


def when_free(operation: Callable[..., T], *args: Any) -> T:
    """Return `operation(*args)`, and try it again for a few seconds while it raises PermissionError."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return operation(*args)
        time.sleep(_RETRY_SECONDS)
    return operation(*args)

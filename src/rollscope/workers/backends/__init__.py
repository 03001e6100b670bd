"""Where workers run: in this process, in child processes or on Ray.

To add a place, implement `Backend` (`base.py`), and pick it in `open_backend`.
"""

from typing import Any

from rollscope.config import RolloutConfig
from rollscope.workers.backends.base import Backend
from rollscope.workers.backends.in_process import InProcessBackend
from rollscope.workers.backends.local import LocalBackend


def open_backend(config: RolloutConfig) -> Backend[Any]:
    """Return the backend that the settings ask for. The caller only hands its handles back, whatever their type."""
    if not config.workers:
        return InProcessBackend()
    if config.backend == "local":
        return LocalBackend(config)
    # Importing this module imports Ray.
    from rollscope.workers.backends.ray import RayBackend

    return RayBackend(config)

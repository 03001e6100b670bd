"""Where workers run: in this process, in child processes or on Ray."""

from rollscope.config import RolloutConfig
from rollscope.workers.backends.base import Backend
from rollscope.workers.backends.in_process import InProcess
from rollscope.workers.backends.local import Local


def open_backend(config: RolloutConfig) -> Backend:
    """Return the backend that the settings ask for."""
    if not config.workers:
        return InProcess()
    if config.backend == "local":
        return Local(config)
    from rollscope.workers.backends.ray import Ray

    return Ray(config)

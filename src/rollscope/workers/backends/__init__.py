"""Where workers run: in this process, in child processes or on Ray.

To add a place, implement `Backend` (`base.py`), and pick it in `open_backend`.
"""

import sys
from typing import Any

from rollscope.config import RolloutConfig
from rollscope.errors import ConfigError
from rollscope.workers.backends.base import Backend
from rollscope.workers.backends.in_process import InProcessBackend
from rollscope.workers.backends.local import LocalBackend


def require_enforceable_timeout(config: RolloutConfig) -> None:
    """Refuse to train under a time limit that would not end the commonest hang: a wait for a simulator's answer."""
    has_process_to_kill = config.workers > 0 or config.remote_envs
    if sys.platform == "win32" and config.timeout_s is not None and not has_process_to_kill:
        raise ConfigError(
            "On Windows, rollout.timeout_s needs the envs in another process, since nothing there can interrupt a "
            "call that waits on a socket or a lock. Set rollout.workers to 1 or more, or set rollout.remote_envs."
        )


def open_backend(config: RolloutConfig) -> Backend[Any]:
    """Return the backend that the settings ask for. The caller only hands its handles back, whatever their type."""
    if not config.workers:
        return InProcessBackend()
    if config.backend == "local":
        return LocalBackend(config)
    # Importing this module imports Ray.
    from rollscope.workers.backends.ray import RayBackend

    return RayBackend(config)

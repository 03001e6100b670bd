"""Gymnasium's env ids, and what becomes of those that it has retired."""

from typing import Any

import gymnasium

from rollscope.rllib.data.unsupported import refuse

# Retired ids whose newest versions pose the same task.
_SAME_TASK = (
    "CliffWalking-v0",
    "FrozenLake-v0",
    "FrozenLake8x8-v0",
    "LunarLander-v2",
    "LunarLanderContinuous-v2",
    "Pendulum-v0",
    "Taxi-v3",
)


def newest_version(name: str) -> Any:
    """Return Gymnasium's spec for the newest version of an id, or None."""
    stem = name.rpartition("-v")[0] or name
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == stem]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def find_spec(name: str) -> Any:
    """Return Gymnasium's spec for an id, or None. A retired id is refused unless its successor is the same task."""
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    newest = newest_version(name)
    if newest is None:
        return None
    names_no_version = newest.id.startswith(f"{name}-v")
    if not names_no_version and name not in _SAME_TASK:
        refuse(f"{name}, which the installed Gymnasium lacks", f"Use {newest.id}, whose rules and scores may differ.")
    return newest

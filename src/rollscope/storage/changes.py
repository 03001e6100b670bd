"""Changing the settings of a saved run."""

from collections.abc import Mapping
from typing import Any

from rollscope.config.section import merge

# Tables whose keys are the user's own.
_TABLES = ("env_config", "module_config", "baselines", "policies", "agent_groups", "info_keys", "resources")
# What decides the task on which a checkpoint was scored.
_TASK = ("env", "env_config", "evaluation.env_config")


def changed(stored: Mapping[str, Any], changes: Mapping[str, Any], within: str = "") -> dict[str, Any]:
    """Lay changes over stored settings. An empty table empties one, and None removes a baseline or a policy."""
    settings = dict(stored)
    for key, value in changes.items():
        if value is None and within in ("baselines", "policies"):
            settings.pop(key, None)
        elif not (isinstance(value, Mapping) and isinstance(stored.get(key), Mapping)) or (
            key in _TABLES and not value
        ):
            settings[key] = value
        elif key in ("env_config", "module_config"):
            settings[key] = merge(stored[key], value)
        else:
            settings[key] = changed(stored[key], value, key)
    return settings


def task_differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """Return the settings by which two sets of encoded settings pose different tasks."""

    def look_up(settings: Any, name: str) -> Any:
        for part in name.split("."):
            settings = settings.get(part, {})
        return settings

    return [name for name in _TASK if look_up(one, name) != look_up(other, name)]

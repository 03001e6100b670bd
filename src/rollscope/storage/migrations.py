"""Bringing what an earlier release stored up to the current format, as it is read. The files stay as they are.

A policy's own entry is migrated in `policy_format`.
"""

from typing import Any


def upgrade_settings(settings: dict[str, Any], version: int) -> None:
    """Update, in place, encoded settings that were written in format `version`."""
    if version < 2:
        # Format 1 wrote "max" where no direction was chosen, and that would overrule the metric's own.
        for section in ("checkpoint", "stop"):
            if settings.get(section, {}).get("mode") == "max":
                del settings[section]["mode"]


def upgrade_state(state: dict[str, Any]) -> None:
    """Update a checkpoint's JSON in place. Its `format` still says what it was written in."""
    upgrade_settings(state["config"], state["format"])
    if state["format"] < 2:
        _upgrade_state_of_format_1(state)


def _upgrade_state_of_format_1(state: dict[str, Any]) -> None:
    # Format 1 ranked a checkpoint by the whole result of its iteration.
    state["scores"] = state["result"]

    # It kept the state of the evaluator and of the workers among the counters and the policies.
    counters = state["counters"]
    state["evaluator"] = {"agent_names": counters.pop("agent_names"), "env_steps": 0}
    state["workers"] = {
        "next_episode": counters.pop("next_episode"),
        "masks_in_info": [policy["id"] for policy in state["policies"] if policy["masks_in_info"]],
    }

"""A built-in callback: how often each agent takes each action."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rollscope.callbacks.base import Callback
from rollscope.callbacks.transitions import Trajectory
from rollscope.errors import ConfigError, brief
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.metrics.summary import AgentNames
from rollscope.spaces import choices, leaves

MAX_AGENTS = 32
MAX_CHOICES = 32


class ActionCounts(Callback):
    """Logs `actions/<agent>/<action>`, whose `/sum` is the count and whose `/mean` is the share of the agent's steps.

    Continuous actions, and those with over 32 choices, become histograms.

    Args:
        by: "agent", or "policy" to pool the agents of each policy.
    """

    keep_history = False

    def __init__(self, by: str = "agent") -> None:
        if by not in ("agent", "policy"):
            raise ConfigError(f"ActionCounts counts by 'agent' or by 'policy', not by {brief(by)}.")
        self.by = by
        # Ids that never repeat would otherwise make new keys for ever.
        self._names = AgentNames(MAX_AGENTS)

    def init_arguments(self) -> dict[str, Any]:
        """Return what `config.toml` records, so that a resume can make this callback again."""
        return {"by": self.by}

    def on_trajectory(self, trajectory: Trajectory, metrics: HookMetrics) -> None:
        who = self._names(trajectory.agent if self.by == "agent" else trajectory.policy)
        for path, space in leaves(trajectory.action_space):
            actions = trajectory.actions
            for key in path:
                actions = actions[key]
            field_name = "/".join(["actions", who, *map(str, path)])
            # One column for each number of the field, such as each part of a MultiDiscrete.
            columns = np.reshape(actions, (len(trajectory), -1)).T
            for place, column in enumerate(columns):
                name = f"{field_name}/{place}" if len(columns) > 1 else field_name
                if isinstance(space, Box):
                    metrics.histogram(name, column)
                else:
                    counts, starts = choices(space)
                    _log_choices(metrics, name, column, range(starts[place], starts[place] + counts[place]))


def _log_choices(metrics: HookMetrics, name: str, taken: np.ndarray, possible: range) -> None:
    if len(possible) > MAX_CHOICES:
        metrics.histogram(name, taken)
        return
    for action in possible:
        metrics.log(f"{name}/{action}", taken == action)

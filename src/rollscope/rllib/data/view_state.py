"""What stands behind the episodes that RLlib programs see.

Programs set attributes of their own on an episode, so what the front itself needs to write is kept here.
"""

import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from rollscope.episode import Episode
from rollscope.policies.base import Policy
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.columns import ACTIONS, INFOS, OBS, REWARDS
from rollscope.rllib.data.preprocessing import Preprocessor

# In `ViewState.starts`: the life ended in an earlier chunk.
LEFT_EARLIER = -1


class EpisodeRunner(Protocol):
    """What an episode needs of the runner that plays it."""

    stack: Stack
    core_policies: Mapping[str, Policy]

    @property
    def view(self) -> Any:
        """The `EnvRunner` that programs see."""

    def env_index_of(self, episode: Episode) -> int:
        """Return the index of an episode's env within its worker."""

    def preprocessor(self, policy_id: str) -> Preprocessor:
        """Return what flattens a policy's observations."""


class ModelOutputs(NamedTuple):
    """The network's outputs for consecutive steps of one life."""

    first_step: int
    columns: dict[str, np.ndarray]


def _empty_step_log() -> dict[str, list[dict[Hashable, Any]]]:
    return {column.name: [] for column in (OBS, ACTIONS, REWARDS, INFOS)}


@dataclass(eq=False)
class ViewState:
    """The runner writes this, and the episode that programs see reads it. A chunk that is cut off gets a copy."""

    episode_id: int
    created_at: float = field(default_factory=time.perf_counter)
    has_started: bool = False
    kept_outputs: Mapping[int, ModelOutputs] | None = None
    """By the life's number. It is set once the chunk's rows have left with their batch."""

    # The rest is for the new stack's multi-agent episodes.
    step_log: dict[str, list[dict[Hashable, Any]]] = field(default_factory=_empty_step_log)
    """By the column's name: one dict by agent for each env step."""
    starts: dict[int, int] = field(default_factory=dict)
    """By the life's number: the agent's own step at which this chunk starts, or `LEFT_EARLIER`."""
    stops: dict[int, int] | None = None
    """By the life's number: the agent's own step at which this chunk was cut. None while it can still grow."""

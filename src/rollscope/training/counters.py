"""A run's lifetime counts."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rollscope.metrics.results import EpisodeRecord

RECENT_EPISODES = 100


@dataclass
class Counters:
    """What a run has done in its whole life."""

    iteration: int = 0
    env_steps: int = 0
    agent_steps: int = 0
    episodes: int = 0
    broken_episodes: int = 0
    restarts: int = 0
    seconds: float = 0.0
    recent_returns: list[float] = field(default_factory=list)
    # Whether the last iteration's evaluation was due, and cut short.
    evaluation_owed: bool = False

    def advance(self, env_steps: int, agent_steps: int, records: list[EpisodeRecord]) -> None:
        """Count one iteration."""
        self.iteration += 1
        self.env_steps += env_steps
        self.agent_steps += agent_steps
        self.episodes += len(records)
        self.recent_returns = (self.recent_returns + [record.total_reward for record in records])[-RECENT_EPISODES:]

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        return dataclasses.asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any], *, same_task: bool) -> "Counters":
        """Return saved counters. The returns of another task say nothing about this one, and are left out."""
        return cls(**{**state, "recent_returns": list(state["recent_returns"]) if same_task else []})

    def keys(self, *, faults: bool) -> dict[str, Any]:
        """Return the result keys, with those about restarts if `faults`."""
        names = ("iteration", "env_steps", "agent_steps", "episodes", *(("restarts", "broken_episodes") * faults))
        keys = {name: getattr(self, name) for name in names}
        if self.recent_returns:
            keys["train/return/recent"] = math.fsum(self.recent_returns) / len(self.recent_returns)
        return keys

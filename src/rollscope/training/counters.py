"""A run's lifetime counts."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollscope.metrics.results import EpisodeRecord

RECENT_EPISODES = 100


@dataclass
class Counters:
    """What a run has done in its whole life. Checkpoints store the fields by name."""

    iteration: int = 0
    env_steps: int = 0
    agent_steps: int = 0
    episodes: int = 0
    broken_episodes: int = 0
    restarts: int = 0
    seconds: float = 0.0
    recent_returns: list[float] = field(default_factory=list)
    """Those of the last `RECENT_EPISODES` training episodes."""
    evaluation_owed: bool = False
    """Whether the last iteration's evaluation was due, and has not finished."""

    def advance(self, env_steps: int, agent_steps: int, records: Sequence[EpisodeRecord]) -> None:
        """Count one iteration, with its steps and the episodes that finished in it."""
        self.iteration += 1
        self.env_steps += env_steps
        self.agent_steps += agent_steps
        self.episodes += len(records)
        returns = self.recent_returns + [record.total_reward for record in records]
        self.recent_returns = returns[-RECENT_EPISODES:]

    def result_keys(self, *, with_restarts: bool) -> dict[str, float]:
        """Return the counts as a result shows them."""
        keys: dict[str, float] = {
            "iteration": self.iteration,
            "env_steps": self.env_steps,
            "agent_steps": self.agent_steps,
            "episodes": self.episodes,
        }
        if with_restarts:
            keys["restarts"] = self.restarts
            keys["broken_episodes"] = self.broken_episodes
        if self.recent_returns:
            keys["train/return/recent"] = math.fsum(self.recent_returns) / len(self.recent_returns)
        return keys

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        return dataclasses.asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any], *, same_task: bool) -> "Counters":
        """Return saved counters. The returns of another task say nothing about this one, and are left out."""
        counters = cls(**state)
        counters.recent_returns = list(counters.recent_returns) if same_task else []
        return counters

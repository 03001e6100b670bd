"""What all the checks share: their findings, and the episodes that they ask for."""

from dataclasses import dataclass
from typing import Literal

from rollscope.envs.adapters.base import Context
from rollscope.rollout.single_episode import EpisodeRequest

# The step limits of the checks' episodes: for whole ones, and for those that are played many times.
MAX_STEPS = 2000
SHORT_STEPS = 300
# Enough for most envs to show that they draw, and that actions matter.
FEW_STEPS = 10


@dataclass(frozen=True)
class Finding:
    """One line of the report."""

    level: Literal["ok", "warning"]
    text: str


def check_request(seed: int, max_steps: int) -> EpisodeRequest:
    """Return the request for one episode of a check. It may reach its step limit without a warning."""
    return EpisodeRequest(f"check-{seed}", Context(evaluation=True, seed=seed), max_steps, expect_end=False)

"""Policies as the loop uses them: from a group of rows to their actions."""

from typing import Any, NamedTuple

import numpy as np

from rollscope.config import ModelConfig
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.limits import require_room_for_rows
from rollscope.networks.normalizer import OBS_LIMIT as OBS_LIMIT
from rollscope.networks.previous_step import PreviousStep
from rollscope.spaces import ActionCodec, Columns, ObservationCodec, Spaces

# The rows that sampling sets aside for any policy, before its first step.
FIRST_ROWS = 64


class PolicyOutput(NamedTuple):
    """Actions by row, and what a network computed on the way."""

    action: np.ndarray
    dist_inputs: np.ndarray | None = None
    value: np.ndarray | None = None
    state: np.ndarray | None = None


class Policy:
    """Chooses actions for agents with one pair of spaces."""

    # Whether `choose` needs noise.
    samples = False
    initial_state = np.zeros(0, np.float32)
    previous: PreviousStep | None = None

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        require_room_for_rows(spaces, FIRST_ROWS, "sampling")
        self.spaces, self.config = spaces, config
        self.observations = ObservationCodec(spaces.observation)
        self.actions = ActionCodec(spaces.action, scale=config.scale_actions, shift=config.shift_actions)
        self.distribution = ActionDistribution(spaces.action)
        self.obeys_masks = config.action_masks and self.actions.mask_size > 0

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> PolicyOutput:
        """Return the actions for some rows, whose slots are given in the same order."""
        raise NotImplementedError

    def to_sent(self, action: np.ndarray) -> np.ndarray:
        """Return chosen actions in the env's units."""
        return action

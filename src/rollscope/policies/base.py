"""What the loop asks of a policy: actions for a group of rows."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.batch import Batch, OutputSpec
from rollscope.config import ModelConfig
from rollscope.episode import AgentState
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.limits import require_room_for_rows
from rollscope.networks.previous_step import PreviousStep
from rollscope.spaces import ActionCodec, Columns, ObservationCodec, Spaces

# The rows that sampling sets aside for any policy, before its first step.
FIRST_ROWS = 64
# Starts the names of the columns of a batch's `obs` that hold the global state.
STATE_PREFIX = "state."


class PolicyOutput(NamedTuple):
    """A policy's answer for some rows."""

    action: np.ndarray
    """Shape [rows, action size], before `Policy.to_sent`."""
    outputs: Mapping[str, np.ndarray] = MappingProxyType({})
    """Columns that `Policy.outputs` declares. One that expires may be left out."""
    state: np.ndarray | None = None
    """The recurrent state after this step, shape [rows, state size]."""


class Policy:
    """Chooses actions for agents that share one pair of spaces."""

    samples = False
    """Whether `choose` needs noise to explore."""
    action_dtype: type[np.floating] = np.float64
    """What its actions are stored as."""
    outputs: Mapping[str, OutputSpec] = MappingProxyType({})
    """What it computes beside its actions. The rollout buffer keeps a column for each, in `Batch.outputs`."""
    initial_state = np.zeros(0, np.float32)
    """The recurrent state at the start of a life. It is empty unless the policy is recurrent."""
    previous: PreviousStep | None = None
    """Writes the previous action and reward into a row, if the policy reads those."""
    reads_state = False
    """Whether its value needs the env's global state. Only the rows that are trained on get that."""
    state_codec: ObservationCodec | None = None
    """Stores that state, once `see_state` has been called."""

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        require_room_for_rows(spaces, FIRST_ROWS, "sampling")
        self.spaces = spaces
        self.config = config
        self.observations = ObservationCodec(spaces.observation)
        self.actions = ActionCodec(spaces.action, scale=config.scale_actions, shift=config.shift_actions)
        self.distribution = ActionDistribution(spaces.action)
        self.obeys_masks = config.action_masks and self.actions.mask_size > 0

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        """Return the actions for some rows.

        Args:
            obs: The rows, as `observations` encodes them.
            mask: The legal actions of each row, or None if all are legal.
            state: The recurrent state of each row, or None if the policy has none.
            noise: Random numbers for each row, from `distribution.noise`. None asks for the likeliest actions.
            lives: Whose each row is. Outside the loop there are none, so a network policy must not need them.
        """
        raise NotImplementedError

    def see_state(self, space: gym.Space) -> None:
        """Take the space of the global state, if `reads_state`. Raises ConfigError if it has had another."""

    def fill_missing_outputs(self, batch: Batch) -> None:
        """Fill in the entries of `batch.outputs` that are NaN, with the weights as they are now."""

    # What hooks can ask about each transition of a batch. None means that this policy has no such thing.

    def dist_inputs_of(self, batch: Batch) -> np.ndarray | None:
        """Return the logits, or means and log deviations, that each action was drawn from."""
        return None

    def log_probs_of(self, batch: Batch) -> np.ndarray | None:
        """Return the log-probability of each action."""
        dist_inputs = self.dist_inputs_of(batch)
        if dist_inputs is None:
            return None
        return self.distribution.terms(dist_inputs, batch.action[batch.rows]).log_prob

    def values_of(self, batch: Batch) -> np.ndarray | None:
        """Return the value of each observation that was acted on, in the env's reward units."""
        return None

    def activations_of(self, batch: Batch) -> Mapping[str, np.ndarray]:
        """Return what a user's module exposes in its `activations` dict."""
        return {}

    def to_sent(self, action: np.ndarray) -> np.ndarray:
        """Return chosen actions in the env's units."""
        return action

"""The policy that PPO trains: one network gives both an action distribution and a value."""

from collections.abc import Mapping, Sequence

import numpy as np

from rollscope.batch import Batch, OutputSpec
from rollscope.config import ModelConfig
from rollscope.episode import AgentState
from rollscope.networks.base import Arrays, Sequences
from rollscope.networks.wiring import Wiring
from rollscope.policies.base import PolicyOutput
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import Columns, Spaces

# Its columns in `Batch.outputs`.
# The logits, or means and log deviations, that an action was drawn from, with illegal actions masked.
DIST_INPUTS = "dist_inputs"
# The value of a row, in units of `reward_scale`.
VALUE = "value"

# The names in `Batch.edits` of what hooks may write over, in the env's reward units.
ADVANTAGE = "advantage"
VALUE_TARGET = "value_target"

# The reward scale's name among the weights.
_REWARD_SCALE = "normalizer.reward_scale"


class ActorCriticPolicy(NetworkPolicy):
    """Draws actions from its network's distribution, and keeps that distribution and the value with each row."""

    kind = "actor_critic"

    def __init__(
        self, spaces: Spaces, config: ModelConfig, seed: int = 0, device: str = "cpu", wiring: Wiring | None = None
    ) -> None:
        super().__init__(spaces, config, seed, device, wiring)
        self.outputs = {DIST_INPUTS: OutputSpec((self.distribution.input_size,)), VALUE: OutputSpec((), expires=True)}
        self.reward_scale = 1.0
        """What a reward is divided by for learning, and so the unit of the network's values."""

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        dist_inputs, value, next_state = self.network.act(self.prepare_for_acting(obs), state)
        if mask is not None:
            dist_inputs = self.distribution.mask(dist_inputs, mask)
        outputs = {DIST_INPUTS: dist_inputs}
        if value is not None:
            outputs[VALUE] = value
        return PolicyOutput(self.distribution.sample(dist_inputs, noise), outputs, next_state)

    def fill_missing_outputs(self, batch: Batch) -> None:
        values = batch.outputs[VALUE]
        missing = np.flatnonzero(np.isnan(values))
        if missing.size:
            values[missing], _ = self.predict_values(batch.obs, batch.state, missing)

    def dist_inputs_of(self, batch: Batch) -> np.ndarray:
        return batch.outputs[DIST_INPUTS][batch.rows]

    def values_of(self, batch: Batch) -> np.ndarray | None:
        self.fill_missing_outputs(batch)
        return batch.outputs[VALUE][batch.rows] * self.reward_scale

    def infer_dist_inputs(
        self, prepared_obs: Columns, sequences: Sequences | None, mask: np.ndarray | None
    ) -> np.ndarray:
        """Return the distribution inputs that `choose` would draw from, for a minibatch that has been prepared."""
        dist_inputs = self.network.infer_dist_inputs(prepared_obs, sequences)
        if mask is None:
            return dist_inputs
        return self.distribution.mask(dist_inputs, mask)

    def weights(self) -> Arrays:
        return super().weights() | {_REWARD_SCALE: np.array(self.reward_scale)}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        super().load_weights(weights)
        self.reward_scale = float(weights[_REWARD_SCALE])

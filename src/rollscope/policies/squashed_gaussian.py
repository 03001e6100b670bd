"""The policy that SAC trains: normal draws, squashed by tanh into the action's bounds."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rollscope.batch import Batch
from rollscope.episode import AgentState
from rollscope.networks.squashed_gaussian import SquashedGaussian
from rollscope.policies.base import PolicyOutput
from rollscope.policies.off_policy import OffPolicy
from rollscope.spaces import Columns


class SquashedGaussianPolicy(OffPolicy):
    """Its network gives the mean and the log deviation before the tanh. The network's value is not used."""

    kind = "squashed_gaussian"

    @cached_property
    def squashed(self) -> SquashedGaussian:
        """Its action distribution."""
        return SquashedGaussian(self.distribution)

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        if noise is not None and self._is_warming_up:
            # The error function turns a normal draw into a uniform one on -1..1.
            return PolicyOutput(np.vectorize(math.erf)(noise / math.sqrt(2)).astype(np.float32))
        dist_inputs = self.network.act(self.prepare(obs), None).dist_inputs
        return PolicyOutput(self.squashed.sample(dist_inputs, noise))

    @property
    def _is_warming_up(self) -> bool:
        # Its learner sets `epsilon` from 1 straight to 0.
        return self.epsilon > 0

    def dist_inputs_of(self, batch: Batch) -> np.ndarray:
        dist_inputs, _ = self.infer_rows(batch.obs, batch.rows)
        return dist_inputs

    def log_probs_of(self, batch: Batch) -> np.ndarray:
        if self._is_warming_up:
            return np.full(len(batch), -self.actions.size * math.log(2), np.float32)
        return self.squashed.log_prob(self.dist_inputs_of(batch), batch.action[batch.rows])

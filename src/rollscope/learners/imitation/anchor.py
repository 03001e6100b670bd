"""A fading pull towards the clone that a policy started as, so that its first updates do not wreck it."""

from collections.abc import Mapping

import numpy as np

from rollscope.networks.base import Arrays, Sequences
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import Columns

# How its names start, in a learner's state.
_PREFIX = "anchor."


class Anchor:
    """Keeps a copy of the clone, with the normaliser that it had. A learner adds KL(clone || policy) to its loss."""

    def __init__(self, policy: NetworkPolicy, env_steps: int) -> None:
        """It does not pull until `set`, and then fades until the run has trained for `env_steps`."""
        self.strength = 0.0
        """From 1 down to 0. Each algorithm multiplies it by a weight of its own."""
        self._policy = policy
        self._env_steps = env_steps
        self._clone: NetworkPolicy | None = None

    def set(self) -> None:
        """Pull towards the policy as it is now, at full strength."""
        self._clone = self._policy.frozen_copy()
        self.strength = 1.0

    def fade(self, env_steps: int) -> None:
        """Set the strength for this point of the run."""
        if self._clone is None or env_steps >= self._env_steps:
            self._clone = None
            self.strength = 0.0
        else:
            # A policy's distance from the clone goes by 1 / strength, so most of the time is spent on weak pulls.
            self.strength = (1 - env_steps / self._env_steps) ** 3

    def targets(self, stored_obs: Columns, sequences: Sequences | None = None) -> np.ndarray:
        """Return the clone's distribution inputs for some rows, with no mask. Only while it has some strength."""
        assert self._clone is not None
        return self._clone.network.infer_dist_inputs(self._clone.prepare(stored_obs), sequences)

    def state(self) -> Arrays:
        """Return what a checkpoint keeps, which is nothing once it has faded."""
        if self._clone is None:
            return {}
        return {_PREFIX + name: array for name, array in self._clone.weights().items()}

    def load_state(self, learner_state: Mapping[str, np.ndarray]) -> None:
        """Go on from a learner's state, which includes what `state` returned."""
        own_names = [name for name in learner_state if name.startswith(_PREFIX)]
        self._clone = None
        if own_names:
            self._clone = self._policy.frozen_copy()
            self._clone.load_weights({name.removeprefix(_PREFIX): learner_state[name] for name in own_names})

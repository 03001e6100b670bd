"""A policy's `dist_class`: the core's action distribution, with tensors in and out."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.actions import flat_actions, nested_actions
from rollscope.rllib.data.preprocessing import map_leaves, to_numpy, unbatch


class _Distribution:
    """The distribution that some outputs of a model stand for. `distribution_class` ties it to a policy."""

    _core: NetworkPolicy

    def __init__(self, inputs: Any, model: Any = None, *, greedy: bool = False) -> None:
        self.inputs = inputs
        self._greedy = greedy
        self._rows = to_numpy(inputs).reshape(-1, self._core.distribution.input_size)

    @classmethod
    def from_logits(cls, logits: Any) -> "_Distribution":
        return cls(logits)

    def to_deterministic(self) -> "_Distribution":
        return type(self)(self.inputs, greedy=True)

    def deterministic_sample(self) -> Any:
        return self.to_deterministic().sample()

    def _tensor(self, rows: np.ndarray) -> Tensor:
        """Return an answer for each row as a tensor with the leading axes of `inputs`."""
        return torch.from_numpy(rows.reshape((*self.inputs.shape[:-1], *rows.shape[1:])))

    def sample(self) -> Any:
        distribution = self._core.distribution
        # Seeded from torch, so that `torch.manual_seed` decides the draws as it does in RLlib.
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        noise = None if self._greedy else distribution.noise(rng, len(self._rows))
        sampled = distribution.sample(self._rows, noise)
        return map_leaves(self._tensor, nested_actions(self._core, sampled))

    def logp(self, actions: Any) -> Tensor:
        is_batch = self.inputs.ndim > 1
        flat = flat_actions(self._core, unbatch(actions) if is_batch else [actions])
        return self._tensor(self._core.distribution.terms(self._rows, flat).log_prob)

    def entropy(self) -> Tensor:
        distribution = self._core.distribution
        # `terms` needs actions, though the entropy does not depend on them.
        any_actions = distribution.sample(self._rows, None)
        return self._tensor(distribution.terms(self._rows, any_actions).entropy())


def distribution_class(core: NetworkPolicy) -> type:
    """Return the distribution class of one policy."""
    return type("ActionDistribution", (_Distribution,), {"_core": core})

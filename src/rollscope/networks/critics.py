"""SAC's two Q networks of an observation and an action, each with a target that follows it slowly."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

import numpy as np

from rollscope.networks.adam import Adam
from rollscope.networks.base import Arrays, Optimizer
from rollscope.networks.dense import DenseNetwork
from rollscope.spaces import VECTOR, Columns


class TwinCritics(Protocol):
    """Observations are as `NetworkPolicy.prepare` returns them, actions are in -1..1, and Q-values are [2, rows]."""

    optimizer: Optimizer

    def target_q(self, obs: Columns, actions: np.ndarray) -> np.ndarray:
        """Return the targets' Q-values."""

    def forward(self, obs: Columns, actions: np.ndarray) -> np.ndarray:
        """Return the Q-values, and keep what one call to `backward` or `action_gradient` needs."""

    def backward(self, d_q: np.ndarray) -> None:
        """Compute the gradient of the weights, for `optimizer`."""

    def action_gradient(self, d_q: np.ndarray) -> np.ndarray:
        """Return the gradient of the actions, and leave the weights without one."""

    def move_targets(self, tau: float) -> None:
        """Move each target this share of the way to its critic."""

    def observe_images(self, images: Columns) -> None:
        """Fit the scaling of each image field to some of its rows."""

    def weights(self) -> Arrays:
        """Return a copy of the weights of the critics and their targets."""

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Copy in what `weights` returned. Raises ValueError if the shapes differ."""


class DenseCritics:
    """`TwinCritics` in NumPy: the two towers of one `DenseNetwork`, so that each product serves both."""

    def __init__(
        self, inputs: int, actions: int, hidden: Sequence[int], activation: Literal["tanh", "relu"], seed: int
    ) -> None:
        self._action_columns = slice(inputs, inputs + actions)
        self.network = DenseNetwork(inputs + actions, hidden, [1, 1], activation)
        self.network.initialize(np.random.default_rng(seed), head_gains=[0.1, 0.1])
        self._target = DenseNetwork(inputs + actions, hidden, [1, 1], activation)
        self._target.parameters[:] = self.network.parameters
        self._difference = np.zeros_like(self.network.parameters)
        self.optimizer: Optimizer = Adam(self.network.parameters, self.network.gradient)

    def target_q(self, obs: Columns, actions: np.ndarray) -> np.ndarray:
        return _q_values(self._target, obs, actions)

    def forward(self, obs: Columns, actions: np.ndarray) -> np.ndarray:
        return _q_values(self.network, obs, actions)

    def backward(self, d_q: np.ndarray) -> None:
        self.network.backward((d_q[0, :, None], d_q[1, :, None]))

    def action_gradient(self, d_q: np.ndarray) -> np.ndarray:
        return self.network.input_gradient((d_q[0, :, None], d_q[1, :, None]), self._action_columns)

    def move_targets(self, tau: float) -> None:
        np.subtract(self.network.parameters, self._target.parameters, out=self._difference)
        self._difference *= tau
        self._target.parameters += self._difference

    def observe_images(self, images: Columns) -> None:
        """These critics have no images."""

    def weights(self) -> Arrays:
        return {"online": self.network.parameters.copy(), "target": self._target.parameters.copy()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.network.parameters[:] = weights["online"]
        self._target.parameters[:] = weights["target"]


def _q_values(network: DenseNetwork, obs: Columns, actions: np.ndarray) -> np.ndarray:
    first, second = network.forward(np.concatenate([obs[VECTOR], actions], axis=1))
    return np.concatenate([first.T, second.T])

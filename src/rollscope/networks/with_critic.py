"""A policy's network beside a separate value network, which has inputs of its own."""

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from rollscope.networks.base import Arrays, AuxiliaryBatch, Network, Optimizer, Outputs, Sequences
from rollscope.spaces import Columns

T = TypeVar("T")

# Starts the names of the value network's columns and weights. A user's module may well have a `critic`.
CRITIC = "central_critic."


def for_critic(named: Mapping[str, T]) -> dict[str, T]:
    """Return columns or weights under the names that mark them as the value network's."""
    return {CRITIC + name: value for name, value in named.items()}


def of_critic(named: Mapping[str, T]) -> dict[str, T]:
    """Return the value network's columns or weights, under their own names."""
    return {name.removeprefix(CRITIC): value for name, value in named.items() if name.startswith(CRITIC)}


def _of_actor(named: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in named.items() if not name.startswith(CRITIC)}


class WithCritic:
    """A `Network` that takes its distribution from one network and its values from another, which has no memory."""

    def __init__(self, actor: Network, critic: Network) -> None:
        self.actor = actor
        self.critic = critic
        self.initial_state = actor.initial_state
        self.state_shapes = actor.state_shapes
        self._unused_critic_outputs = np.zeros(0, np.float32)

    def act(self, obs: Columns, state: np.ndarray | None) -> Outputs:
        return self.actor.act(_of_actor(obs), state)._replace(value=None)

    def predict_values(self, obs: Columns, state: np.ndarray | None) -> tuple[np.ndarray, Arrays]:
        unused_values, activations = self.actor.predict_values(_of_actor(obs), state)
        critic_obs = of_critic(obs)
        if not critic_obs:
            # Outside training there is no global state, and only the activations are of use.
            return np.full_like(unused_values, np.nan), activations
        values, _ = self.critic.predict_values(critic_obs, None)
        return values, activations

    def infer_dist_inputs(self, obs: Columns, sequences: Sequences | None) -> np.ndarray:
        return self.actor.infer_dist_inputs(_of_actor(obs), sequences)

    def infer(self, obs: Columns) -> tuple[np.ndarray, np.ndarray]:
        return self.actor.infer(_of_actor(obs))[0], self.critic.infer(of_critic(obs))[1]

    def forward(self, obs: Columns, sequences: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
        dist_inputs, _ = self.actor.forward(_of_actor(obs), sequences)
        self._unused_critic_outputs, values = self.critic.forward(of_critic(obs), None)
        return dist_inputs, values

    def backward(
        self,
        d_dist_inputs: np.ndarray,
        d_values: np.ndarray,
        auxiliary_batch: Callable[[], AuxiliaryBatch] | None = None,
    ) -> float | None:
        self.critic.backward(np.zeros_like(self._unused_critic_outputs), d_values)
        if auxiliary_batch is None:
            return self.actor.backward(d_dist_inputs, np.zeros_like(d_values))

        def actors_batch() -> AuxiliaryBatch:
            batch = auxiliary_batch()
            return batch._replace(next_obs=_of_actor(batch.next_obs))

        return self.actor.backward(d_dist_inputs, np.zeros_like(d_values), actors_batch)

    def needs_first_images(self) -> bool:
        return self.actor.needs_first_images() or self.critic.needs_first_images()

    def observe_images(self, images: Columns) -> None:
        self.actor.observe_images(images)

    def observe_minibatch(self, obs: Columns, sequences: Sequences | None) -> None:
        self.actor.observe_minibatch(_of_actor(obs), sequences)

    def weights(self) -> Arrays:
        return self.actor.weights() | for_critic(self.critic.weights())

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.actor.load_weights(_of_actor(weights))
        self.critic.load_weights(of_critic(weights))
        self.initial_state = self.actor.initial_state


class TwoOptimizers:
    """The `Optimizer` of a `WithCritic`. Each gradient is clipped by itself."""

    def __init__(self, actors: Optimizer, critics: Optimizer) -> None:
        self._actors = actors
        self._critics = critics

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        return math.hypot(self._actors.step(lr, max_norm, eps), self._critics.step(lr, max_norm, eps))

    def state(self) -> Arrays:
        return self._actors.state() | for_critic(self._critics.state())

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._actors.load_state(_of_actor(state))
        self._critics.load_state(of_critic(state))

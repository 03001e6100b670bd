"""PPO's policy under `model.critic`: its value comes from a second network, which sees more than the policy does."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.batch import Batch, pieces, take
from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, brief
from rollscope.networks import build_network
from rollscope.networks.base import Arrays, Network
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.inputs import InputLayout
from rollscope.networks.wiring import Wiring, critic_only_paths, find_critic_wiring
from rollscope.networks.with_critic import WithCritic, for_critic, of_critic
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.policies.base import STATE_PREFIX
from rollscope.policies.network import NetworkPolicy, build_normalizer
from rollscope.spaces import VECTOR, Columns, ObservationCodec, Spaces, from_json, to_json

# The value network is built as a policy's is, and its action head is not used.
_NO_ACTION = gym.Discrete(1)


class CentralCriticPolicy(ActorCriticPolicy):
    """The value network's observation is a tuple of the agent's own and, if there is one, the global state."""

    kind = "actor_central_critic"
    network: WithCritic

    def __init__(
        self, spaces: Spaces, config: ModelConfig, seed: int = 0, device: str = "cpu", wiring: Wiring | None = None
    ) -> None:
        wiring = wiring or find_critic_wiring(spaces, config, state_space=None)
        assert wiring.critic is not None
        parts = [spaces.observation]
        self.reads_state = config.critic == "state"
        self.state_codec = None
        if wiring.critic.state_space is not None:
            self.state_codec = ObservationCodec(from_json(wiring.critic.state_space))
            parts.append(self.state_codec.space)
        critic_wiring = Wiring(wiring.critic.feeds, wiring.robust_normalizer, wiring.shift_actions)
        self._critic_layout = InputLayout(ObservationCodec(gym.Tuple(parts)), critic_wiring)
        self._critic_normalizer = build_normalizer(self._critic_layout, None, config, critic_wiring)

        super().__init__(spaces, config, seed, device, wiring)
        self._acting_codec = self.observations.without(critic_only_paths(spaces.observation, config))
        self.numbers_in_row += sum(column[0].size for column in self._critic_layout.codec.allocate(1).values())

    def _build_network(self, seed: int, device: str) -> Network:
        config = self.config
        # Each network needs one of its two heads, so one tower is enough.
        actor_config = config.replace(share_layers=True) if config.module is None else config
        actor = build_network(self.layout, self.previous, self.distribution, actor_config, seed, device)
        critic_config = ModelConfig(hidden=config.hidden, activation=config.activation, share_layers=True)
        layout = self._critic_layout
        critic_device = device if layout.images else "cpu"
        critic = build_network(layout, None, ActionDistribution(_NO_ACTION), critic_config, seed + 1, critic_device)
        return WithCritic(actor, critic)

    def see_state(self, space: gym.Space) -> None:
        if self.state_codec is None:
            wiring = find_critic_wiring(self.spaces, self.config, space)
            vars(self).update(vars(CentralCriticPolicy(self.spaces, self.config, self.seed, self.device, wiring)))
        elif to_json(space) != to_json(self.state_codec.space):
            raise ConfigError(
                f"The value was trained on the global state {brief(self.state_codec.space, 300)}, and this env has "
                f"{brief(space, 300)}. Train a new run for it."
            )

    def frozen_copy(self) -> NetworkPolicy:
        frozen = super().frozen_copy()
        vars(frozen).update(_critic_normalizer=copy.deepcopy(self._critic_normalizer))
        return frozen

    # Inputs.

    def encode_for_acting(self, observations: Sequence[Any]) -> Columns:
        return self._acting_codec.encode(observations)

    def prepare_for_acting(self, obs: Columns) -> Columns:
        return super().prepare({name: column for name, column in obs.items() if not name.startswith(STATE_PREFIX)})

    def prepare(self, obs: Columns) -> Columns:
        prepared = self.prepare_for_acting(obs)
        if self._lacks_state(obs):
            return prepared
        stored = self._as_critics(obs)
        columns = self._critic_layout.other_columns(stored)
        columns[VECTOR] = self._critic_normalizer.apply(self._critic_layout.vector(stored))
        return prepared | for_critic(columns)

    def _lacks_state(self, obs: Columns) -> bool:
        return self.reads_state and STATE_PREFIX + VECTOR not in obs

    def _as_critics(self, obs: Columns) -> Columns:
        """Return stored rows as the value network's codec would have stored them."""
        vectors = [obs[VECTOR][:, : self.observations.size]]
        images = [obs[field.name] for field in self.observations.images]
        if self.state_codec is not None:
            vectors.append(obs[STATE_PREFIX + VECTOR])
            images += [obs[STATE_PREFIX + field.name] for field in self.state_codec.images]
        codec = self._critic_layout.codec
        columns = {field.name: image for field, image in zip(codec.images, images, strict=True)}
        return columns | {VECTOR: np.concatenate(vectors, axis=1, dtype=codec.dtype)}

    @property
    def needs_first_batch(self) -> bool:
        return super().needs_first_batch or self._critic_normalizer.needs_first_batch

    def fit_input_scaling(self, obs: Columns, rows: np.ndarray) -> None:
        super().fit_input_scaling(obs, rows)
        layout = self._critic_layout
        if self._critic_normalizer.active:
            parts = pieces(len(rows), self.numbers_in_row)
            self._critic_normalizer.update(layout.vector(self._as_critics(take(obs, rows[part]))) for part in parts)
        if layout.images:
            self.network.critic.observe_images(layout.other_columns(self._as_critics(obs)))

    def values_of(self, batch: Batch) -> np.ndarray | None:
        return None if self._lacks_state(batch.obs) else super().values_of(batch)

    # Weights.

    def weights(self) -> Arrays:
        return super().weights() | for_critic(self._critic_normalizer.state())

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        super().load_weights(weights)
        self._critic_normalizer.load_state(of_critic(weights))

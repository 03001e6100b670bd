"""A policy that acts by a neural network, and the snapshot from which another process rebuilds it."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollscope.batch import PIECE_NUMBERS, pieces, take
from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, suggest
from rollscope.networks import build_network
from rollscope.networks.base import Arrays
from rollscope.networks.inputs import InputLayout
from rollscope.networks.limits import idle_settings
from rollscope.networks.normalizer import OBS_LIMIT as OBS_LIMIT
from rollscope.networks.normalizer import Normalizer, RobustNormalizer
from rollscope.networks.previous_step import PreviousStep
from rollscope.networks.wiring import Wiring, describe_wiring, find_wiring
from rollscope.policies.base import Policy, PolicyOutput
from rollscope.spaces import VECTOR, ActionCodec, Columns, ObservationCodec, Spaces

_PREDICT_ROWS = 512


@dataclass(frozen=True)
class PolicySnapshot:
    """All that is needed to build a network policy in another process, or from a checkpoint."""

    spaces: Spaces
    config: ModelConfig
    weights: Arrays
    # A user's module may hold random constants that are not among its weights.
    seed: int = 0
    # None stands for the wiring that a new policy would get.
    wiring: Wiring | None = None


class NetworkPolicy(Policy):
    """A network with its observation normaliser. The same seed gives the same first weights in any process."""

    samples = True

    def __init__(
        self, spaces: Spaces, config: ModelConfig, seed: int = 0, device: str = "cpu", wiring: Wiring | None = None
    ) -> None:
        super().__init__(spaces, config)
        self._seed, self._device = seed, device
        self.wiring = wiring or find_wiring(spaces, config)
        self.actions = ActionCodec(spaces.action, scale=config.scale_actions, shift=self.wiring.shift_actions)
        if config.previous:
            self.previous = PreviousStep(self.actions, config.previous, self.observations.size)
            self.observations = ObservationCodec(spaces.observation, self.previous.size)
        self._layout = InputLayout(self.observations, self.wiring)
        self.network = build_network(self._layout, self.previous, self.distribution, config, seed, device)
        self.initial_state = self.network.initial_state
        self.normalizer = self._new_normalizer()
        # What a reward is divided by for learning, and so the unit of the network's values.
        self.reward_scale = 1.0
        # How many numbers one stored observation has.
        self._row_size = self.observations.width + sum(math.prod(f.space.shape) for f in self.observations.images)

    def _new_normalizer(self) -> Normalizer:
        measured = self._layout.measurements()
        if self.previous:
            measured[self._layout.moved(self.previous.reward)] = True
        kind = RobustNormalizer if self.wiring.robust_normalizer else Normalizer
        return kind(measured & self.config.normalize_obs, self._layout.raw(), self.observations.dtype)

    @classmethod
    def restore(cls, snapshot: PolicySnapshot, device: str = "cpu") -> "NetworkPolicy":
        """Build the policy that a snapshot was taken of."""
        policy = cls(snapshot.spaces, snapshot.config, snapshot.seed, device, snapshot.wiring)
        policy.take_over(snapshot)
        return policy

    def take_over(self, snapshot: PolicySnapshot) -> None:
        """Act from now on as a saved policy did. Raises ConfigError if its weights do not fit this one's network."""
        if not self.is_built_as(snapshot):
            if len(snapshot.wiring.feeds if snapshot.wiring else self.wiring.feeds) != len(self.wiring.feeds):
                raise ConfigError(f"The saved policy observes {snapshot.spaces[0]}, and this one {self.spaces[0]}.")
            rebuilt = NetworkPolicy(self.spaces, self.config, snapshot.seed, self._device, snapshot.wiring)
            rebuilt.check_weights(snapshot.weights)
            # Learners, actors and sampling hold this very object. How rows are stored does not depend on the wiring.
            vars(self).update(vars(rebuilt))
        self.check_weights(snapshot.weights)
        self.load_weights(snapshot.weights)

    def is_built_as(self, snapshot: PolicySnapshot) -> bool:
        """Say whether loading a snapshot's weights is enough to act as it did."""
        same_constants = self.config.module is None or snapshot.seed == self._seed
        return same_constants and snapshot.wiring in (None, self.wiring)

    def snapshot(self) -> PolicySnapshot:
        """Return a copy that can be sent or saved."""
        return PolicySnapshot(self.spaces, self.config, self.weights(), self._seed, self.wiring)

    def describe_inputs(self) -> str:
        """Return one line that says how each field of the observation is fed."""
        return describe_wiring(self.spaces, self.wiring)

    def idle_settings(self) -> dict[str, str]:
        """Return the `model` settings that have been changed though this policy has no use for them, with reasons."""
        return idle_settings(self.spaces, self.config, self.wiring, recurrent=self.initial_state.size > 0)

    def weights(self) -> Arrays:
        """Return a copy of the network's weights and of the normalisers that they depend on."""
        scale = {"normalizer.reward_scale": np.array(self.reward_scale)}
        return self.network.weights() | self.normalizer.state() | scale

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take all that `weights` returned."""
        self.network.load_weights(weights)
        self.initial_state = self.network.initial_state
        self.normalizer.load(weights)
        self.reward_scale = float(weights["normalizer.reward_scale"])

    def check_weights(self, weights: Mapping[str, Any]) -> None:
        """Refuse weights that this policy has no place for."""
        own = self.weights()
        for name, array in weights.items():
            if name not in own:
                raise ConfigError(f"The policy has no weights named {name!r}. {suggest(name, own)}")
            if np.shape(array) != own[name].shape:
                raise ConfigError(
                    f"The weights {name!r} have shape {np.shape(array)}, but the policy's have {own[name].shape}. "
                    "The spaces and the model settings must be those that the weights were trained with."
                )
            if not np.isfinite(array).all():
                raise ConfigError(f"The weights {name!r} hold NaN or infinity.")

    @property
    def needs_first_batch(self) -> bool:
        """Whether nothing is known yet of the inputs' units, so that `observe` should come before learning."""
        return self.normalizer.needs_first_batch or self.network.needs_first_pictures()

    def observe(self, obs: Columns, rows: np.ndarray) -> None:
        """Fit the scaling of the inputs to some stored rows. Only the trainer does so, and never within an update."""
        if self.normalizer.active:
            parts = pieces(len(rows), self._row_size)
            self.normalizer.update(self._layout.vector(take(obs, rows[part])) for part in parts)
        if self.wiring.has_pictures:
            self.network.observe_pictures(self._layout.other_columns(obs))

    def prepare(self, obs: Columns) -> Columns:
        """Return stored observations as the network takes them."""
        if self._layout.is_as_stored:
            return {VECTOR: self.normalizer.apply(obs[VECTOR])} if self.normalizer.active else obs
        columns = self._layout.other_columns(obs)
        columns[VECTOR] = self.normalizer.apply(self._layout.vector(obs))
        return columns

    def reader(self, obs: Columns) -> Callable[[np.ndarray], Columns]:
        """Return a function from row numbers to prepared rows. Small batches are prepared once, and large by demand."""
        if len(obs[VECTOR]) * self._row_size > PIECE_NUMBERS:
            return lambda rows: self.prepare(take(obs, rows))
        return functools.partial(take, self.prepare(obs))

    # The RLlib front repeats the normaliser in torch.
    @property
    def _normalizes(self) -> bool:
        return self.normalizer.active

    @property
    def _shift(self) -> np.ndarray:
        return self.normalizer.shift.astype(np.float32)

    @property
    def _gain(self) -> np.ndarray:
        return self.normalizer.gain.astype(np.float32)

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> PolicyOutput:
        dist_inputs, value, after = self.network.act(self.prepare(obs), state)
        if mask is not None:
            dist_inputs = self.distribution.mask(dist_inputs, mask)
        return PolicyOutput(self.distribution.sample(dist_inputs, noise), dist_inputs, value, after)

    def predict(self, obs: Columns, state: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """Return the values and activations of some stored rows, a bounded number at a time."""
        recurrent = self.initial_state.size > 0
        count = max(math.ceil(len(rows) / _PREDICT_ROWS), len(pieces(len(rows), self._layout.width)))
        parts = [
            self.network.predict(self.prepare(take(obs, some)), state[some] if recurrent else None)
            for some in np.array_split(rows, count)
        ]
        values, named = zip(*parts, strict=True)
        return np.concatenate(values), {name: np.concatenate([each[name] for each in named]) for name in named[0]}

    def to_sent(self, action: np.ndarray) -> np.ndarray:
        return self.actions.to_sent(action)

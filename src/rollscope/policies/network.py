"""What all policies with a network share: their inputs, their normaliser and their weights."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from rollscope.batch import PIECE_NUMBERS, Batch, pieces, take
from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, suggest
from rollscope.networks import build_network
from rollscope.networks.base import Arrays, Network
from rollscope.networks.inputs import InputLayout
from rollscope.networks.normalizer import Normalizer, RobustNormalizer
from rollscope.networks.previous_step import PreviousStep
from rollscope.networks.unused_settings import find_unused_settings
from rollscope.networks.wiring import Wiring, describe_wiring, find_wiring
from rollscope.policies.base import Policy
from rollscope.spaces import VECTOR, ActionCodec, Columns, ObservationCodec, Spaces

# From the numbers of some stored rows to those rows as the network takes them.
RowReader = Callable[[np.ndarray], Columns]

_MAX_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class PolicySnapshot:
    """All that is needed to build a network policy in another process, or from a checkpoint. See `restore_policy`."""

    kind: str
    """The `kind` of the policy's class."""
    spaces: Spaces
    config: ModelConfig
    weights: Arrays
    seed: int
    """What the policy was built with. A user's module may hold random constants that are not among its weights."""
    wiring: Wiring


def build_normalizer(
    layout: InputLayout, previous: PreviousStep | None, config: ModelConfig, wiring: Wiring
) -> Normalizer:
    """Return a new normaliser for a network's vector."""
    is_measurement = layout.measurement_mask()
    if previous:
        is_measurement[layout.span_of_spare(previous.reward)] = True
    if not config.normalize_obs:
        is_measurement[:] = False
    if wiring.robust_normalizer:
        # It works in the stored dtype, since float32 could lose the differences between large values.
        return RobustNormalizer(is_measurement, layout.raw_mask(), layout.codec.dtype)
    return Normalizer(is_measurement, layout.raw_mask())


class NetworkPolicy(Policy):
    """A network with its observation normaliser. The same seed gives the same first weights in any process.

    A subclass says in `choose` how its outputs become actions.
    """

    kind: ClassVar[str]
    """The name that checkpoints store. `policies/kinds.py` finds the class by it."""
    samples = True
    action_dtype = np.float32

    def __init__(
        self, spaces: Spaces, config: ModelConfig, seed: int = 0, device: str = "cpu", wiring: Wiring | None = None
    ) -> None:
        """Build the policy. Without a `wiring`, one is found from the spaces and the settings."""
        super().__init__(spaces, config)
        self.seed = seed
        self.device = device
        self.wiring = wiring or find_wiring(spaces, config)
        self.actions = ActionCodec(spaces.action, scale=config.scale_actions, shift=self.wiring.shift_actions)
        if config.previous:
            self.previous = PreviousStep(self.actions, config.previous, self.observations.size)
            self.observations = ObservationCodec(spaces.observation, self.previous.size)
        self.layout = InputLayout(self.observations, self.wiring)
        self.network = self._build_network(seed, device)
        self.initial_state = self.network.initial_state
        self.normalizer = build_normalizer(self.layout, self.previous, config, self.wiring)
        image_numbers = sum(math.prod(image.space.shape) for image in self.observations.images)
        # Sets how many rows can be prepared at once, within bounded memory.
        self.numbers_in_row = self.observations.width + image_numbers

    def _build_network(self, seed: int, device: str) -> Network:
        """Return a new network that takes the inputs of `self.layout`."""
        return build_network(self.layout, self.previous, self.distribution, self.config, seed, device)

    def copy_network(self) -> Network:
        """Return a second network with the same weights, such as a learner's target."""
        network = self._build_network(self.seed, self.device)
        if self.config.module is not None:
            # The user's factory may hand out layers that it has handed out before.
            network = copy.deepcopy(network)
        network.load_weights(self.network.weights())
        return network

    def frozen_copy(self) -> "NetworkPolicy":
        """Return a policy that acts as this one does now, whatever happens to this one later."""
        frozen = copy.copy(self)
        frozen.network = self.copy_network()
        frozen.normalizer = copy.deepcopy(self.normalizer)
        return frozen

    def to_sent(self, action: np.ndarray) -> np.ndarray:
        return self.actions.to_sent(action)

    # Inputs.

    def prepare(self, obs: Columns) -> Columns:
        """Return stored observations as the network takes them."""
        if self.layout.is_as_stored:
            return {VECTOR: self.normalizer.apply(obs[VECTOR])} if self.normalizer.active else obs
        columns = self.layout.other_columns(obs)
        columns[VECTOR] = self.normalizer.apply(self.layout.vector(obs))
        return columns

    def prepare_for_acting(self, obs: Columns) -> Columns:
        """Return stored observations as the network takes them when no value is wanted."""
        return self.prepare(obs)

    def encode_for_acting(self, observations: Sequence[Any]) -> Columns:
        """Return some observations as stored rows. They may lack the fields that only a central critic sees."""
        return self.observations.encode(observations)

    def row_reader(self, obs: Columns) -> RowReader:
        """Return a function from row numbers to prepared rows. Only a small batch is prepared in advance."""
        if len(obs[VECTOR]) * self.numbers_in_row > PIECE_NUMBERS:
            return lambda rows: self.prepare(take(obs, rows))
        return functools.partial(take, self.prepare(obs))

    @property
    def needs_first_batch(self) -> bool:
        """Whether nothing is known yet of the inputs' units, so that `fit_input_scaling` must precede learning."""
        return self.normalizer.needs_first_batch or self.network.needs_first_images()

    def fit_input_scaling(self, obs: Columns, rows: np.ndarray) -> None:
        """Fit the scaling of the inputs to some stored rows. Only the trainer does so, and never within an update."""
        if self.normalizer.active:
            parts = pieces(len(rows), self.numbers_in_row)
            self.normalizer.update(self.layout.vector(take(obs, rows[part])) for part in parts)
        if self.wiring.has_images:
            self.network.observe_images(self.layout.other_columns(obs))

    def describe_inputs(self) -> str:
        """Return one line that says how each field of the observation is fed."""
        return describe_wiring(self.spaces, self.wiring)

    def unused_settings(self) -> dict[str, str]:
        """Return the `model` settings that have been changed though this policy has no use for them, with reasons."""
        return find_unused_settings(self.spaces, self.config, self.wiring, recurrent=self.initial_state.size > 0)

    # Stored rows, a bounded number at a time, so that a large batch needs little more memory.

    def _split_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        part_count = max(math.ceil(len(rows) / _MAX_ROWS_AT_ONCE), len(pieces(len(rows), self.layout.width)))
        return np.array_split(rows, part_count)

    def predict_values(self, obs: Columns, state: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """Return the values of some stored rows, and the activations that a user's module exposes for them."""
        is_recurrent = self.initial_state.size > 0
        values = []
        activations = []
        for part in self._split_rows(rows):
            part_state = state[part] if is_recurrent else None
            part_values, part_activations = self.network.predict_values(self.prepare(take(obs, part)), part_state)
            values.append(part_values)
            activations.append(part_activations)
        joined_activations = {}
        for name in activations[0]:
            joined_activations[name] = np.concatenate([part[name] for part in activations])
        return np.concatenate(values), joined_activations

    def infer_rows(self, obs: Columns, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return both outputs of a network that is not recurrent, for some stored rows."""
        parts = [self.network.infer(self.prepare(take(obs, part))) for part in self._split_rows(rows)]
        dist_inputs, values = zip(*parts, strict=True)
        return np.concatenate(dist_inputs), np.concatenate(values)

    def activations_of(self, batch: Batch) -> Arrays:
        if not len(batch):
            return {}
        _, activations = self.predict_values(batch.obs, batch.state, batch.rows)
        return activations

    # Weights.

    def weights(self) -> Arrays:
        """Return a copy of the network's weights and of the normalisers that they depend on."""
        return self.network.weights() | self.normalizer.state()

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Replace the weights with a whole set, as `weights` returns it."""
        self.network.load_weights(weights)
        self.initial_state = self.network.initial_state
        self.normalizer.load_state(weights)

    def check_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Raise ConfigError for weights that this policy has no place for."""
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

    def snapshot(self) -> PolicySnapshot:
        """Return a copy that can be sent or saved."""
        return PolicySnapshot(self.kind, self.spaces, self.config, self.weights(), self.seed, self.wiring)

    def is_built_as(self, snapshot: PolicySnapshot) -> bool:
        """Say whether loading a snapshot's weights is enough to act as it did."""
        has_same_constants = self.config.module is None or snapshot.seed == self.seed
        return has_same_constants and snapshot.kind == self.kind and snapshot.wiring == self.wiring

    def take_over(self, snapshot: PolicySnapshot) -> None:
        """Act from now on as a saved policy did. Raises ConfigError if its weights do not fit this one's network.

        If it was built in another way, `network` and `normalizer` are replaced by new objects. So whatever holds on to
        those, as an optimiser does, must check that they are still the policy's.
        """
        if not self.is_built_as(snapshot):
            self._rebuild_as(snapshot)
        self.check_weights(snapshot.weights)
        self.load_weights(snapshot.weights)

    def _rebuild_as(self, snapshot: PolicySnapshot) -> None:
        if snapshot.kind != self.kind:
            raise ConfigError(f"The saved policy is of the kind {snapshot.kind!r}, and this one {self.kind!r}.")
        if len(snapshot.wiring.feeds) != len(self.wiring.feeds):
            raise ConfigError(
                f"The saved policy observes {snapshot.spaces.observation}, and this one {self.spaces.observation}."
            )
        rebuilt = type(self)(self.spaces, self.config, snapshot.seed, self.device, snapshot.wiring)
        rebuilt.check_weights(snapshot.weights)
        # Learners, actors and sampling hold this very object. How rows are stored does not depend on the wiring.
        vars(self).update(vars(rebuilt))

"""Policies as the loop uses them: from a group of rows to their actions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rollscope.batch import LIVES_PER_ENV, take
from rollscope.config import ModelConfig
from rollscope.distributions import ActionDistribution
from rollscope.episode import Slot
from rollscope.errors import ConfigError, EnvError, suggest
from rollscope.moments import Moments
from rollscope.networks import build_network
from rollscope.networks.base import Arrays
from rollscope.previous_step import PreviousStep
from rollscope.references import parameters
from rollscope.spaces import VECTOR, ActionCodec, Columns, ObservationCodec, Spaces

# Normalised observations are clipped to this many deviations.
OBS_LIMIT = np.float32(10.0)
_PREDICT_ROWS = 512


class Choice(NamedTuple):
    """Actions by row, and what a network computed on the way."""

    action: np.ndarray
    dist_inputs: np.ndarray | None = None
    value: np.ndarray | None = None
    state: np.ndarray | None = None


class Policy:
    """Chooses actions for agents with one pair of spaces."""

    # Whether `choose` needs noise.
    samples = False
    initial_state = np.zeros(0, np.float32)
    previous: PreviousStep | None = None

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        self.spaces, self.config = spaces, config
        self.observations = ObservationCodec(spaces.observation)
        self.actions = ActionCodec(spaces.action, scale=config.scale_actions)
        self.distribution = ActionDistribution(spaces.action)
        self.obeys_masks = config.action_masks and self.actions.mask_size > 0

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> Choice:
        """Return the actions for some rows, whose slots are given in the same order."""
        raise NotImplementedError

    def to_sent(self, action: np.ndarray) -> np.ndarray:
        """Return chosen actions in the env's units."""
        return action


@dataclass(frozen=True)
class Snapshot:
    """All that is needed to build a network policy in another process, or from a checkpoint."""

    spaces: Spaces
    config: ModelConfig
    weights: Arrays
    # A user's module may hold random constants that are not among its weights.
    seed: int = 0


class NetworkPolicy(Policy):
    """A network with its observation normaliser. The same seed gives the same first weights in any process."""

    samples = True

    def __init__(self, spaces: Spaces, config: ModelConfig, seed: int = 0, device: str = "cpu") -> None:
        super().__init__(spaces, config)
        if config.previous:
            self.previous = PreviousStep(self.actions, config.previous, self.observations.size)
            self.observations = ObservationCodec(spaces.observation, self.previous.size)
        self.network = build_network(spaces, self.observations, self.previous, config, seed, device)
        self.initial_state, self._seed = self.network.initial_state, seed
        # What a reward is divided by for learning, and so the unit of the network's values.
        self.reward_scale = 1.0
        self._normalized = self.observations.continuous() & config.normalize_obs
        if self.previous:
            self._normalized[self.previous.reward] = config.normalize_obs
        self.obs_moments = Moments(self._normalized.shape)
        self._refresh_normalizer()

    @classmethod
    def restore(cls, snapshot: Snapshot, device: str = "cpu") -> "NetworkPolicy":
        """Undo `snapshot`."""
        policy = cls(snapshot.spaces, snapshot.config, snapshot.seed, device)
        policy.take_over(snapshot)
        return policy

    def take_over(self, snapshot: Snapshot) -> None:
        """Act from now on as a saved policy did. Raises ConfigError if its weights do not fit this one's network."""
        self.check_weights(snapshot.weights)
        self.load_weights(snapshot.weights)

    def snapshot(self) -> Snapshot:
        """Return a copy that can be sent or saved."""
        return Snapshot(self.spaces, self.config, self.weights(), self._seed)

    def weights(self) -> Arrays:
        """Return a copy of the network's weights and of the normalisers that they depend on."""
        scale = {"normalizer.reward_scale": np.array(self.reward_scale)}
        return self.network.weights() | self.obs_moments.state("normalizer.obs") | scale

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Undo `weights`."""
        self.network.load_weights(weights)
        self.initial_state = self.network.initial_state
        self.obs_moments.load("normalizer.obs", weights)
        self.reward_scale = float(weights["normalizer.reward_scale"])
        self._refresh_normalizer()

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

    def observe(self, vectors: np.ndarray) -> None:
        """Update the normaliser. Only the trainer does so, between one update and the next sample."""
        if self._normalized.any():
            self.obs_moments.update(vectors)
            self._refresh_normalizer()

    def _refresh_normalizer(self) -> None:
        moments, chosen = self.obs_moments, self._normalized
        self._normalizes = bool(chosen.any())
        self._shift = np.where(chosen, moments.mean, 0.0).astype(np.float32)
        self._gain = np.where(chosen, (moments.variance + 1e-8) ** -0.5, 1.0).astype(np.float32)

    def prepare(self, obs: Columns) -> Columns:
        """Return stored observations as the network takes them."""
        if not self._normalizes:
            return obs
        vector = obs[VECTOR] - self._shift
        vector *= self._gain
        return {**obs, VECTOR: np.minimum(np.maximum(vector, -OBS_LIMIT, out=vector), OBS_LIMIT, out=vector)}

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> Choice:
        dist_inputs, value, after = self.network.act(self.prepare(obs), state)
        if mask is not None:
            dist_inputs = self.distribution.mask(dist_inputs, mask)
        return Choice(self.distribution.sample(dist_inputs, noise), dist_inputs, value, after)

    def predict(self, obs: Columns, state: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """Return the values and activations of some stored rows, a bounded number at a time."""
        recurrent = self.initial_state.size > 0
        parts = [
            self.network.predict(self.prepare(take(obs, some)), state[some] if recurrent else None)
            for some in np.array_split(rows, math.ceil(len(rows) / _PREDICT_ROWS))
        ]
        values, named = zip(*parts, strict=True)
        return np.concatenate(values), {name: np.concatenate([each[name] for each in named]) for name in named[0]}

    def to_sent(self, action: np.ndarray) -> np.ndarray:
        return self.actions.to_sent(action)


class ScriptedPolicy(Policy):
    """A user's function of the raw observation."""

    def __init__(self, spaces: Spaces, config: ModelConfig, function: Callable[..., Any]) -> None:
        super().__init__(spaces, config)
        self._function = function
        self._extras = [name for name in list(parameters(function))[1:] if name in ("agent", "info", "episode")]

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> Choice:
        return Choice(np.array([self._ask(slot) for slot in slots]))

    def _ask(self, slot: Slot) -> np.ndarray:
        try:
            return self.actions.flatten(self._function(slot.obs, **{key: getattr(slot, key) for key in self._extras}))
        except Exception as error:
            episode, name = slot.episode, getattr(self._function, "__name__", "function")
            error.add_note(
                f"Raised by the policy {slot.policy!r} ({name}) for agent {slot.agent!r}: "
                f"env {episode.env_index}, episode {episode.id}, step {episode.length}."
            )
            raise


class RandomPolicy(Policy):
    """Uniform over legal choices and within bounds; normal where a Box has none."""

    samples = True

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__(spaces, config.replace(scale_actions=True))
        self._uniform = self.actions.bounded_box

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> Choice:
        inputs = np.zeros((len(slots), self.distribution.input_size), np.float32)
        action = self.distribution.sample(inputs if mask is None else self.distribution.mask(inputs, mask), noise)
        if self._uniform.any():
            # The error function turns a normal draw into a uniform one on -1..1.
            action = np.where(self._uniform, np.vectorize(math.erf)(action / math.sqrt(2)), action)
        return Choice(self.actions.to_sent(action))


class PlaybackPolicy(Policy):
    """Gives each life, in order of birth, the actions that were recorded for it."""

    def __init__(self, spaces: Spaces, config: ModelConfig, tapes: Sequence[np.ndarray]) -> None:
        super().__init__(spaces, config)
        self._tapes = tapes

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> Choice:
        try:
            places = [(slot.life % LIVES_PER_ENV, slot.steps + len(slot.earned)) for slot in slots]
            return Choice(np.array([self._tapes[life][step] for life, step in places]))
        except IndexError:
            raise TapeEnded("The env asked for an action that the recorded episode never took.") from None


class TapeEnded(EnvError):
    """A replay has gone a different way from its recording."""

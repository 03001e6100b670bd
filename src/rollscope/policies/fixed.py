"""Policies that do not learn: a user's function, random play, and recorded actions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rollscope.batch import LIVES_PER_ENV
from rollscope.config import ModelConfig
from rollscope.episode import Life
from rollscope.errors import EnvError
from rollscope.networks.normalizer import OBS_LIMIT as OBS_LIMIT
from rollscope.policies.base import Policy, PolicyOutput
from rollscope.spaces import Columns, Spaces
from rollscope.utils.imports import parameters


class ScriptedPolicy(Policy):
    """A user's function of the raw observation."""

    def __init__(self, spaces: Spaces, config: ModelConfig, function: Callable[..., Any]) -> None:
        super().__init__(spaces, config)
        self._function = function
        self._extras = [name for name in list(parameters(function))[1:] if name in ("agent", "info", "episode")]

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> PolicyOutput:
        return PolicyOutput(np.array([self._ask(slot) for slot in slots]))

    def _ask(self, slot: Life) -> np.ndarray:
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
    ) -> PolicyOutput:
        inputs = np.zeros((len(slots), self.distribution.input_size), np.float32)
        action = self.distribution.sample(inputs if mask is None else self.distribution.mask(inputs, mask), noise)
        if self._uniform.any():
            # The error function turns a normal draw into a uniform one on -1..1.
            action = np.where(self._uniform, np.vectorize(math.erf)(action / math.sqrt(2)), action)
        return PolicyOutput(self.actions.to_sent(action))


class PlaybackPolicy(Policy):
    """Gives each life, in order of birth, the actions that were recorded for it."""

    def __init__(self, spaces: Spaces, config: ModelConfig, tapes: Sequence[np.ndarray]) -> None:
        super().__init__(spaces, config)
        self._tapes = tapes

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> PolicyOutput:
        try:
            places = [(slot.life % LIVES_PER_ENV, slot.steps + len(slot.earned)) for slot in slots]
            return PolicyOutput(np.array([self._tapes[life][step] for life, step in places]))
        except IndexError:
            raise ReplayDiverged("The env asked for an action that the recorded episode never took.") from None


class ReplayDiverged(EnvError):
    """A replay has gone a different way from its recording."""

"""Policies that do not learn: a user's function, random play, and recorded actions."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rollscope.config import ModelConfig
from rollscope.episode import AgentState
from rollscope.errors import EnvError
from rollscope.policies.base import Policy, PolicyOutput
from rollscope.spaces import Columns, Spaces
from rollscope.utils.imports import parameters

# What a user's function may name after the observation. Each is an attribute of `AgentState`.
_OPTIONAL_ARGUMENTS = ("agent", "info", "episode")


class ScriptedPolicy(Policy):
    """A user's function of the raw observation."""

    def __init__(self, spaces: Spaces, config: ModelConfig, function: Callable[..., Any], role: str = "") -> None:
        """`role` is what errors call it, if it is not the policy of the lives that it is asked about."""
        super().__init__(spaces, config)
        self._function = function
        self._role = role
        later_parameters = list(parameters(function))[1:]
        self._named_arguments = [name for name in later_parameters if name in _OPTIONAL_ARGUMENTS]

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        return PolicyOutput(np.array([self._ask(life) for life in lives]))

    def _ask(self, life: AgentState) -> np.ndarray:
        arguments = {name: getattr(life, name) for name in self._named_arguments}
        try:
            return self.actions.flatten(self._function(life.obs, **arguments))
        except Exception as error:
            episode = life.episode
            assert episode is not None
            function_name = getattr(self._function, "__name__", "function")
            role = self._role or f"the policy {life.policy!r}"
            error.add_note(
                f"Raised by {role} ({function_name}) for agent {life.agent!r}: "
                f"env {episode.env_index}, episode {episode.id}, step {episode.length}."
            )
            raise


class RandomPolicy(Policy):
    """Uniform over legal choices and within bounds; normal where a Box has no bounds."""

    samples = True

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__(spaces, config.replace(scale_actions=True))

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        # Zeros give equal logits, and standard normals.
        dist_inputs = np.zeros((len(lives), self.distribution.input_size), np.float32)
        if mask is not None:
            dist_inputs = self.distribution.mask(dist_inputs, mask)
        action = self.distribution.sample(dist_inputs, noise)
        is_bounded = self.actions.bounded_box
        if is_bounded.any():
            # The error function turns a normal draw into a uniform one on -1..1.
            uniform = np.vectorize(math.erf)(action / math.sqrt(2))
            action = np.where(is_bounded, uniform, action)
        return PolicyOutput(self.actions.to_sent(action))


class ReplayDiverged(EnvError):
    """A replay has gone a different way from the episode that was recorded."""


class PlaybackPolicy(Policy):
    """Gives each life the actions that were recorded for it."""

    def __init__(self, spaces: Spaces, config: ModelConfig, actions_by_life: Sequence[np.ndarray]) -> None:
        """`actions_by_life` has each life's actions, in order of arrival."""
        super().__init__(spaces, config)
        self._actions_by_life = actions_by_life
        self._steps_by_life: Counter[int] = Counter()

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        return PolicyOutput(np.array([self._next_action(life.number_in_env) for life in lives]))

    def _next_action(self, life_number: int) -> np.ndarray:
        step = self._steps_by_life[life_number]
        self._steps_by_life[life_number] += 1
        try:
            return self._actions_by_life[life_number][step]
        except IndexError:
            raise ReplayDiverged("The env asked for an action that the recorded episode never took.") from None

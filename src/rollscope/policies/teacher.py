"""What stands beside a policy, says what it would do in the policy's place, and may act instead."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from rollscope.episode import AgentState
from rollscope.errors import EnvError, brief
from rollscope.policies.base import Policy
from rollscope.policies.fixed import RandomPolicy, ScriptedPolicy
from rollscope.policies.network import NetworkPolicy
from rollscope.utils.seeding import derive

# The column in `Batch.outputs` that holds the action to be cloned, in the policy's own units.
LABEL = "label"


class Teacher(Protocol):
    """Is asked once about each row of one policy, in order, whoever then acts."""

    def label(self, lives: Sequence[AgentState], mask: np.ndarray | None) -> np.ndarray:
        """Return an action for each life, in the policy's own units, shape [rows, action size]."""

    def acts(self) -> bool:
        """Say whether the envs get the actions that `label` has just returned, and not the policy's."""


class FunctionTeacher:
    """The `Teacher` that is the function in `imitate.source`."""

    def __init__(self, student: Policy, function: Callable[..., Any], acts: Callable[[], bool]) -> None:
        """`acts` says whether the envs get the function's actions at present, and not the student's."""
        self._acts = acts
        self._student = student
        self._script = ScriptedPolicy(student.spaces, student.config, function, role="imitate.source")

    def acts(self) -> bool:
        return self._acts()

    def label(self, lives: Sequence[AgentState], mask: np.ndarray | None) -> np.ndarray:
        actions = self._student.actions
        sent = self._script.choose({}, mask, None, None, lives).action
        labels = actions.to_sampled(sent)
        if mask is not None:
            for row in actions.illegal_rows(labels, mask):
                life = lives[row]
                assert life.episode is not None
                raise EnvError(
                    f"imitate.source chose {brief(sent[row].tolist())}, which the action mask does not allow, for "
                    f"agent {life.agent!r} in episode {life.episode.id}, step {life.episode.length}."
                )
        return labels


class RandomOpening:
    """A `Teacher` for one episode, whose first steps it takes at random. The seed decides them, whoever plays."""

    def __init__(self, policy: Policy, steps: int) -> None:
        self._policy = policy
        self._random = RandomPolicy(policy.spaces, policy.config)
        self._steps = steps
        self._is_opening = True

    def acts(self) -> bool:
        return self._is_opening

    def label(self, lives: Sequence[AgentState], mask: np.ndarray | None) -> np.ndarray:
        episode = lives[0].episode
        assert episode is not None
        self._is_opening = episode.length < self._steps
        if not self._is_opening:
            return np.zeros((len(lives), self._policy.actions.size))
        seeds = [derive("opening", episode.seed or 0, episode.length, life.number_in_env) for life in lives]
        noise = np.concatenate([self._random.distribution.noise(np.random.default_rng(seed), 1) for seed in seeds])
        sent = self._random.choose({}, mask, None, noise, lives).action
        return self._policy.actions.to_sampled(sent) if isinstance(self._policy, NetworkPolicy) else sent

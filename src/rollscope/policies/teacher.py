"""A user's function that labels a learned policy's rows with what it would do there."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rollscope.episode import AgentState
from rollscope.errors import EnvError, brief
from rollscope.policies.base import Policy
from rollscope.policies.fixed import ScriptedPolicy

# The column in `Batch.outputs` that holds the action to be cloned, in the policy's own units.
LABEL = "label"


class Teacher:
    """Is asked once about each row of one policy, in order, whoever then acts."""

    def __init__(self, student: Policy, function: Callable[..., Any], acts: Callable[[], bool]) -> None:
        """`acts` says whether the envs get the function's actions at present, and not the student's."""
        self.acts = acts
        self._student = student
        self._script = ScriptedPolicy(student.spaces, student.config, function, role="imitate.source")

    def label(self, lives: Sequence[AgentState], mask: np.ndarray | None) -> np.ndarray:
        """Return the function's action for each life, as the student would sample it, shape [rows, action size]."""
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

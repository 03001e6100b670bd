"""Between a batch and the hooks that edit it: what is computed when they ask, and how their edits are kept."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rollscope.batch import Batch
from rollscope.policies.actor_critic import ADVANTAGE, VALUE_TARGET, ActorCriticPolicy
from rollscope.policies.base import Policy
from rollscope.spaces import Columns

# From a batch and the reward scale to advantages and value targets, by transition and in scaled units.
AdvantageFn = Callable[[Batch, float], tuple[np.ndarray, np.ndarray]]


class Estimates(NamedTuple):
    """A learner's estimates by transition, in the env's reward units."""

    advantages: np.ndarray
    value_targets: np.ndarray


class BatchEditor:
    """One batch while hooks have it. They see it through `Transitions`, and the caller then calls `commit`."""

    def __init__(self, batch: Batch, policy: Policy, advantage_fn: AdvantageFn | None) -> None:
        self.batch = batch
        self.policy = policy
        self.obs_replaced = False
        self._advantage_fn = advantage_fn
        # The estimates as they were computed, and the copy that hooks may edit.
        self._computed: Estimates | None = None
        self._edited: Estimates | None = None

    def estimates(self) -> Estimates:
        """Return the estimates that hooks may edit in place. The first call computes them, from the rewards then."""
        if self._advantage_fn is None or not isinstance(self.policy, ActorCriticPolicy):
            raise AttributeError(
                "This policy has no advantages or value targets: it is not learning, or its algorithm computes none."
            )
        if self._edited is None:
            self.policy.fill_missing_outputs(self.batch)
            scale = self.policy.reward_scale
            advantages, value_targets = self._advantage_fn(self.batch, scale)
            self._computed = Estimates(advantages * scale, value_targets * scale)
            self._edited = Estimates(advantages * scale, value_targets * scale)
        return self._edited

    def replace_obs(self, columns: Columns) -> None:
        """Train on other observations than those that were acted on. `columns` has one row for each transition."""
        for name, column in columns.items():
            # A stored row may end with the previous action and reward, which stay.
            self.batch.obs[name][self.batch.rows, : column.shape[1]] = column
        self.obs_replaced = True

    def commit(self) -> None:
        """Check what the hooks wrote, and put the estimates that they changed into `batch.edits`."""
        _require_finite(self.batch.reward, "rewards")
        if self._edited is None or self._computed is None:
            return
        for name, edited, computed in zip((ADVANTAGE, VALUE_TARGET), self._edited, self._computed, strict=True):
            _require_finite(edited, "advantages or value targets")
            edits = self.batch.edits.setdefault(name, np.full(len(self.batch), np.nan))
            np.copyto(edits, edited, where=edited != computed)


def _require_finite(values: np.ndarray, name: str) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"A hook wrote NaN or infinity into the {name}.")


class BatchEditors:
    """Makes the editor of any policy's batch, so that the loop need not know the policy's algorithm."""

    def __init__(self, advantage_fn_for: Callable[[str], AdvantageFn | None] = lambda name: None) -> None:
        """By default no policy has advantages, as in an evaluation."""
        self._advantage_fn_for = functools.cache(advantage_fn_for)

    def forget_policies(self) -> None:
        """Note that an id may now stand for another policy than before."""
        self._advantage_fn_for.cache_clear()

    def open(self, name: str, policy: Policy, batch: Batch) -> BatchEditor:
        """Return an editor for a batch of the policy with this id."""
        return BatchEditor(batch, policy, self._advantage_fn_for(name))

"""Transitions as hooks see them."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rollscope.batch import TERMINATED, TRUNCATED, Batch, take
from rollscope.policies.base import Policy
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import Columns

# A learner's advantage step: (batch, reward scale) to advantages and value targets, in scaled units.
AdvantageFn = Callable[[Batch, float], tuple[np.ndarray, np.ndarray]]


def fill_values(batch: Batch, policy: NetworkPolicy) -> None:
    """Compute the values that acting did not leave behind."""
    missing = np.flatnonzero(np.isnan(batch.value))
    if missing.size:
        batch.value[missing] = policy.predict(batch.obs, batch.state, missing)[0]


class Transitions:
    """Arrays with one entry per transition. Values, advantages and targets are in the env's reward units.

    Edits to `rewards`, `advantages` and `value_targets`, in place or by assignment, are trained on.
    The network's outputs are None for a scripted policy.
    """

    def __init__(self, batch: Batch, policy: Policy, estimator: AdvantageFn | None) -> None:
        self._batch, self._policy, self._estimator = batch, policy, estimator
        self._network = policy if isinstance(policy, NetworkPolicy) else None
        # The estimates as they were computed, and the copies that hooks may edit.
        self._estimates: np.ndarray | None = None
        self._edited: np.ndarray | None = None
        self._obs_replaced = False

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __setitem__(self, name: str, values: Any) -> None:
        if name not in ("rewards", "advantages", "value_targets"):
            raise KeyError(f"Only rewards, advantages and value_targets can be set, not {name!r}.")
        setattr(self, name, values)

    @cached_property
    def obs(self) -> Any:
        """The observations that were acted on, not normalised, nested as the space is."""
        return self._policy.observations.decode(take(self._batch.obs, self._batch.rows))

    @cached_property
    def next_obs(self) -> Any:
        """The observations that followed."""
        return self._policy.observations.decode(take(self._batch.obs, self._batch.successor))

    @cached_property
    def actions(self) -> Any:
        """The actions as the env received them, nested as the space is."""
        return self._policy.actions.decode(self._policy.to_sent(self.sampled_actions))

    @property
    def action_space(self) -> Any:
        """The space that `actions` come from."""
        return self._policy.spaces.action

    @property
    def sampled_actions(self) -> np.ndarray:
        """The actions before scaling and clipping, shape [transitions, action size]."""
        return self._batch.action[self._batch.rows]

    @property
    def rewards(self) -> np.ndarray:
        """All reward between each action and the agent's next observation."""
        return self._batch.reward

    @rewards.setter
    def rewards(self, values: Any) -> None:
        self._batch.reward[:] = values

    @property
    def terminated(self) -> np.ndarray:
        """True for a transition that truly ended a life."""
        return self._batch.end == TERMINATED

    @property
    def truncated(self) -> np.ndarray:
        """True for a transition after which a life was cut short. A batch's cut is not that."""
        return self._batch.end == TRUNCATED

    @property
    def dist_inputs(self) -> np.ndarray | None:
        """The logits, or means and log deviations, that each action was drawn from."""
        return self._batch.dist_inputs[self._batch.rows] if self._network else None

    @cached_property
    def log_probs(self) -> np.ndarray | None:
        """The log-probability of each action under the weights that chose it."""
        inputs = self.dist_inputs
        return None if inputs is None else self._policy.distribution.terms(inputs, self.sampled_actions).log_prob

    @property
    def values(self) -> np.ndarray | None:
        """The value of each observation."""
        if self._network is None:
            return None
        fill_values(self._batch, self._network)
        return self._batch.value[self._batch.rows] * self._network.reward_scale

    @cached_property
    def activations(self) -> Mapping[str, np.ndarray]:
        """What a user's module exposes in its `activations` dict."""
        if self._network is None or not len(self):
            return {}
        return self._network.predict(self._batch.obs, self._batch.state, self._batch.rows)[1]

    def _estimate(self) -> np.ndarray:
        if self._network is None or self._estimator is None:
            raise AttributeError("Only a policy that is learning has advantages and value targets.")
        if self._edited is None:
            fill_values(self._batch, self._network)
            scale = self._network.reward_scale
            self._estimates = np.array(self._estimator(self._batch, scale), float) * scale
            self._edited = self._estimates.copy()
        return self._edited

    @property
    def advantages(self) -> np.ndarray:
        """The learner's advantages, not standardised, from the rewards as they stand when first read."""
        return self._estimate()[0]

    @advantages.setter
    def advantages(self, values: Any) -> None:
        self._estimate()[0] = values

    @property
    def value_targets(self) -> np.ndarray:
        """What the value is trained towards."""
        return self._estimate()[1]

    @value_targets.setter
    def value_targets(self, values: Any) -> None:
        self._estimate()[1] = values

    def _replace_obs(self, columns: Columns) -> None:
        """Train on other observations than those that were acted on."""
        for name, column in columns.items():
            self._batch.obs[name][self._batch.rows, : column.shape[1]] = column
        self._obs_replaced = True

    def _commit(self) -> None:
        """Check the hooks' edits, and write those of the estimates into the batch."""
        for name, values in (("rewards", self._batch.reward), ("advantages or value targets", self._edited)):
            if values is not None and not np.isfinite(values).all():
                raise ValueError(f"A hook wrote NaN or infinity into the {name}.")
        if self._edited is not None and self._estimates is not None:
            columns = (self._batch.edited_advantage, self._batch.edited_target)
            for column, edited, computed in zip(columns, self._edited, self._estimates, strict=True):
                np.copyto(column, edited, where=edited != computed)


class Trajectory(Transitions):
    """The transitions of one agent's life that fall in one batch."""

    agent: Hashable
    policy: str
    start: int
    """How many transitions of this life came before."""
    infos: list[Any] | None
    """The info beside each of `obs`, and then the one beside the last of `next_obs`; None without history."""
    _all: Mapping[Hashable, "Trajectory"]

    @property
    def others(self) -> dict[Hashable, "Trajectory"]:
        """The trajectories of the episode's other agents in this batch."""
        return {agent: each for agent, each in self._all.items() if agent != self.agent}


class WorkerBatch:
    """What one worker sampled in one iteration. `batch[policy]` gives that policy's transitions."""

    def __init__(self, env_steps: int, by_policy: Mapping[str, Transitions]) -> None:
        self.env_steps = env_steps
        self.policies = by_policy

    def __len__(self) -> int:
        return sum(map(len, self.policies.values()))

    def __iter__(self) -> Iterator[str]:
        return iter(self.policies)

    def __getitem__(self, policy: str) -> Transitions:
        return self.policies[policy]

"""What hooks see of a batch."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from rollscope.batch import TERMINATED, TRUNCATED, take
from rollscope.callbacks.batch_editor import BatchEditor

_SETTABLE = ("rewards", "advantages", "value_targets")


class Transitions:
    """Arrays with one entry per transition. Values, advantages and targets are in the env's reward units.

    Edits to `rewards`, `advantages` and `value_targets`, in place or by assignment, are trained on.
    The network's outputs are None for a scripted policy, and so are the values of SAC. Only PPO has advantages.
    Each array can also be read by key, as `batch["rewards"]`.
    """

    def __init__(self, editor: BatchEditor) -> None:
        self.editor = editor
        """For rollscope's own code."""
        self._batch = editor.batch
        self._policy = editor.policy

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        if name not in _SETTABLE:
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
    def action_space(self) -> gymnasium.Space:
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
    def rewards(self, values: ArrayLike) -> None:
        self._batch.reward[:] = values

    @property
    def terminated(self) -> np.ndarray:
        """True for a transition that truly ended a life."""
        return self._batch.end == TERMINATED

    @property
    def truncated(self) -> np.ndarray:
        """True for a transition after which a life was cut short. The end of a batch is not that."""
        return self._batch.end == TRUNCATED

    @property
    def dist_inputs(self) -> np.ndarray | None:
        """The logits, or means and log deviations, that each action was drawn from."""
        return self._policy.dist_inputs_of(self._batch)

    @cached_property
    def log_probs(self) -> np.ndarray | None:
        """The log-probability of each action under the weights that chose it."""
        return self._policy.log_probs_of(self._batch)

    @property
    def values(self) -> np.ndarray | None:
        """The value of each observation."""
        return self._policy.values_of(self._batch)

    @cached_property
    def activations(self) -> Mapping[str, np.ndarray]:
        """What a user's module exposes in its `activations` dict."""
        return self._policy.activations_of(self._batch)

    @property
    def advantages(self) -> np.ndarray:
        """The learner's advantages, not standardised, from the rewards as they stand when first read."""
        return self.editor.estimates().advantages

    @advantages.setter
    def advantages(self, values: ArrayLike) -> None:
        self.editor.estimates().advantages[:] = values

    @property
    def value_targets(self) -> np.ndarray:
        """What the value is trained towards."""
        return self.editor.estimates().value_targets

    @value_targets.setter
    def value_targets(self, values: ArrayLike) -> None:
        self.editor.estimates().value_targets[:] = values


class Trajectory(Transitions):
    """The transitions of one agent's life that fall in one batch."""

    def __init__(
        self,
        editor: BatchEditor,
        *,
        agent: Hashable,
        policy: str,
        start: int,
        infos: list[Any] | None,
        by_agent: Mapping[Hashable, "Trajectory"],
    ) -> None:
        super().__init__(editor)
        self.agent = agent
        self.policy = policy
        """The id of the agent's policy."""
        self.start = start
        """How many transitions of this life came before."""
        self.infos = infos
        """The info beside each of `obs`, and then the one beside the last of `next_obs`; None without history."""
        self.by_agent = by_agent
        """The trajectory of each agent of the episode in this batch. For one that came back, that of its last life."""

    @property
    def others(self) -> dict[Hashable, "Trajectory"]:
        """The trajectories of the episode's other agents in this batch."""
        return {agent: trajectory for agent, trajectory in self.by_agent.items() if agent != self.agent}


class WorkerBatch:
    """What one worker sampled in one iteration or fragment. `batch[policy]` gives that policy's transitions."""

    def __init__(self, env_steps: int, by_policy: Mapping[str, Transitions]) -> None:
        self.env_steps = env_steps
        self.policies = by_policy

    def __len__(self) -> int:
        """Return the number of transitions, of all policies."""
        return sum(len(transitions) for transitions in self.policies.values())

    def __iter__(self) -> Iterator[str]:
        return iter(self.policies)

    def __getitem__(self, policy: str) -> Transitions:
        return self.policies[policy]

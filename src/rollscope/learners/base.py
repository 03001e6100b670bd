"""What an algorithm supplies: a policy that acts, and a learner that changes it."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from rollscope.batch import Batch
from rollscope.callbacks.batch_editor import AdvantageFn
from rollscope.config import Config
from rollscope.networks.base import Arrays
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import Spaces


class Learner(Protocol):
    """Trains one policy, in the trainer's process.

    It owns what workers never run: the loss, the optimiser, and any Q critic, target network or replay buffer.
    The trainer calls `add`, lets hooks see and edit the batch, and calls `update`. It also keeps the policy's
    observation normaliser up to date, so a learner leaves that alone.

    A learner that keeps transitions, as in a replay buffer, must know that:

    - observations are stored raw, and the normaliser moves, so they need `policy.prepare` each time they are used;
    - a life that ends with no final observation has a copy of its last one as successor;
    - a transition whose reward comes after its batch has gone arrives a second time (`rollout/late_rewards.py`).
    """

    def add(self, batch: Batch, *, is_stale: bool = False) -> None:
        """Take a new batch. Hooks may still edit its rewards, so learn from it, or store it, only in `update`.

        Args:
            batch: The policy's transitions since the last call.
            is_stale: Whether the policy now gives other outputs than those in `batch.outputs`. That is so when its
                normaliser has just been fitted for the first time, and with `rollout.overlap`.
        """

    def update(self, env_steps: int, seed: int) -> dict[str, float]:
        """Change the policy, and return the stats for `learn/<policy>/`. If it fails, the policy is as it was.

        Args:
            env_steps: The run's count so far, for schedules.
            seed: For every random choice of this update.
        """

    def state(self) -> Arrays:
        """Return what a checkpoint keeps besides the policy."""

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from what `state` returned. Raises ConfigError if that does not fit the settings."""

    def start_from(self, parent_state: Mapping[str, np.ndarray]) -> None:
        """Take what belongs with the weights that `init_from` has just given the policy, such as its critics.

        Args:
            parent_state: The `state` of the parent's learner. It is empty if the parent policy was frozen.
        """

    def explore_as_clone(self) -> None:
        """Stop acting at random, now that `imitate` has fitted the policy to a controller."""

    def warm_up(self, lives: Batch, run_hooks: Callable[[Batch], None], seed: int) -> None:
        """Learn the value of a policy that has just been cloned, without changing how it acts, and set the anchor.

        Args:
            lives: The demonstrations, as whole lives. Their `outputs` are not the policy's.
            run_hooks: Shows a batch to `on_learn_start`, which may edit its rewards.
            seed: For every random choice.
        """

    def buffer_bytes(self) -> int:
        """Return the memory that its replay buffer takes when it is full, or 0 if it has none."""

    def buffer_rows(self) -> int:
        """Return how many observations its replay buffer holds."""

    def buffer_state(self) -> Arrays:
        """Return its replay buffer, under names fit for files. Only a run's latest checkpoint keeps this.

        The arrays may be views, and are written before the next `update`.
        """

    def load_buffer_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Replace its replay buffer with what `buffer_state` returned, which was not empty."""


class AlgorithmSpec(Protocol):
    """What differs between algorithms, with one policy's settings. `config.algorithm` picks one."""

    policy_kind: str
    """The `kind` of the policies that it trains."""
    advantage_fn: AdvantageFn | None
    """Computes the advantages and value targets that hooks read, in workers too. None if the algorithm has none."""

    def __init__(self, config: Config, policy_name: str) -> None:
        """Take the run's settings, with the changes of the policy that has this id."""

    def make_policy(self, spaces: Spaces, seed: int, device: str) -> NetworkPolicy:
        """Return a new policy. The trainer and each worker call this, and the same seed must give the same weights."""

    def make_learner(self, policy: NetworkPolicy) -> Learner:
        """Return the learner of such a policy. Only the trainer calls this."""

    def last_learning_step(self) -> float:
        """Return the env step from which the learning rate's schedule stays at 0, or infinity. `fit` refuses that."""

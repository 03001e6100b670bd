"""The loop's record of one agent's life."""

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rollscope.batch import Batch
from rollscope.episode import AgentState, Episode

if TYPE_CHECKING:
    from rollscope.rollout.action_log import AgentActions
    from rollscope.rollout.buffer import RolloutBuffer
    from rollscope.rollout.running_env import RunningEnv


class StoredTransition(NamedTuple):
    """One transition, by its place in a batch."""

    batch: Batch
    place: int


class Life(AgentState):
    """What hooks can read of a life, and the rows that it has in its policy's buffer.

    Lives are small Python objects, and not indices into arrays. Envs answer one at a time, and one NumPy call costs
    about as much as touching 16 of these.
    """

    __slots__ = (
        "acted",
        "awaits_late_reward",
        "buffer",
        "edits",
        "env",
        "flushed_steps",
        "last_transition",
        "logged_actions",
        "noise",
        "pending_reward",
        "rewards",
        "rows",
    )

    noise: Iterator[bytes]
    """Each item is the noise for one action. It is set with `buffer`, if the policy explores."""

    def __init__(self, agent: Hashable, number: int, episode: Episode, env: "RunningEnv") -> None:
        super().__init__(agent, number, episode)
        self.env = env
        self.buffer: RolloutBuffer | None = None
        """Where its rows go. It is set with `policy`."""
        self.rows: list[int] = []
        """Its rows in the buffer, in order."""
        self.rewards: list[float] = []
        """The reward between each of those rows and the next."""
        self.flushed_steps = 0
        """How many of its transitions have gone into earlier batches."""
        self.acted = False
        """Whether it has acted on its last row, and waits for the next observation."""
        self.pending_reward = 0.0
        """The reward since that action."""
        self.edits: dict[str, np.ndarray] | None = None
        """What `on_trajectory` left in `Batch.edits`, until the flush."""
        self.logged_actions: AgentActions | None = None
        """What a replay needs of its earlier batches."""
        self.awaits_late_reward = False
        """During a flush: whether its last transition is held back, in case more reward follows its end."""
        self.last_transition: StoredTransition | None = None
        """After its end: a copy of that transition if it has gone into a batch. See `late_rewards.py`."""

    @property
    def steps(self) -> int:
        """How many transitions it has completed."""
        return self.flushed_steps + len(self.rewards)

    @property
    def ready_transitions(self) -> int:
        """How many of its transitions the coming flush takes."""
        return len(self.rewards) - 1 if self.awaits_late_reward else len(self.rewards)

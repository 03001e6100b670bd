"""What a worker asks of whatever plays its envs, and what it gets back."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from rollscope.batch import Batch, concatenate
from rollscope.callbacks.batch_editor import BatchEditors
from rollscope.envs.teams import Teams
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.base import Policy
from rollscope.policies.teacher import Teacher
from rollscope.rollout.action_log import ActionLog
from rollscope.rollout.running_env import EnvProgress


class EpisodeName(NamedTuple):
    """What identifies an episode."""

    id: str
    seed: int


@dataclass(frozen=True)
class RolloutOptions:
    """How a sampler plays."""

    name_episode: Callable[[int, int], EpisodeName]
    """From an env's index, and how many episodes that env has opened, to its next episode."""
    seed: int
    """For the noise from which actions are drawn."""
    learns: Callable[[str], bool] = lambda policy: False
    """Whether the batches of a policy are wanted for training."""
    editors: BatchEditors = field(default_factory=BatchEditors)
    progress_of: Callable[[int], EnvProgress] = lambda env_index: EnvProgress()
    """Where each env had come to, if this sampler goes on from an earlier one."""
    teacher_for: Callable[[str, Policy], Teacher | None] = lambda name, policy: None
    """From a policy and its id to what labels its rows, as while `imitate` takes steps from a function."""
    teams: Teams = field(default_factory=Teams)
    evaluation: bool = False
    baseline: str | None = None
    reseed: bool = True
    """Whether every reset gets a seed, and not only an env's first."""
    already_seeded: bool = False
    """Whether the envs have had that first seed, in an earlier sampler."""
    whole_episodes: bool = False
    """Whether an episode that has begun is played to its end, past the batch's steps."""
    count_agent_steps: bool = False
    """Whether a batch is counted in agent steps, and not in env steps."""
    max_episode_steps: float = math.inf
    max_episodes: float = math.inf
    """No episode is opened once this many have finished."""
    max_attempts: float = math.inf
    """No env opens more episodes than this, counting those that broke."""
    keep_replays: str = "all"
    """The setting `replay.keep`."""
    history_in_memory: bool = False
    """Whether the history of a long life stays in memory even if no hook has asked for it."""


@dataclass(frozen=True)
class Fault:
    """An env or a whole worker that failed and was rebuilt."""

    worker_index: int
    env_index: int | None
    """None for a whole worker."""
    error: str
    broken_episodes: int


@dataclass
class RolloutResult:
    """What one call to `Sampler.sample` produced."""

    batches: dict[str, Batch] = field(default_factory=dict)
    """By policy, for those that learn."""
    records: list[EpisodeRecord] = field(default_factory=list)
    """The episodes that finished."""
    action_logs: dict[str, ActionLog] = field(default_factory=dict)
    """By episode id, for those that are kept for replay."""
    faults: list[Fault] = field(default_factory=list)
    env_steps: int = 0
    agent_steps: int = 0
    overruns: list[int] = field(default_factory=list)
    """How far it went past each of the steps that were asked for, as it does to finish an episode."""

    @classmethod
    def joined(cls, parts: Sequence["RolloutResult"]) -> "RolloutResult":
        """Return the results of several workers or fragments as one, in their order.

        Each policy's batches are taken out of the parts as they are joined, so that memory is not doubled.
        """
        whole = cls()
        for part in parts:
            whole.records += part.records
            whole.action_logs |= part.action_logs
            whole.faults += part.faults
            whole.env_steps += part.env_steps
            whole.agent_steps += part.agent_steps
        for name in sorted({name for part in parts for name in part.batches}):
            whole.batches[name] = concatenate([part.batches.pop(name) for part in parts if name in part.batches])
        return whole


def shared_overruns(extra_steps: int, count: int) -> list[int]:
    """Return `RolloutResult.overruns` for envs that cannot be paced apart, and have taken some steps too many."""
    share, remainder = divmod(max(extra_steps, 0), count)
    return [share + 1] * remainder + [share] * (count - remainder)


class Sampler(Protocol):
    """Plays a worker's training envs, one batch at a time. Episodes go on from one batch to the next."""

    def sample(self, iteration: int, steps: Sequence[int], restarts_left: int = 0) -> RolloutResult:
        """Play on, and return what is new.

        Args:
            iteration: The iteration that hooks and records are told of.
            steps: How many steps each env takes. Envs that cannot be paced apart share the sum.
            restarts_left: How many failed envs may be rebuilt. One more failure is raised.
        """

    def progress(self) -> Mapping[int, EnvProgress]:
        """Return how far each env has come, by env index."""

    def policies_masked_by_info(self) -> set[str]:
        """Return the policies whose action masks have come in `info`, and not in the observation."""

    def forget_policies(self, names: Collection[str]) -> None:
        """Note that policies are gone. The lives that they are playing go on with them, and are not trained on."""

    def give_up_episodes(self, count: int | None = None, *, seed_next: bool) -> None:
        """Drop episodes unreported, so that their envs can be used between two batches.

        Args:
            count: Only in the first so many envs.
            seed_next: Whether each env's next reset gets a seed even with `reseed` off, as after a restart.
        """

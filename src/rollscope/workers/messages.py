"""What travels between the trainer and a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import gymnasium

from rollscope.callbacks.base import Callback
from rollscope.config import Config
from rollscope.metrics.collector import MetricCollector
from rollscope.policies.changes import PolicyChanges
from rollscope.policies.network import PolicySnapshot
from rollscope.policies.self_play import PoolDraw
from rollscope.rollout.running_env import EnvProgress
from rollscope.rollout.sampler import RolloutResult
from rollscope.spaces import Spaces
from rollscope.utils.seeding import GlobalState
from rollscope.workers.callback_sync.packing import AttributeKey, AttributeUpdates

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker is built from."""

    config: Config
    worker_index: int
    """0 for the worker in the trainer's process. Others count from 1."""
    env_indices: Sequence[int]
    callbacks: Sequence[Callback] = ()
    """In the trainer's process, the user's own objects. Elsewhere empty copies, whose attributes follow as updates."""
    registry: Sequence[bytes] = ()
    """Gymnasium's registry in the trainer's process, for envs that other processes make."""
    recorded_envs: frozenset[int] = frozenset()
    """The envs that may be asked for a video."""
    restarts: int = 0
    """How often this worker has been rebuilt."""

    first_episode: int = 0
    """Training episodes are numbered from here."""
    episodes_opened: int = 0
    """An env that has no `progress` starts as if it had opened this many episodes."""
    progress: Mapping[int, EnvProgress] = field(default_factory=dict)
    """By env index: where each env had come to, if this worker goes on from an earlier one."""
    global_state: GlobalState | None = None
    """The state of that earlier worker's global generators."""

    @property
    def has_own_process(self) -> bool:
        """Whether the worker runs outside the trainer's process."""
        return self.worker_index > 0


@dataclass(frozen=True)
class WorkerUpdate:
    """What a worker gets with every call."""

    snapshots: Mapping[str, PolicySnapshot]
    """The policies that have changed since the worker last got them."""
    callback_updates: AttributeUpdates
    restarts_left: int
    policy_changes: PolicyChanges | None
    """The policies that have been added and removed, unless the worker knows."""
    dropped: Sequence[str]
    """The policies whose weights the worker has, and the trainer no longer does."""
    pool_draw: PoolDraw


class NewPolicy(NamedTuple):
    """What the trainer needs to build a learned policy as a worker has."""

    spaces: Spaces
    state_space: gymnasium.Space | None
    """That of the global state, if the policy's value reads it."""


@dataclass(frozen=True)
class WorkerReply(Generic[T]):
    """What a worker returns from every call: the call's own answer, and news of the worker."""

    answer: T
    new_policies: dict[str, NewPolicy]
    """The learned policies that the worker has built, and the trainer has never sent."""
    masks_in_info: set[str]
    """The policies whose action masks have come in `info`."""
    changed_attributes: set[AttributeKey]
    """The attributes of callbacks that the worker's hooks have changed."""
    episodes_opened: int
    """The most episodes that any of its envs has opened."""
    next_episode: int
    """A number above that of every episode that its envs have opened."""
    env_count: int
    is_vector: bool
    """Whether its envs are those of one vector env."""
    sampler_note: str
    """For a vector env: which sampler plays it, and why."""


@dataclass(frozen=True)
class WorkerSample:
    """The answer of `Worker.sample`."""

    worker_index: int
    result: RolloutResult
    metrics: MetricCollector
    """What hooks have logged since the last batch."""
    progress: Mapping[int, EnvProgress]
    """By env index: where each env has come to."""
    global_state: GlobalState | None
    """The state of the global generators. None in the trainer's process, where the trainer saves them itself."""

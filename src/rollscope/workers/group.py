"""The trainer's view of all workers: calls go to each, and the dead are rebuilt."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

from rollscope.callbacks.base import Callback
from rollscope.config import Config
from rollscope.envs.factory import portable
from rollscope.envs.pools.base import was_in_making
from rollscope.envs.registry import pack_registry
from rollscope.envs.timeouts import timeout_error
from rollscope.errors import ConfigError, WorkerError
from rollscope.ipc.process import ProcessDied
from rollscope.policies.network import PolicySnapshot
from rollscope.rollout.recovery import NO_RESTARTS_LEFT
from rollscope.rollout.sampler import Fault
from rollscope.spaces import Spaces
from rollscope.utils.serialization import Arrays
from rollscope.workers.backends import open_backend
from rollscope.workers.callback_sync import CallbackSender
from rollscope.workers.sampling_position import SamplingPosition
from rollscope.workers.worker import Worker, WorkerReply, WorkerSpec, WorkerUpdate

_POLL_SECONDS = 0.25
T = TypeVar("T")
# One of the methods of `Worker`, with its arguments bound by `functools.partial`.
Call = Callable[[Worker], Any]


class PolicySource(Protocol):
    """What the group needs from whoever holds the weights."""

    def snapshots(self) -> Mapping[str, PolicySnapshot]:
        """Return every network policy as it is now."""

    def add(self, name: str, spaces: Spaces) -> None:
        """Learn of a policy that a worker has built."""


@dataclass(eq=False)
class _Member:
    setup: WorkerSpec
    handle: Any = None
    callback_version: int = 0
    opened: int = 0
    envs: int = 0


def share_envs(config: Config) -> dict[int, range]:
    """Return the env indices of each worker, by worker index."""
    envs, count = config.rollout.envs, config.rollout.workers
    if not count:
        return {0: range(envs)}
    return {worker: range(envs * (worker - 1) // count, envs * worker // count) for worker in range(1, count + 1)}


def recorded_envs(config: Config) -> list[int]:
    """Return the training envs that record videos: as few as the settings allow."""
    video = config.video
    if not video.every or video.source != "training":
        return []
    shares = share_envs(config)
    # With no workers the one process stands for them all, so that the same settings work everywhere.
    workers = [each for each in shares if video.workers is None or each in video.workers or not config.rollout.workers]
    allowed = [index for each in workers for index in shares[each] if video.envs is None or index in video.envs]
    if not allowed:
        raise ConfigError("video.workers and video.envs leave no env to record. Workers count from 1, and envs from 0.")
    return allowed[: video.episodes]


class WorkerGroup:
    """Workers start on first use, and again after `stop`, so a trainer can go on after an error."""

    def __init__(
        self, config: Config, callbacks: Sequence[Callback], owner: PolicySource, *, training: bool = True
    ) -> None:
        # Workers get the callbacks apart, and never see what only the trainer uses.
        lean = config.evaluation.replace(function=None, baselines={})
        self._config = config.replace(env=portable(config.env), callbacks=(), loggers=(), evaluation=lean)
        self._callbacks, self._owner, self._training = callbacks, owner, training
        self._backend = open_backend(config.rollout)
        self._mirror = CallbackSender(callbacks, self._config) if config.rollout.workers else None
        self._members: list[_Member] = []
        self._position = SamplingPosition(config)
        self.restarts = 0
        # Restarts that the trainer has not yet announced.
        self.faults: list[Fault] = []
        self.masks_in_info: set[str] = set()

    def __len__(self) -> int:
        return max(self._config.rollout.workers, 1)

    @property
    def envs(self) -> int:
        """How many training envs there are, which a vector env decides for itself."""
        return max(sum(member.envs for member in self._members), self._config.rollout.envs)

    def start(self) -> None:
        """Start the workers and make their envs, unless they are running."""
        if self._members:
            return
        filmed, mirror = frozenset(recorded_envs(self._config)), self._mirror
        callbacks = mirror.callbacks if mirror else self._callbacks
        registry = pack_registry() if mirror or self._config.rollout.remote_envs else ()
        try:
            for index, envs in share_envs(self._config).items():
                envs = envs if self._training else range(0)
                setup = WorkerSpec(self._config, index, envs, callbacks, bool(mirror), registry, filmed)
                setup = self._position.placed(setup)
                self._members.append(_Member(setup, self._launch(setup)))
        except BaseException:
            self.stop()
            raise
        self.call([Worker.start] * len(self))

    def _launch(self, setup: WorkerSpec) -> Any:
        # Settings and callbacks go in one pickle, so that they share objects in the worker as they do here.
        with self._mirror.shells() if self._mirror else contextlib.nullcontext():
            return self._backend.launch(setup)

    def call(self, calls: Sequence[Callable[[Worker], T]], *, harmless: bool = False) -> list[T]:
        """Give each of the first workers one call, and return their values in order.

        An error stops all workers, as their envs are mid-step, unless the calls are `harmless` to episodes in play.
        """
        self.start()
        members = dict(zip(self._members, calls, strict=False))
        try:
            answers = self._gather(members, harmless)
        except BaseException as error:
            # After a signal the batch is sampled again as it was. After an error, a seed may be what kills the env.
            if isinstance(error, Exception):
                self._position.skip_batch()
            # A simulator that has failed often fails to close too, which must not hide the first error.
            with contextlib.suppress(Exception):
                self.stop()
            raise
        for answer in answers.values():
            if isinstance(answer, Exception):
                raise answer
        self._position.commit()
        return [answers[member] for member in members]

    def _gather(self, calls: Mapping[_Member, Call], harmless: bool) -> dict[_Member, Any]:
        self._submit(calls)
        waiting, answers = list(calls), {}
        # Workers that were rebuilt, and get their call again once their envs are made.
        starting: set[_Member] = set()
        while waiting:
            ready = self._backend.ready([member.handle for member in waiting], _POLL_SECONDS)
            for member in list(waiting):
                try:
                    if member.handle not in ready:
                        self._check_progress(member)
                        continue
                    answer = self._receive(member, self._backend.result(member.handle))
                except Exception as error:
                    if self._is_lost(member, error, member in starting):
                        self._restart(member, error)
                        starting.add(member)
                        continue
                    if not harmless or member in starting:
                        raise
                    answer = error
                if member in starting and calls[member] != Worker.start:
                    starting.remove(member)
                    self._submit({member: calls[member]})
                else:
                    answers[member] = answer
                    waiting.remove(member)
        return answers

    def _submit(self, calls: Mapping[_Member, Call]) -> None:
        snapshots, mirror = self._owner.snapshots(), self._mirror
        left = self._config.rollout.max_restarts - self.restarts
        if mirror:
            mirror.refresh()
        for member, call in calls.items():
            sync = WorkerUpdate(snapshots, mirror.since(member.callback_version) if mirror else {}, left)
            self._backend.submit(member.handle, sync, call)
            member.callback_version = mirror.version if mirror else 0

    def _receive(self, member: _Member, reply: WorkerReply) -> Any:
        member.opened, member.envs = reply.opened, reply.envs
        self._position.note(member.setup.worker_index, reply)
        self.masks_in_info |= reply.masks_in_info
        for name, spaces in reply.new_policies.items():
            self._owner.add(name, spaces)
        if self._mirror:
            self._mirror.changed_by_workers |= reply.changed_attributes
        return reply.value

    def _check_progress(self, member: _Member) -> None:
        """Kill a worker whose env call ignored its alarm."""
        seconds = self._config.rollout.timeout_s
        if seconds and (call := self._backend.overdue(member.handle, seconds)):
            self._kill(member)
            raise timeout_error(f"{call} on worker {member.setup.worker_index}", seconds)

    def _kill(self, member: _Member) -> None:
        if member.handle is not None:
            self._backend.close([member.handle], kill=True)
        member.handle = None

    def _is_lost(self, member: _Member, error: Exception, starting: bool) -> bool:
        """Say whether the worker itself is gone, or its new envs could not be made."""
        died = isinstance(error, ProcessDied) and error.__cause__ is None and self._mirror is not None
        unmade = starting and was_in_making(error)
        return died or unmade or member.handle is None

    def _restart(self, member: _Member, error: Exception) -> None:
        setup = member.setup
        self._kill(member)
        if self.restarts >= self._config.rollout.max_restarts:
            envs = f"envs {setup.env_indices[0]} to {setup.env_indices[-1]}" if setup.env_indices else "no envs"
            error.add_note(f"Worker {setup.worker_index} ran {envs}. {NO_RESTARTS_LEFT}")
            raise error
        self.count(Fault(setup.worker_index, None, f"{type(error).__name__}: {error}", member.envs))
        # Skip every seed that the lost batch can have used, since one of them may be what kills the env.
        member.opened += self._config.rollout.batch_steps + 1
        member.setup = replace(setup, opened=member.opened, restarts=setup.restarts + 1, progress={}, global_state=None)
        member.handle, member.callback_version, member.envs = self._launch(member.setup), 0, 0
        self._submit({member: Worker.start})

    def read_state(self, callback: Callback) -> Mapping[Any, Any]:
        """Return a callback's `state_dict()`, unless it would be stale because the workers hold the true one."""
        return self._mirror.read_state(callback) if self._mirror else callback.state_dict()

    def state(self, arrays: Arrays) -> dict[str, Any]:
        """Return what a checkpoint keeps of the workers. Arrays go into `arrays`."""
        return self._position.state(arrays) | {"masks_in_info": sorted(self.masks_in_info)}

    def load_state(self, state: Mapping[str, Any], arrays: Arrays, *, same_run: bool) -> None:
        """Go on from a checkpoint: exactly if it is the run's own and no worker has started, else on unused seeds."""
        self.masks_in_info |= set(state["masks_in_info"])
        if same_run and not self._members and self._position.load_state(state, arrays):
            return
        if state["next_episode"] > self._position.next_episode:
            if self._members:
                self.call([partial(Worker.renumber, first_episode=state["next_episode"])] * len(self))
            for member in self._members:
                member.setup = replace(member.setup, first_episode=state["next_episode"])
            self._position.renumber(state["next_episode"])

    def count(self, fault: Fault) -> None:
        """Count one restart. Each worker knows only its own, so the run's limit is held here."""
        self.restarts += 1
        limit = self._config.rollout.max_restarts
        if self.restarts > limit:
            self._position.skip_batch()
            self.stop()
            raise WorkerError(
                f"Envs failed more often than rollout.max_restarts ({limit}). "
                f"The last was env {fault.env_index} on worker {fault.worker_index}: {fault.error}"
            )
        self.faults.append(fault)

    def stop(self) -> None:
        """Close the envs and end the workers."""
        members, self._members = self._members, []
        if members:
            self._position.drop_uncommitted()
            self._backend.close([member.handle for member in members if member.handle is not None])

    def close(self) -> None:
        """Stop for good."""
        try:
            self.stop()
        finally:
            if self._mirror:
                self._mirror.release()

"""The trainer's view of all workers: calls go to each, and one that dies is rebuilt."""

import contextlib
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from rollscope.callbacks.base import Callback
from rollscope.config import Config
from rollscope.envs.factory import portable_source
from rollscope.envs.pools.base import came_from_constructor
from rollscope.envs.registry import pack_registry
from rollscope.envs.stored_code import with_env_code
from rollscope.envs.timeouts import timeout_error
from rollscope.errors import RollscopeError, WorkerError
from rollscope.ipc.process import ProcessDied
from rollscope.policies.changes import PolicyChanges
from rollscope.policy_store import PolicyStore
from rollscope.rollout.recovery import NO_RESTARTS_LEFT
from rollscope.rollout.sampler import Fault
from rollscope.utils.serialization import Arrays
from rollscope.workers.backends import open_backend, require_enforceable_timeout
from rollscope.workers.callback_sync.sender import CallbackSender
from rollscope.workers.messages import WorkerReply, WorkerSample, WorkerSpec, WorkerUpdate
from rollscope.workers.sampling_position import SamplingPosition
from rollscope.workers.shares import envs_by_worker, recorded_envs
from rollscope.workers.worker import Worker, WorkerCall

_POLL_SECONDS = 0.25
T = TypeVar("T")


@dataclass(eq=False)
class _Member:
    """What the group knows of one worker."""

    spec: WorkerSpec
    handle: object | None
    """The backend's handle on it. None once it has been killed."""
    callback_version: int = 0
    policy_versions: dict[str, int] = field(default_factory=dict)
    """The version of each policy that it is known to have."""
    callback_version_in_flight: int = 0
    policy_versions_in_flight: dict[str, int] = field(default_factory=dict)
    """The versions that its latest call leaves it with. A call can fail before that, so only a reply counts."""
    policy_changes: PolicyChanges | None = None
    """Those that it is known to have. None while a call is bringing it others."""
    policy_changes_in_flight: PolicyChanges | None = None
    episodes_opened: int = 0
    env_count: int = 0


@dataclass
class _PendingCall:
    """One worker's part in `WorkerGroup.call`."""

    member: _Member
    request: WorkerCall[Any]
    is_restarting: bool = False
    """Whether the worker has been rebuilt, and is making its envs. It gets the request again afterwards."""
    is_done: bool = False
    answer: Any = None
    """What the request returned, or its error if workers are kept on an error."""


class WorkerGroup:
    """Workers start on first use, and again after `stop`, so a trainer can go on after an error."""

    def __init__(
        self, config: Config, callbacks: Sequence[Callback], policy_store: PolicyStore, *, training: bool = True
    ) -> None:
        """Get ready, and start no worker yet.

        Args:
            config: The run's settings.
            callbacks: The objects whose hooks run beside the envs, in place of `config.callbacks`.
            policy_store: Holds the weights that workers act with, and is told of the policies that they build.
            training: Whether the workers have training envs. Without them they can only evaluate.
        """
        # Workers get the callbacks apart, and never see what only the trainer uses.
        evaluation = config.evaluation.replace(function=None, baselines={}, opponents={})
        config = with_env_code(config)
        self._config = config.replace(env=portable_source(config.env), callbacks=(), loggers=(), evaluation=evaluation)
        self._callbacks = callbacks
        self._policy_store = policy_store
        self._has_training_envs = training
        if training:
            require_enforceable_timeout(config.rollout)
        self._backend = open_backend(config.rollout)
        # With no workers the hooks run on the user's own objects, and there is nothing to send.
        self._callback_sender = CallbackSender(callbacks, self._config) if config.rollout.workers else None
        self._members: list[_Member] = []
        self._position = SamplingPosition(config)
        self._restarts = 0
        self._is_in_call = False
        # The batch that is being sampled ahead of its iteration. It waits here if another call makes it finish.
        self._sampling_ahead: list[_PendingCall] | None = None
        self.faults: list[Fault] = []
        """The restarts that have not been announced yet. Whoever announces one removes it."""
        self.masks_in_info: set[str] = set()
        """The policies whose action masks have come in `info`."""
        self.sampler_notes: set[str] = set()
        """For a vector env: which samplers play it, and why."""

    def __len__(self) -> int:
        """Return how many workers there are. A run with none has one in the trainer's process."""
        return max(self._config.rollout.workers, 1)

    @property
    def env_count(self) -> int:
        """How many training envs there are, which a vector env decides for itself."""
        return max(sum(member.env_count for member in self._members), self._config.rollout.envs)

    # Starting and ending.

    def start(self) -> None:
        """Start the workers and make their envs, unless they are running."""
        if self._members:
            return
        specs = self._worker_specs()
        try:
            for spec in specs:
                self._members.append(_Member(spec, self._launch(spec)))
        except BaseException:
            self.stop()
            raise
        self.call([Worker.start] * len(self))

    def _worker_specs(self) -> list[WorkerSpec]:
        config = self._config
        callbacks = self._callback_sender.callbacks if self._callback_sender else self._callbacks
        recorded = frozenset(recorded_envs(config))
        envs_are_made_elsewhere = config.rollout.workers or config.rollout.remote_envs
        registry = pack_registry() if envs_are_made_elsewhere else ()
        specs = []
        for worker_index, env_indices in envs_by_worker(config).items():
            spec = WorkerSpec(
                config=config,
                worker_index=worker_index,
                env_indices=env_indices if self._has_training_envs else range(0),
                callbacks=callbacks,
                registry=registry,
                recorded_envs=recorded,
            )
            specs.append(self._position.applied_to(spec))
        return specs

    def _launch(self, spec: WorkerSpec) -> object:
        if self._callback_sender is None:
            return self._backend.launch(spec)
        # Settings and callbacks go in one pickle, so that they share objects in the worker as they do here.
        with self._callback_sender.without_attributes():
            return self._backend.launch(spec)

    def stop(self) -> None:
        """Close the envs and end the workers. The next call starts new ones."""
        members = self._members
        self._members = []
        self._sampling_ahead = None
        if members:
            self._backend.close([member.handle for member in members if member.handle is not None])

    def close(self) -> None:
        """Stop for good."""
        try:
            self.stop()
        finally:
            if self._callback_sender:
                self._callback_sender.release()

    # Calls.

    def sample(self, iteration: int, videos: Mapping[int, int]) -> list[WorkerSample]:
        """Have every worker sample its share of a batch. `videos` says how many episodes to record, by env index."""
        samples = self.call([partial(Worker.sample, iteration=iteration, videos=videos)] * len(self))
        self._position.advance(samples)
        return samples

    def sample_ahead(self, iteration: int, videos: Mapping[int, int]) -> None:
        """Do as `sample` does, without waiting. Any other call waits until the workers are done with this one."""
        calls = [partial(Worker.sample, iteration=iteration, videos=videos)] * len(self)
        self._sampling_ahead = self._begin(calls)

    @property
    def is_sampling_ahead(self) -> bool:
        """Whether `take_sample_ahead` has a batch to return. Stopping the workers drops it."""
        return self._sampling_ahead is not None

    def take_sample_ahead(self) -> list[WorkerSample]:
        """Wait for the batch that `sample_ahead` began, and return it. Only now does a checkpoint count it as taken."""
        assert self._sampling_ahead is not None
        samples: list[WorkerSample] = self._finish(self._sampling_ahead)
        self._sampling_ahead = None
        self._position.advance(samples)
        return samples

    def call(self, calls: Sequence[WorkerCall[T]], *, keep_workers_on_error: bool = False) -> list[T]:
        """Run one function in each worker, all at once, and return their answers in order.

        Each worker first gets the weights and callback attributes that have changed. One that dies is rebuilt, and
        runs its function again, as far as `rollout.max_restarts` allows.

        Args:
            calls: One for each worker. If there are fewer, the last workers get none.
            keep_workers_on_error: For calls that leave the episodes in play intact even if they fail. Otherwise
                an error stops all workers, since their envs may be in the middle of a step.
        """
        return self._finish(self._begin(calls), keep_workers_on_error)

    def _begin(self, calls: Sequence[WorkerCall[Any]]) -> list[_PendingCall]:
        self.start()
        if self._sampling_ahead is not None:
            self._finish(self._sampling_ahead)
        pending = [_PendingCall(member, request) for member, request in zip(self._members, calls, strict=False)]
        with self._stopping_on_error():
            self._submit({call.member: call.request for call in pending})
        return pending

    def _finish(self, pending: Sequence[_PendingCall], keep_workers_on_error: bool = False) -> list[Any]:
        with self._stopping_on_error():
            self._wait_for(pending, keep_workers_on_error)
        for call in pending:
            if isinstance(call.answer, Exception):
                raise call.answer
        return [call.answer for call in pending]

    @contextlib.contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            self._is_in_call = True
            yield
        except BaseException as error:
            # After a signal the batch is sampled again as it was. After an error, a seed may be what kills the env.
            if isinstance(error, Exception):
                self._position.skip_batch()
            # A simulator that has failed often fails to close too, which must not hide the first error.
            with contextlib.suppress(Exception):
                self.stop()
            raise
        finally:
            self._is_in_call = False

    def bring_up_to_date(self) -> None:
        """Give every worker what has changed, now and not with its next task."""
        self.call([Worker.declare_policies] * len(self), keep_workers_on_error=True)

    def require_idle(self, method: str) -> None:
        """Refuse a method of the trainer that is called while episodes are being played."""
        if self._is_in_call:
            raise RollscopeError(f"{method} cannot be called from an episode's hook. Call it in on_train_result.")

    def resend_weights(self, policies: Container[str] | None = None) -> None:
        """Have each worker's next call bring the weights of these policies, or of all, even if they have not changed.

        That undoes whatever was done to a worker's own copy.
        """
        for member in self._members:
            for name in list(member.policy_versions):
                if policies is None or name in policies:
                    del member.policy_versions[name]

    def _submit(self, requests: Mapping[_Member, WorkerCall[Any]]) -> None:
        """Send each request to its worker, with whatever that worker lacks."""
        store = self._policy_store
        latest = store.versioned_snapshots()
        restarts_left = self._config.rollout.max_restarts - self._restarts
        sender = self._callback_sender
        if sender:
            sender.refresh()
        for member, request in requests.items():
            snapshots = {
                name: versioned.snapshot
                for name, versioned in latest.items()
                if member.policy_versions.get(name) != versioned.version
            }
            update = WorkerUpdate(
                snapshots=snapshots,
                callback_updates=sender.updates_since(member.callback_version) if sender else {},
                restarts_left=restarts_left,
                policy_changes=None if member.policy_changes is store.changes else store.changes,
                dropped=[name for name in member.policy_versions if name not in latest],
                pool_draw=store.pool_draw,
            )
            self._backend.submit(member.handle, update, request)
            member.policy_versions_in_flight = {name: versioned.version for name, versioned in latest.items()}
            member.policy_changes_in_flight = store.changes
            if update.policy_changes is not None:
                member.policy_changes = None
            if sender:
                member.callback_version_in_flight = sender.version

    def _wait_for(self, calls: Sequence[_PendingCall], keep_workers_on_error: bool) -> None:
        waiting = [call for call in calls if not call.is_done]
        while waiting:
            ready = self._backend.ready([call.member.handle for call in waiting], _POLL_SECONDS)
            for call in waiting:
                self._poll(call, is_ready=call.member.handle in ready, keep_workers_on_error=keep_workers_on_error)
            waiting = [call for call in waiting if not call.is_done]

    def _poll(self, call: _PendingCall, *, is_ready: bool, keep_workers_on_error: bool) -> None:
        """Take a worker's answer if it has one. Rebuild the worker if it has died or hangs."""
        member = call.member
        try:
            if not is_ready:
                self._kill_if_stuck(member)
                return
            reply = self._backend.result(member.handle)
            self._note_reply(member, reply)
            answer = reply.answer
        except Exception as error:
            if self._is_lost(call, error):
                self._restart(member, error)
                call.is_restarting = True
                return
            if not keep_workers_on_error or call.is_restarting:
                raise
            answer = error

        if call.is_restarting and call.request is not Worker.start:
            call.is_restarting = False
            self._submit({member: call.request})
        else:
            call.answer = answer
            call.is_done = True

    def _note_reply(self, member: _Member, reply: WorkerReply[Any]) -> None:
        member.policy_versions = member.policy_versions_in_flight
        member.policy_changes = member.policy_changes_in_flight
        member.callback_version = member.callback_version_in_flight
        member.episodes_opened = reply.episodes_opened
        member.env_count = reply.env_count
        self._position.note_reply(reply)
        self.masks_in_info |= reply.masks_in_info
        if reply.sampler_note:
            self.sampler_notes.add(reply.sampler_note)
        for name, new in reply.new_policies.items():
            self._policy_store.add(name, new.spaces, new.state_space)
        if self._callback_sender:
            self._callback_sender.changed_by_workers |= reply.changed_attributes

    # Failures.

    def _kill_if_stuck(self, member: _Member) -> None:
        """Kill a worker whose env call has ignored its alarm, and raise the timeout for it."""
        seconds = self._config.rollout.timeout_s
        if not seconds:
            return
        env_call = self._backend.overdue(member.handle, seconds)
        if env_call:
            self._kill(member)
            raise timeout_error(f"{env_call} on worker {member.spec.worker_index}", seconds)

    def _kill(self, member: _Member) -> None:
        if member.handle is not None:
            self._backend.close([member.handle], kill=True)
        member.handle = None

    @staticmethod
    def _is_lost(call: _PendingCall, error: Exception) -> bool:
        """Say whether the worker itself is gone, or has been rebuilt and could not make its envs."""
        member = call.member
        was_killed = member.handle is None
        # An error with a cause was raised inside a living worker, and is about one of its remote envs.
        has_died = member.spec.has_own_process and isinstance(error, ProcessDied) and error.__cause__ is None
        has_no_envs = call.is_restarting and came_from_constructor(error)
        return was_killed or has_died or has_no_envs

    def _restart(self, member: _Member, error: Exception) -> None:
        """Replace a lost worker, and have the new one make its envs. Raises `error` if no restarts are left."""
        spec = member.spec
        self._kill(member)
        if self._restarts >= self._config.rollout.max_restarts:
            envs = f"envs {spec.env_indices[0]} to {spec.env_indices[-1]}" if spec.env_indices else "no envs"
            error.add_note(f"Worker {spec.worker_index} ran {envs}. {NO_RESTARTS_LEFT}")
            raise error
        self.count_restart(Fault(spec.worker_index, None, f"{type(error).__name__}: {error}", member.env_count))

        # Skip every seed that the lost batch can have used, since one of them may be what kills the env.
        member.episodes_opened += self._config.rollout.batch_steps + 1
        member.spec = replace(
            spec, episodes_opened=member.episodes_opened, restarts=spec.restarts + 1, progress={}, global_state=None
        )
        member.handle = self._launch(member.spec)
        member.callback_version = 0
        member.policy_versions = {}
        member.policy_changes = None
        member.env_count = 0
        self._submit({member: Worker.start})

    def count_restart(self, fault: Fault) -> None:
        """Count a restart, and add it to `faults`. A worker knows only its own, so the run's limit is held here."""
        self._restarts += 1
        limit = self._config.rollout.max_restarts
        if self._restarts > limit:
            self._position.skip_batch()
            self.stop()
            raise WorkerError(
                f"Envs failed more often than rollout.max_restarts ({limit}). "
                f"The last was env {fault.env_index} on worker {fault.worker_index}: {fault.error}"
            )
        self.faults.append(fault)

    # Checkpoints.

    def read_callback_state(self, callback: Callback) -> Mapping[Any, Any]:
        """Return a callback's `state_dict()`. Raises ConfigError if it is stale, since only workers change it."""
        if self._callback_sender:
            return self._callback_sender.read_state(callback)
        return callback.state_dict()

    def state(self, arrays: Arrays) -> dict[str, Any]:
        """Return what a checkpoint keeps of the workers. Arrays go into `arrays`."""
        return self._position.state(arrays) | {"masks_in_info": sorted(self.masks_in_info)}

    def load_state(self, state: Mapping[str, Any], arrays: Arrays, *, same_run: bool) -> None:
        """Go on from a checkpoint: exactly if it is the run's own and no worker has started, else on unused seeds."""
        self.masks_in_info |= set(state["masks_in_info"])
        if self.is_sampling_ahead:
            # Other weights have sampled it, for another iteration. Its episodes go with it.
            self.take_sample_ahead()
            self.call([Worker.give_up_episodes] * len(self))
        may_go_on_exactly = same_run and not self._members
        if may_go_on_exactly and self._position.load_state(state, arrays):
            return
        if state["next_episode"] > self._position.next_episode:
            self._renumber(state["next_episode"])

    def _renumber(self, first_episode: int) -> None:
        if self._members:
            self.call([partial(Worker.renumber, first_episode=first_episode)] * len(self))
        for member in self._members:
            member.spec = replace(member.spec, first_episode=first_episode)
        self._position.renumber(first_episode)

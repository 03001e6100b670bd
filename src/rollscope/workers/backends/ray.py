"""Workers as Ray actors, on a cluster that the user has named or initialised."""

import contextlib
import os
import pickle
import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rollscope.config import RolloutConfig
from rollscope.envs.timeouts import Heartbeat
from rollscope.errors import ConfigError, RollscopeWarning, import_extra
from rollscope.ipc import pickling, process
from rollscope.ipc.pickling import PackedError
from rollscope.utils import imports
from rollscope.workers.backends.base import PICKLING_ERRORS, Backend, close_seconds, unsendable
from rollscope.workers.messages import WorkerReply, WorkerSpec, WorkerUpdate
from rollscope.workers.worker import Worker, WorkerCall

# Ray is optional, so its actors and object references have no types here.
ray: Any = import_extra("ray", "ray", "rollout.backend = 'ray'")

_PLACEMENT_PATIENCE_SECONDS = 30.0
_HEARTBEAT_READ_SECONDS = 10
# The ways in which Ray says that a worker is gone. OutOfMemoryError comes from its own memory monitor.
_DEATHS = (
    ray.exceptions.RayActorError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.LocalRayletDiedError,
)


class _Location(NamedTuple):
    """Where an actor runs."""

    node_id: str
    heartbeat_path: str | None


class RollscopeWorker:
    """The actor. Calls come as bytes and errors go as values, so both read as they do with local workers."""

    def __init__(
        self,
        pickled_spec: bytes,
        variables: dict[str, str],
        import_paths: list[str],
        trainer_folder: str,
        has_timeout: bool,
    ) -> None:
        """Set the process up. The worker is built in the first call, which can report errors."""
        resemble_trainer(variables, import_paths, trainer_folder)
        self._pickled_spec = pickled_spec
        self._heartbeat_path = Heartbeat.create() if has_timeout else None
        self._worker: Worker | None = None

    def location(self) -> _Location:
        """Return where this actor runs. An answer also shows that Ray has found room for it."""
        return _Location(ray.get_runtime_context().get_node_id(), self._heartbeat_path)

    def call(self, pickled_call: bytes) -> bytes | PackedError:
        """Run `Worker.call`, and return its pickled reply or its error. Arrays that Ray sends itself are read-only."""
        try:
            if self._worker is None:
                process.run_setup()
                self._worker = Worker(pickle.loads(self._pickled_spec), self._heartbeat_path)
            update, request = pickle.loads(pickled_call)
            return pickling.dumps(self._worker.call(update, request))
        except Exception as error:
            if isinstance(error, ModuleNotFoundError | imports.CodeNotFound):
                error.add_note("Each Ray node needs your code: install it there, or pass Ray a runtime_env.")
            return PackedError.of(error)

    def close(self) -> None:
        """Close the worker's envs."""
        if self._worker:
            self._worker.close()
        if self._heartbeat_path:
            Heartbeat.remove(self._heartbeat_path)


@dataclass(eq=False)
class _Handle:
    """One actor, as the trainer sees it."""

    name: str
    actor: Any
    location_ref: Any
    launched_at: float
    reply_ref: Any = None
    """The reply to the call in flight, if there is one."""
    submitted_at: float = 0.0

    def is_placed(self) -> bool:
        """Say whether Ray has found the actor a node."""
        finished, _ = ray.wait([self.location_ref], timeout=0)
        return bool(finished)


class RayBackend(Backend[_Handle]):
    """Ray restarts nothing itself here, since a rebuilt worker needs current weights and callback state."""

    def __init__(self, config: RolloutConfig) -> None:
        join_cluster(config)
        self._config = config
        self._resources = _resources_of(config)
        self._has_warned_of_waiting = False

    def launch(self, spec: WorkerSpec) -> _Handle:
        options = actor_options(self._config)
        variables = variables_for(options)
        has_timeout = self._config.timeout_s is not None
        actor_class = ray.remote(RollscopeWorker).options(**options)
        import_paths = imports.search_path()
        actor = actor_class.remote(_pickled(spec), variables, import_paths, os.getcwd(), has_timeout)
        return _Handle(f"Worker {spec.worker_index}", actor, actor.location.remote(), time.monotonic())

    def submit(self, handle: _Handle, update: WorkerUpdate, request: WorkerCall[Any]) -> None:
        handle.reply_ref = handle.actor.call.remote(_pickled((update, request)))
        handle.submitted_at = time.monotonic()

    def ready(self, handles: Sequence[_Handle], seconds: float) -> list[_Handle]:
        finished, _ = ray.wait([handle.reply_ref for handle in handles], timeout=seconds)
        if not finished and not self._has_warned_of_waiting:
            self._warn_of_waiting(handles)
        return [handle for handle in handles if handle.reply_ref in finished]

    def _warn_of_waiting(self, handles: Sequence[_Handle]) -> None:
        """Name the workers that have long been without a node, since Ray would let them wait for ever."""
        for handle in handles:
            if time.monotonic() - handle.launched_at > _PLACEMENT_PATIENCE_SECONDS and not handle.is_placed():
                self._has_warned_of_waiting = True
                warnings.warn(
                    f"{handle.name} is waiting for Ray to find it {self._resources}; the cluster has "
                    f"{ray.available_resources()} free. Add nodes, or lower rollout.workers or rollout.resources.",
                    RollscopeWarning,
                    stacklevel=1,
                )

    def result(self, handle: _Handle) -> WorkerReply[Any]:
        reply_ref = handle.reply_ref
        handle.reply_ref = None
        try:
            answer = ray.get(reply_ref)
        except _DEATHS as error:
            raise process.ProcessDied(f"{handle.name} died. Ray says: {error}") from None
        if isinstance(answer, PackedError):
            raise answer.unpack()
        reply: WorkerReply[Any] = pickle.loads(answer)
        return reply

    def overdue(self, handle: _Handle, seconds: float) -> str | None:
        if time.monotonic() - handle.submitted_at < seconds or not handle.is_placed():
            return None
        # The heartbeat's file is on the worker's node, so a task there reads it.
        with contextlib.suppress(ray.exceptions.RayError):
            location: _Location = ray.get(handle.location_ref)
            same_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(location.node_id, soft=False)
            read_heartbeat = ray.remote(Heartbeat.overdue).options(num_cpus=0, scheduling_strategy=same_node)
            return ray.get(read_heartbeat.remote(location.heartbeat_path, seconds), timeout=_HEARTBEAT_READ_SECONDS)
        return None

    def close(self, handles: Sequence[_Handle], *, kill: bool = False) -> None:
        # Any call after ray.shutdown() would start a new cluster.
        if not ray.is_initialized():
            return
        try:
            if not kill:
                self._close_envs([handle for handle in handles if handle.is_placed()])
        finally:
            for handle in handles:
                ray.kill(handle.actor)

    def _close_envs(self, handles: Sequence[_Handle]) -> None:
        """Wait for workers to close their envs. One that is stuck in a call is not waited for that long."""
        close_refs = {handle: handle.actor.close.remote() for handle in handles}
        calls_in_flight = [handle.reply_ref for handle in handles if handle.reply_ref is not None]
        stuck_calls = _wait_for_all(calls_in_flight, process.STOP_SECONDS)
        closing = [close_refs[handle] for handle in handles if handle.reply_ref not in stuck_calls]
        _wait_for_all(closing, close_seconds(self._config))


def resemble_trainer(variables: dict[str, str], import_paths: list[str], trainer_folder: str) -> None:
    """In an actor: take over the trainer's variables, import paths and working folder, as far as this node has them."""
    from threadpoolctl import threadpool_limits

    os.environ.update(variables)
    # Where a node has the trainer's folders, as on one machine or a shared disk, its code is found there.
    sys.path += [path for path in import_paths if path not in sys.path and os.path.isdir(path)]
    if ray.get_runtime_context().runtime_env.get("working_dir"):
        imports.add_local_copy(trainer_folder, os.getcwd())
    elif os.path.isdir(trainer_folder):
        os.chdir(trainer_folder)
    threadpool_limits(int(variables["OMP_NUM_THREADS"]))


def _resources_of(config: RolloutConfig) -> dict[str, float]:
    return {"CPU": 1.0} | config.resources


def actor_options(config: RolloutConfig) -> dict[str, Any]:
    """Return the options of an actor that takes `rollout.resources`."""
    # Ray has options of their own for three resources, and takes the rest as custom ones.
    custom_resources = _resources_of(config)
    return {
        "num_cpus": custom_resources.pop("CPU"),
        "num_gpus": custom_resources.pop("GPU", 0),
        "memory": custom_resources.pop("memory", None),
        "resources": custom_resources,
        "scheduling_strategy": _scheduling_strategy(),
    }


def variables_for(options: dict[str, Any]) -> dict[str, str]:
    """Return the environment variables of an actor with these options."""
    variables = dict.fromkeys(process.THREAD_VARIABLES, str(max(int(options["num_cpus"]), 1)))
    return variables | {process.SETUP_VARIABLE: os.environ.get(process.SETUP_VARIABLE, "")}


def room_for(config: RolloutConfig) -> int:
    """Return how many actors that take `rollout.resources` the whole cluster can hold."""
    has = ray.cluster_resources()
    needs = {name: amount for name, amount in _resources_of(config).items() if amount}
    return int(min((has.get(name, 0) // amount for name, amount in needs.items()), default=has.get("CPU", 1)))


def join_cluster(config: RolloutConfig) -> None:
    """Join the cluster that the settings name, unless this process is in one."""
    if ray.is_initialized():
        return
    address = config.ray_address or os.environ.get("RAY_ADDRESS")
    if not address:
        raise ConfigError(
            "rollout.backend is 'ray', but there is no cluster to join, and rollscope never starts one. "
            "Call ray.init() first, or set rollout.ray_address ('auto' finds a cluster on this machine)."
        )
    ray.init(address=address)


def _scheduling_strategy() -> object:
    """Spread workers over the nodes, unless the caller has reserved bundles for them, as a Tune trial can."""
    reserved = ray.util.get_current_placement_group()
    if reserved is None or reserved.bundle_count < 2:
        return "SPREAD"
    return ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(reserved)


def _wait_for_all(refs: list[Any], seconds: float) -> list[Any]:
    """Wait at most `seconds` for some calls, and return those that have not finished."""
    if not refs:
        return []
    _, unfinished = ray.wait(refs, num_returns=len(refs), timeout=seconds)
    return unfinished


def _pickled(value: object) -> bytes:
    try:
        return pickling.dumps(value)
    except PICKLING_ERRORS as error:
        raise unsendable(error) from error

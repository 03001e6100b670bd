"""Workers as Ray actors, on a cluster that the user has named or initialised."""

import contextlib
import os
import pickle
import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rollscope.config import RolloutConfig
from rollscope.envs.timeouts import Heartbeat
from rollscope.errors import ConfigError, RollscopeWarning, import_extra
from rollscope.ipc import pickling, process
from rollscope.ipc.pickling import PackedError
from rollscope.utils import imports
from rollscope.workers.backends.base import close_seconds, unsendable
from rollscope.workers.worker import Worker, WorkerReply, WorkerSpec

ray: Any = import_extra("ray", "ray", "rollout.backend = 'ray'")
_PLACEMENT_PATIENCE_SECONDS = 30.0
# The ways in which Ray says that a worker is gone. The third comes from its own memory monitor.
_DEATHS = (
    ray.exceptions.RayActorError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.LocalRayletDiedError,
)


class RollscopeWorker:
    """The actor. Calls come as bytes and errors go as values, so both read as they do with local workers."""

    def __init__(self, setup: bytes, variables: dict[str, str], paths: list[str], folder: str, timed: bool) -> None:
        from threadpoolctl import threadpool_limits

        os.environ.update(variables)
        # Where a node has the trainer's folders, as on one machine or a shared disk, its code is found there.
        sys.path += [path for path in paths if path not in sys.path and os.path.isdir(path)]
        if ray.get_runtime_context().runtime_env.get("working_dir"):
            imports.add_copy(folder, os.getcwd())
        elif os.path.isdir(folder):
            os.chdir(folder)
        threadpool_limits(int(variables["OMP_NUM_THREADS"]))
        self._setup, self._board = setup, Heartbeat.create() if timed else None
        self._worker: Worker | None = None

    def place(self) -> tuple[str, str | None]:
        return ray.get_runtime_context().get_node_id(), self._board

    def call(self, call: bytes) -> WorkerReply | PackedError:
        try:
            if self._worker is None:
                process.run_setup()
                self._worker = Worker(pickle.loads(self._setup), self._board)
            return self._worker.call(*pickle.loads(call))
        except Exception as error:
            if isinstance(error, ModuleNotFoundError | imports.CodeNotFound):
                error.add_note("Each Ray node needs your code: install it there, or pass Ray a runtime_env.")
            return PackedError.of(error)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        if self._board:
            os.unlink(self._board)


@dataclass(eq=False)
class _Handle:
    name: str
    actor: Any
    place: Any
    launched: float
    answer: Any = None
    submitted: float = 0.0


def _dumps(value: Any) -> bytes:
    try:
        return pickling.dumps(value)
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise unsendable(error) from error


class Ray:
    """Ray restarts nothing itself here, since a rebuilt worker needs current weights and callback state."""

    def __init__(self, config: RolloutConfig) -> None:
        if not ray.is_initialized():
            address = config.ray_address or os.environ.get("RAY_ADDRESS")
            if not address:
                raise ConfigError(
                    "rollout.backend is 'ray', but there is no cluster to join, and rollscope never starts one. "
                    "Call ray.init() first, or set rollout.ray_address ('auto' finds a cluster on this machine)."
                )
            ray.init(address=address)
        self._config, self._warned = config, False
        self._resources = {"CPU": 1.0} | config.resources

    def launch(self, setup: WorkerSpec) -> _Handle:
        custom = dict(self._resources)
        options = {
            "num_cpus": custom.pop("CPU"),
            "num_gpus": custom.pop("GPU", 0),
            "memory": custom.pop("memory", None),
        }
        variables = dict.fromkeys(process.THREAD_VARIABLES, str(max(int(self._resources["CPU"]), 1)))
        variables[process.SETUP_VARIABLE] = os.environ.get(process.SETUP_VARIABLE, "")
        kind = ray.remote(RollscopeWorker).options(**options, resources=custom, scheduling_strategy=_placement())
        paths, timed = imports.search_path(), self._config.timeout_s is not None
        actor = kind.remote(_dumps(setup), variables, paths, os.getcwd(), timed)
        return _Handle(f"Worker {setup.worker_index}", actor, actor.place.remote(), time.monotonic())

    def submit(self, handle: _Handle, *call: Any) -> None:
        handle.answer, handle.submitted = handle.actor.call.remote(_dumps(call)), time.monotonic()

    def ready(self, handles: Sequence[_Handle], seconds: float) -> list[_Handle]:
        done, _ = ray.wait([handle.answer for handle in handles], timeout=seconds)
        for handle in () if done or self._warned else handles:
            if time.monotonic() - handle.launched > _PLACEMENT_PATIENCE_SECONDS and not self._placed(handle):
                self._warned = True
                warnings.warn(
                    f"{handle.name} is waiting for Ray to find it {self._resources}; the cluster has "
                    f"{ray.available_resources()} free. Add nodes, or lower rollout.workers or rollout.resources.",
                    RollscopeWarning,
                    stacklevel=1,
                )
        return [handle for handle in handles if handle.answer in done]

    @staticmethod
    def _placed(handle: _Handle) -> bool:
        return bool(ray.wait([handle.place], timeout=0)[0])

    def result(self, handle: _Handle) -> WorkerReply:
        reference, handle.answer = handle.answer, None
        try:
            answer = ray.get(reference)
        except _DEATHS as error:
            raise process.ProcessDied(f"{handle.name} died. Ray says: {error}") from None
        if isinstance(answer, PackedError):
            raise answer.unpack()
        return answer

    def overdue(self, handle: _Handle, seconds: float) -> str | None:
        if time.monotonic() - handle.submitted < seconds or not self._placed(handle):
            return None
        # The board is on the worker's node, so a task there reads it.
        with contextlib.suppress(ray.exceptions.RayError):
            node, board = ray.get(handle.place)
            there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
            read = ray.remote(Heartbeat.overdue).options(num_cpus=0, scheduling_strategy=there)
            return ray.get(read.remote(board, seconds), timeout=10)
        return None

    def close(self, handles: Sequence[_Handle], *, kill: bool = False) -> None:
        # Any call after ray.shutdown() would start a new cluster.
        if not ray.is_initialized():
            return
        try:
            if not kill:
                self._let_close([handle for handle in handles if self._placed(handle)])
        finally:
            for handle in handles:
                ray.kill(handle.actor)

    def _let_close(self, handles: Sequence[_Handle]) -> None:
        """Wait for workers to close their envs. One that is stuck in a call is not waited for that long."""
        closing = {handle: handle.actor.close.remote() for handle in handles}
        calls = [handle.answer for handle in handles if handle.answer is not None]
        _, stuck = ray.wait(calls, num_returns=len(calls), timeout=process.STOP_SECONDS) if calls else ([], [])
        if begun := [reference for handle, reference in closing.items() if handle.answer not in stuck]:
            ray.wait(begun, num_returns=len(begun), timeout=close_seconds(self._config))


def _placement() -> Any:
    """Spread workers over the nodes, unless the caller has reserved bundles for them, as a Tune trial can."""
    reserved = ray.util.get_current_placement_group()
    if reserved is None or reserved.bundle_count < 2:
        return "SPREAD"
    return ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(reserved)

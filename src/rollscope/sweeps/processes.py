"""Where jobs run: each in a new process, on this machine or on a Ray cluster."""

import os
import pickle
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from rollscope.config import Config
from rollscope.config.encoding import encode_section
from rollscope.errors import RollscopeError
from rollscope.ipc import pickling, process
from rollscope.sweeps.jobs import Job, JobRunner, Outcome, allows_one_copy
from rollscope.training.speed_advice import usable_cores
from rollscope.utils import imports
from rollscope.utils.redaction import error_text
from rollscope.workers.backends.base import PICKLING_ERRORS, unsendable

# How long a run that is told to stop gets to save.
_STOP_S = 30.0


class StartedJob(Protocol):
    """A job in its process. That never outlives the process that started it."""

    def outcome(self) -> Outcome | None:
        """Return what came of the job and end its process, or return None at once if it is still going."""

    def ask_to_stop(self) -> None:
        """Have the job end early."""

    def wait_until_stopped(self) -> None:
        """Follow `ask_to_stop`. Afterwards the process is gone."""


class JobStarter(Protocol):
    """Starts jobs."""

    capacity: int
    """How many it has the processors for."""

    def start(self, job: Job) -> StartedJob:
        """Start a job. Raises ConfigError if it cannot be sent."""


def place_for(configs: Sequence[Config], jobs: int | None) -> JobStarter:
    """Return where runs with these settings train, `jobs` at a time. With no settings, where runs are scored."""
    rollouts = [config.rollout for config in configs]
    workers = max((rollout.workers for rollout in rollouts), default=0)
    has_one_env = any(allows_one_copy(encode_section(config)) for config in configs)
    if not rollouts or any(rollout.backend != "ray" for rollout in rollouts):
        return _Local(1 if has_one_env else usable_cores() // max(workers, 1), jobs)

    # Importing this module imports Ray.
    from rollscope.workers.backends import ray as on_ray

    on_ray.join_cluster(rollouts[0])
    room = on_ray.room_for(rollouts[0])
    if workers:
        # A trainer on the cluster could take the place that its own workers wait for, so trainers stay here.
        return _Local(1 if has_one_env else min(usable_cores(), room // workers), jobs)
    return _OnRay(on_ray, on_ray.actor_options(rollouts[0]), 1 if has_one_env else room)


def _pickled(job: Job) -> bytes:
    try:
        return pickling.dumps(job)
    except PICKLING_ERRORS as error:
        raise unsendable(error) from error


class _PickledJobRunner(JobRunner):
    """Takes a job as bytes, so that code which cannot be found where it runs is that job's error."""

    def run_pickled(self, pickled_job: bytes) -> Outcome:
        try:
            job = pickle.loads(pickled_job)
        except Exception as error:
            return Outcome(error=f"Its settings could not be loaded in another process: {error_text(error)}")
        return self.run(job)


class _Local:
    def __init__(self, capacity: int, jobs: int | None) -> None:
        self.capacity = max(capacity, 1)
        self._jobs = jobs or self.capacity

    def start(self, job: Job) -> StartedJob:
        return _LocalJob(_pickled(job), threads=max(usable_cores() // self._jobs, 1))


class _LocalJob:
    def __init__(self, pickled_job: bytes, threads: int) -> None:
        self._child = process.ChildProcess("Its process", _PickledJobRunner, threads=threads)
        self._child.submit("run_pickled", pickled_job)
        self._has_started = False

    def outcome(self) -> Outcome | None:
        try:
            while process.wait_for([self._child], 0):
                answer: Outcome = self._child.result()
                if self._has_started:
                    # The job has closed all that it opened.
                    self._child.kill()
                    return answer
                self._has_started = True
        except RollscopeError as error:
            self._child.kill()
            return Outcome(error=str(error))
        return None

    def ask_to_stop(self) -> None:
        self._child.request_close()

    def wait_until_stopped(self) -> None:
        deadline = time.monotonic() + _STOP_S
        self._child.wait_until_closed(deadline, deadline)


class _OnRay:
    def __init__(self, on_ray: Any, options: dict[str, Any], capacity: int) -> None:
        self.capacity = max(capacity, 1)
        self._on_ray = on_ray
        self._options = options

    def start(self, job: Job) -> StartedJob:
        ray = self._on_ray.ray
        variables = self._on_ray.variables_for(self._options)
        actor = ray.remote(RollscopeRun).options(**self._options).remote(variables, imports.search_path(), os.getcwd())
        return _RayJob(ray, actor, actor.run.remote(_pickled(job), str(job.run.parent)))


class RollscopeRun:
    """The Ray actor of one job."""

    def __init__(self, variables: dict[str, str], import_paths: list[str], callers_folder: str) -> None:
        from rollscope.workers.backends.ray import resemble_trainer

        resemble_trainer(variables, import_paths, callers_folder)

    def run(self, pickled_job: bytes, parent_folder: str) -> Outcome:
        """Do a job, if the folder that is to hold its run can be seen from this node."""
        if not Path(parent_folder).is_dir():
            return Outcome(
                error=f"Its Ray node has no {parent_folder}. Put run_dir on a disk that all nodes share, or set "
                "rollout.workers, so that runs stay on this machine and only their workers go to the cluster."
            )
        process.run_setup()
        return _PickledJobRunner().run_pickled(pickled_job)


class _RayJob:
    def __init__(self, ray: Any, actor: Any, answer_ref: Any) -> None:
        self._ray = ray
        self._actor = actor
        self._answer_ref = answer_ref

    def outcome(self) -> Outcome | None:
        finished, _ = self._ray.wait([self._answer_ref], timeout=0)
        if not finished:
            return None
        try:
            answer: Outcome = self._ray.get(self._answer_ref)
        except self._ray.exceptions.RayError as error:
            answer = Outcome(error=f"Its process died. Ray says: {error}")
        self._ray.kill(self._actor)
        return answer

    def ask_to_stop(self) -> None:
        # It goes on from its last checkpoint, if it is ever resumed.
        self._ray.kill(self._actor)

    def wait_until_stopped(self) -> None:
        pass

"""How a front, such as RLlib's, takes part in a worker."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rollscope.callbacks.base import Callback
from rollscope.policies.run_policies import RunPolicies

if TYPE_CHECKING:
    from rollscope.workers.worker import Worker


class WorkerExtension(Callback):
    """A callback that also gets the worker itself. It is not part of the public API.

    List at most one among the callbacks of a run or a `WorkerGroup`. It travels to each worker as any callback does,
    and what the trainer's process assigns to it arrives before the next call. The defaults give a plain worker.
    """

    history_in_memory = False
    """Whether the history of a long life must stay in memory, because the extension reads it directly."""

    def make_policies(self, worker: "Worker") -> RunPolicies:
        """Return what becomes `worker.run_policies`.

        It is called once in each worker, a rebuilt one too. By then this object has its attributes, and the worker
        has neither envs nor the trainer's weights.
        """
        return RunPolicies(worker.config, worker.device, worker.make_policy)

    def before_call(self, worker: "Worker") -> None:
        """Called before each call to the worker, `start` included, when the new weights and attributes are in."""


def find_extension(callbacks: Sequence[Callback]) -> WorkerExtension:
    """Return the extension among some callbacks, or else one that changes nothing."""
    extensions = [callback for callback in callbacks if isinstance(callback, WorkerExtension)]
    if len(extensions) > 1:
        raise ValueError(f"A worker takes one WorkerExtension, and the callbacks hold {len(extensions)}.")
    return extensions[0] if extensions else WorkerExtension()

"""The core's callback that makes each worker of a group an RLlib runner."""

import os
import pickle
from collections.abc import Sequence
from typing import Any

from rollscope.callbacks.transitions import WorkerBatch
from rollscope.envs.adapters.base import Context
from rollscope.ipc import pickling
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.policy_store import PolicyStore
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.runners.callback_sync import Receiver, Updates
from rollscope.rllib.runners.callbacks import make_callbacks
from rollscope.rllib.runners.dispatch import Hooks
from rollscope.rllib.runners.env_runner import make_runner
from rollscope.rllib.runners.hook_adapter import HookAdapter
from rollscope.rllib.runners.policy_mapping import RLlibPolicies
from rollscope.workers.backends.base import unsendable
from rollscope.workers.extension import WorkerExtension
from rollscope.workers.worker import Worker

# The names under which a worker attaches to a sample its `RunnerMetrics`, and each policy's labels.
RUNNER_METRICS = "rllib/runner_metrics"
LABELS = "rllib/labels"


class WorkerAdapter(HookAdapter, WorkerExtension):
    """Makes a runner in each worker, keeps it up to date, and sends its metrics to the algorithm."""

    # The episodes that hooks get read the lists of a life's history directly.
    history_in_memory = True

    # The algorithm assigns these, and the core sends them to each worker's copy of this object.
    callback_updates: Updates = {}  # noqa: RUF012
    trained_env_steps = 0
    # A pickled `PolicyList`, once policies have been added or removed.
    policy_list: bytes | None = None

    def __init__(
        self,
        translated: TranslatedConfig,
        hooks: Hooks,
        store: PolicyStore,
        callbacks: Sequence[Any] | None,
    ) -> None:
        """Make the adapter of one group of workers.

        Args:
            translated: The group's config.
            hooks: The program's hooks, which tell what events are needed.
            store: The trainer's policies, for a worker in the algorithm's process.
            callbacks: The objects for such a worker to use, or None if it should make its own, as remote ones do.
        """
        super().__init__(translated.stack, hooks, keeps_samples=False)
        is_remote = bool(translated.config.num_env_runners)
        # Pickled once, so that the core has only bytes to compare when it looks for changed attributes.
        self._translated = pickled(translated) if is_remote else translated
        self._store = None if is_remote else store
        self._callbacks = None if is_remote else callbacks

    def make_policies(self, worker: Worker) -> RLlibPolicies:
        """Make the worker's runner, and return the policies that it acts with."""
        translated = pickle.loads(self._translated) if isinstance(self._translated, bytes) else self._translated
        if worker.spec.worker_index:
            variables = translated.config.extra_python_environs_for_worker
            os.environ.update({name: str(value) for name, value in variables.items()})
        callbacks = make_callbacks(translated.config) if self._callbacks is None else self._callbacks
        self.attach(make_runner(translated, callbacks, worker))
        self._receiver = Receiver(callbacks) if self._callbacks is None else None
        self._taken_lists: list[bytes] = []
        policies = RLlibPolicies(worker, self.runner, self._store)
        self.runner.core_policies = policies.policies
        return policies

    def before_call(self, worker: Worker) -> None:
        runner = self.runner
        runner.is_sampling = False
        runner.view.global_vars["timestep"] = self.trained_env_steps
        runner.metric_store.built_in = {"num_env_steps_sampled_lifetime": self.trained_env_steps}
        if self._receiver:
            self._receiver.apply(self.callback_updates)
        if self.policy_list is not None and [self.policy_list] != self._taken_lists:
            self._taken_lists[:] = [self.policy_list]
            runner.take_policies(pickle.loads(self.policy_list))

    def on_env_created(self, env: Any, context: Context) -> None:
        runner = self.runner
        settings = runner.translated.maker.settings_for(context)
        arguments = {
            "worker": runner.view,
            "sub_environment": env,
            "env_context": settings,
            "env_index": settings.vector_index,
        }
        runner.hooks.fire("on_sub_environment_created", arguments)
        # The new stack announces the whole vector of envs: once, and again when one of them is rebuilt.
        if settings.vector_index == 0 or context.restarts:
            arguments |= {"env_runner": runner.view, "metrics_logger": runner.view.metrics, "env": runner.vector_env}
            runner.hooks.fire("on_environment_created", arguments)

    def on_sample_end(self, batch: WorkerBatch, metrics: HookMetrics) -> None:
        labels = self._finish_batch(batch)
        runner_metrics = self.runner.take_metrics()
        if self._receiver:
            runner_metrics.changed_attributes = self._receiver.changed()
        metrics.attach(RUNNER_METRICS, runner_metrics)
        if self.runner.hooks.any("on_learn_on_batch"):
            metrics.attach(LABELS, labels)


def pickled(value: object) -> bytes:
    """Return what is to go to remote workers, or raise an error that says why it cannot."""
    try:
        return pickling.dumps(value)
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise unsendable(error) from error

"""A group of runners: those that sample for training, or those that evaluate."""

import functools
from collections import ChainMap
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from rollscope.policy_store import PolicyStore
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.runners.callback_sync import Sender
from rollscope.rllib.runners.env_runner import make_runner
from rollscope.rllib.runners.episode_metrics import RunnerMetrics
from rollscope.rllib.runners.fixed_policy import FixedPolicy
from rollscope.rllib.runners.play import play
from rollscope.rllib.runners.policy_mapping import RLlibPolicies
from rollscope.rllib.runners.runner import PolicyList, Runner
from rollscope.rllib.runners.worker_adapter import WorkerAdapter, pickled
from rollscope.spaces import Spaces
from rollscope.workers.group import WorkerGroup
from rollscope.workers.worker import Worker

Task = Callable[[Runner], Any]


class RunnerGroup:
    """Runs tasks on a group's runners. Each call first brings them the current weights and callback attributes.

    A runner's index is 0 in the algorithm's process, and counts from 1 in remote workers.
    """

    def __init__(
        self,
        translated: TranslatedConfig,
        adapter: WorkerAdapter,
        workers: WorkerGroup,
        store: PolicyStore,
        callbacks: Sequence[Any],
        sender: Sender | None,
    ) -> None:
        """Wrap the core's `workers`, which have been started with `adapter` as their callback."""
        self.adapter = adapter
        self.workers = workers
        self.remote_indices = range(1, translated.config.num_env_runners + 1)
        self._sampling_indices = self.remote_indices or range(1)
        self._sender = sender
        # With remote workers, the algorithm's process still has a runner, which holds policies and does not sample.
        self._idle_runner: Runner | None = None
        if self.remote_indices:
            self._fixed_policies = self._make_fixed_policies(translated)
            self._idle_runner = make_runner(translated, callbacks, None)
            self._idle_runner.core_policies = ChainMap[str, Any](store.policies, self._fixed_policies)
            self._idle_runner.announce_policies()

    def _make_fixed_policies(self, translated: TranslatedConfig) -> dict[str, FixedPolicy]:
        """Return this process's own copy of each hand-written policy. Only a worker knows their spaces."""
        policy_configs = translated.policy_configs
        if not any(policy_config.fixed for policy_config in policy_configs.values()):
            return {}
        (spaces_by_id,) = self.call({1: _fixed_policy_spaces})
        return {
            policy_id: FixedPolicy(spaces, translated.core.model, policy_configs[policy_id])
            for policy_id, spaces in spaces_by_id.items()
        }

    @property
    def local(self) -> Runner:
        """The runner in the algorithm's process. It has envs only if there are no remote workers."""
        return self._idle_runner or self.adapter.runner

    def take_policies(self, policies: PolicyList) -> None:
        """Have every runner follow a change of the policies, which the core's store has had, and build the new ones."""
        self.local.take_policies(policies)
        if self._idle_runner:
            self.adapter.policy_list = pickled(policies)
        self.share_callback_state()
        self.workers.bring_up_to_date()
        if self._idle_runner:
            fresh = self._make_fixed_policies(self.local.translated)
            kept = {name: self._fixed_policies.get(name, policy) for name, policy in fresh.items()}
            self._fixed_policies.clear()
            self._fixed_policies.update(kept)
            self._idle_runner.announce_policies()

    def share_callback_state(self) -> None:
        """Have the next task take the callbacks' changed attributes along."""
        if self._sender:
            self.adapter.callback_updates = self._sender.updates()

    def call(self, tasks: Mapping[int, Task]) -> list[Any]:
        """Run tasks, given by index, on the runners that sample. Returns their results in the order of the indices."""
        self.share_callback_state()
        calls = [functools.partial(_run, tasks.get(index)) for index in self._sampling_indices]
        results = self.workers.call(calls, keep_workers_on_error=True)
        return [result for index, result in zip(self._sampling_indices, results, strict=True) if index in tasks]

    def call_everywhere(self, task: Task) -> None:
        """Run a task on every runner, whether it samples or not."""
        if self._idle_runner:
            task(self._idle_runner)
        self.call(dict.fromkeys(self._sampling_indices, task))

    def take_metrics(self) -> list[RunnerMetrics]:
        """Return what each runner has sampled and logged since it was last asked."""
        return self.call(dict.fromkeys(self._sampling_indices, Runner.take_metrics))

    def play(self, amount: int, unit: str) -> None:
        """Share some "episodes" or "timesteps" among the runners, and play them."""
        tasks: dict[int, Task] = {}
        for position, index in enumerate(self._sampling_indices):
            share = len(range(position, amount, len(self._sampling_indices)))
            if unit == "timesteps":
                tasks[index] = functools.partial(play, steps=share)
            else:
                tasks[index] = functools.partial(play, episodes=share)
        self.call(tasks)

    def sync_weights(self, policy_ids: Container[str] | None) -> None:
        """Give the remote runners the algorithm's weights of some or all policies, hand-written ones included."""
        fixed_weights = self.local.fixed_weights() if self.remote_indices else {}
        if policy_ids is not None:
            fixed_weights = {name: weights for name, weights in fixed_weights.items() if name in policy_ids}
        self.workers.resend_weights(policy_ids)
        set_fixed_weights = functools.partial(Runner.set_known_weights, weights=fixed_weights)
        self.call(dict.fromkeys(self.remote_indices, set_fixed_weights))

    def stop(self) -> None:
        """Close the envs and end the workers."""
        if self._idle_runner:
            self._idle_runner.close_spare_env()
        self.workers.close()


def _run(task: Task | None, worker: Worker) -> Any:
    """Run a task on a worker's runner. With None, the call has only brought the worker up to date."""
    if task is None:
        return None
    policies = worker.run_policies
    assert isinstance(policies, RLlibPolicies)
    return task(policies.runner)


def _fixed_policy_spaces(runner: Runner) -> dict[str, Spaces]:
    return {name: policy.spaces for name, policy in runner.core_policies.items() if isinstance(policy, FixedPolicy)}

"""A group of workers as RLlib programs see it: `WorkerSet`, later named `EnvRunnerGroup`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, cast

from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.runners.env_runner import EnvRunner
from rollscope.rllib.runners.episode_metrics import summarize_episodes
from rollscope.rllib.runners.group import RunnerGroup
from rollscope.rllib.runners.runner import Runner

# A program's function of an `EnvRunner`.
Task = Callable[[Any], Any]


@dataclass(frozen=True)
class Done:
    """What `.remote()` returns here: the call has run already, and `ray.get` gives its value."""

    value: Any


def _on_view(task: Task, runner: Runner) -> Any:
    """Run a program's function on the runner as programs see it."""
    result = task(runner.view)
    # A generator could not leave its worker. RLlib's own examples return one where they mean a list.
    return list(result) if isinstance(result, GeneratorType) else result


def _call(group: RunnerGroup, tasks: Mapping[int, Task]) -> list[Any]:
    return group.call({index: functools.partial(_on_view, task) for index, task in tasks.items()})


def _invoke(method: str, args: Sequence[Any], kwargs: Mapping[str, Any], env_runner: EnvRunner) -> Any:
    return getattr(env_runner, method)(*args, **kwargs)


@dataclass(frozen=True)
class _RemoteMethod:
    group: RunnerGroup
    index: int
    name: str

    def remote(self, *args: Any, **kwargs: Any) -> Done:
        args = tuple(argument.value if isinstance(argument, Done) else argument for argument in args)
        (result,) = _call(self.group, {self.index: functools.partial(_invoke, self.name, args, kwargs)})
        return Done(result)


class RemoteRunner:
    """A handle on one worker, in the manner of a Ray actor's: `worker.sample.remote()`."""

    def __init__(self, group: RunnerGroup, index: int) -> None:
        self._group = group
        self._index = index

    def __getattr__(self, name: str) -> _RemoteMethod:
        if name.startswith("_"):
            raise AttributeError(name)
        return _RemoteMethod(self._group, self._index, name)


class EnvRunnerGroup(Partial):
    """Every call first brings the workers the current weights and callback attributes."""

    _sealed = True

    def __init__(self, group: RunnerGroup) -> None:
        self._group = group
        self._remote = group.remote_indices

    def local_worker(self) -> EnvRunner:
        """Return the worker in the algorithm's process. It has envs only if there are no remote workers."""
        return cast(EnvRunner, self._group.local.view)

    local_env_runner = property(local_worker)

    def remote_workers(self) -> list[RemoteRunner]:
        """Return a handle on each remote worker."""
        return [RemoteRunner(self._group, index) for index in self._remote]

    def healthy_worker_ids(self) -> list[int]:
        """Return the remote workers' indices. One that fails is rebuilt or ends the run, so all are healthy."""
        return list(self._remote)

    def num_remote_workers(self) -> int:
        """Return how many remote workers there are."""
        return len(self._remote)

    healthy_env_runner_ids = healthy_worker_ids
    num_healthy_remote_workers = num_remote_env_runners = num_healthy_remote_env_runners = num_remote_workers

    def foreach_env_runner(
        self,
        func: Task | Sequence[Task] | str,
        *,
        local_env_runner: bool = True,
        local_worker: bool = True,
        remote_worker_ids: Sequence[int] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> list[Any]:
        """Call a function on the local worker and then on each remote one, and return the results."""
        task = functools.partial(_invoke, func, (), kwargs or {}) if isinstance(func, str) else func
        indices = self._remote if remote_worker_ids is None else [i for i in remote_worker_ids if i in self._remote]
        if not callable(task):
            return _call(self._group, dict(zip(indices, task, strict=False)))
        includes_local = local_env_runner and local_worker
        if not self._remote:
            return _call(self._group, {0: task}) if includes_local else []
        local = [_on_view(task, self._group.local)] if includes_local else []
        return local + _call(self._group, dict.fromkeys(indices, task))

    foreach_worker = foreach_env_runner

    def foreach_worker_with_index(self, func: Callable[[EnvRunner, int], Any]) -> list[Any]:
        """Call a function on each worker and its index."""
        return self.foreach_worker(lambda runner: func(runner, runner.worker_index))

    def foreach_worker_with_id(self, func: Callable[[int, EnvRunner], Any], **options: Any) -> list[Any]:
        """Call a function on each index and its worker."""
        return self.foreach_worker(lambda runner: func(runner.worker_index, runner), **options)

    foreach_env_runner_with_id = foreach_worker_with_id

    def foreach_env(self, func: Callable[[Any], Any]) -> list[list[Any]]:
        """Call a function on each env, and return a list of results for each worker."""
        return self.foreach_worker(lambda runner: runner.foreach_env(func))

    def foreach_env_with_context(self, func: Callable[[Any, Any], Any]) -> list[list[Any]]:
        """Call a function on each env and its `EnvContext`."""
        return self.foreach_worker(lambda runner: runner.foreach_env_with_context(func))

    def foreach_policy(self, func: Callable[[Any, str], Any]) -> list[Any]:
        """Call a function on each worker's copy of each policy, and its id."""
        return [value for share in self.foreach_worker(lambda runner: runner.foreach_policy(func)) for value in share]

    def foreach_policy_to_train(self, func: Callable[[Any, str], Any]) -> list[Any]:
        """The same, for the policies that are trained."""
        shares = self.foreach_worker(lambda runner: runner.foreach_policy_to_train(func))
        return [value for share in shares for value in share]

    foreach_trainable_policy = foreach_policy_to_train

    def sync_weights(self, policies: Any = None, **options: Any) -> None:
        """Give every worker the algorithm's weights, of some or all policies, fixed ones included."""
        self._group.sync_weights(policies)

    def sync_env_runner_states(self, **options: Any) -> None:
        """Send what has changed now. Workers get it before they sample in any case."""
        _call(self._group, {})

    def add_policy(self, *args: Any, **kwargs: Any) -> None:
        """Refuse."""
        refuse_new_policies()

    def stop(self) -> None:
        """Close the envs and end the workers."""
        self._group.stop()


def refuse_new_policies(*args: Any, **kwargs: Any) -> None:
    """Raise the error for adding or removing a policy mid-run."""
    refuse(
        "adding or removing a policy on the workers alone",
        "Call the algorithm's add_policy or add_module, which reach every worker.",
    )


def collect_episodes(local_worker: Any = None, remote_workers: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Return the episodes that have finished since the last call.

    Given a group, it returns their list. Given workers, as in early releases, it returns that list and an empty one.
    """
    source = kwargs.get("workers", local_worker)
    if isinstance(source, EnvRunnerGroup):
        samples_locally = source.num_remote_workers() == 0
        shares = source.foreach_worker("get_metrics", kwargs={"as_episodes": True}, local_worker=samples_locally)
        return [episode for share in shares for episode in share]
    episodes = source.get_metrics(as_episodes=True) if source else []
    for handle in remote_workers or ():
        episodes += handle.get_metrics.remote(as_episodes=True).value
    return episodes, []


def collect_metrics(*args: Any, keep_custom_metrics: bool = False, **kwargs: Any) -> dict[str, Any]:
    """Return the result keys of those episodes."""
    collected = collect_episodes(*args, **kwargs)
    episodes = collected[0] if isinstance(collected, tuple) else collected
    return summarize_episodes(episodes, None, keep_custom_metrics)

"""A group of workers as RLlib programs see it: `WorkerSet`, later named `EnvRunnerGroup`."""

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

from rollscope.policy_store import PolicyStore
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.runners.callback_sync import Sender
from rollscope.rllib.runners.env_runner import Runner
from rollscope.rllib.runners.episode_metrics import RunnerMetrics, summarize_episodes
from rollscope.rllib.runners.hook_adapter import HookAdapter
from rollscope.rllib.runners.policy_mapping import FixedPlayer
from rollscope.workers.group import WorkerGroup

Task = Callable[[Runner], Any]


@dataclass(frozen=True)
class Done:
    """What `.remote()` returns here: the call has run already, and `ray.get` gives its value."""

    value: Any


def _run(task: Task | None, worker: Any) -> Any:
    return None if task is None else _finished(task(worker.roster.runner))


def _finished(value: Any) -> Any:
    """Run a generator, which could not leave its worker. RLlib's own examples return one where they mean a list."""
    return list(value) if isinstance(value, GeneratorType) else value


def _invoke(method: str, args: Sequence[Any], kwargs: Mapping[str, Any], runner: Runner) -> Any:
    return getattr(runner, method)(*args, **kwargs)


def _fixed_spaces(runner: Runner) -> dict[str, Any]:
    return {name: core.spaces for name, core in runner._cores.items() if isinstance(core, FixedPlayer)}


def _set_known(weights: Mapping[str, Any], runner: Runner) -> None:
    runner.set_weights({name: each for name, each in weights.items() if name in runner.policy_map})


def _synced(policies: Any, fixed: Mapping[str, Any], runner: Any) -> None:
    runner._worker.roster.reload(policies)
    _set_known(fixed, runner)


class _RemoteMethod:
    def __init__(self, group: "RunnerGroup", index: int, name: str) -> None:
        self._group, self._index, self._name = group, index, name

    def remote(self, *args: Any, **kwargs: Any) -> Done:
        args = tuple(each.value if isinstance(each, Done) else each for each in args)
        return Done(self._group._call({self._index: functools.partial(_invoke, self._name, args, kwargs)})[0])


class RemoteRunner:
    """A handle on one worker, in the manner of a Ray actor's: `worker.sample.remote()`."""

    def __init__(self, group: "RunnerGroup", index: int) -> None:
        self._group, self._index = group, index

    def __getattr__(self, name: str) -> _RemoteMethod:
        if name.startswith("_"):
            raise AttributeError(name)
        return _RemoteMethod(self._group, self._index, name)


class RunnerGroup(Partial):
    """Every call first brings the workers the current weights and callback attributes."""

    _shown_as = "EnvRunnerGroup"
    _sealed = True

    def __init__(
        self,
        translated: TranslatedConfig,
        bridge: HookAdapter,
        core: WorkerGroup,
        team: PolicyStore,
        callbacks: Sequence[Any],
        sender: Sender | None,
    ) -> None:
        self._translated, self._bridge, self._core, self._team, self._sender = translated, bridge, core, team, sender
        self._remote = range(1, translated.config.num_env_runners + 1)
        self._local: Runner | None = None
        if self._remote:
            spaces = (
                self._call({1: _fixed_spaces})[0]
                if any(policy_config.fixed for policy_config in translated.policy_configs.values())
                else {}
            )
            fixed = {
                name: FixedPlayer(each, translated.core.model, translated.policy_configs[name])
                for name, each in spaces.items()
            }
            self._local = Runner(translated, callbacks, None)
            self._local._cores = ChainMap[str, Any](team.policies, fixed)
            self._local._announce_policies()

    def _share_state(self) -> None:
        if self._sender:
            self._bridge.updates = self._sender.updates()

    def _call(self, tasks: Mapping[int, Task]) -> list[Any]:
        """Run tasks on the workers that sample, by index: 0 in this process, or from 1."""
        self._share_state()
        indices = self._remote or [0]
        values = self._core.call([("apply", functools.partial(_run, tasks.get(i))) for i in indices], harmless=True)
        return [value for index, value in zip(indices, values, strict=True) if index in tasks]

    def _harvest(self) -> list[RunnerMetrics]:
        return self._call(dict.fromkeys(self._remote or [0], Runner._take_harvest))

    def _play(self, amount: int, unit: str) -> None:
        """Share some episodes or timesteps among the workers."""
        indices, tasks = self._remote or [0], {}
        for place, index in enumerate(indices):
            share = len(range(place, amount, len(indices)))
            asked = (share, None, None) if unit == "timesteps" else (None, share, None)
            tasks[index] = functools.partial(_invoke, "_play", asked, {"keep": False})
        self._call(tasks)

    def local_worker(self) -> Runner:
        """Return the worker in the algorithm's process. It has envs only if there are no remote workers."""
        return self._local or self._bridge.runner

    local_env_runner = property(local_worker)

    def remote_workers(self) -> list[RemoteRunner]:
        """Return a handle on each remote worker."""
        return [RemoteRunner(self, index) for index in self._remote]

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
            return self._call(dict(zip(indices, task, strict=False)))
        if not self._remote:
            return self._call({0: task}) if local_env_runner and local_worker else []
        local = [_finished(task(self.local_worker()))] if local_env_runner and local_worker else []
        return local + self._call(dict.fromkeys(indices, task))

    foreach_worker = foreach_env_runner

    def foreach_worker_with_index(self, func: Callable[[Runner, int], Any]) -> list[Any]:
        """Call a function on each worker and its index."""
        return self.foreach_worker(lambda runner: func(runner, runner.worker_index))

    def foreach_worker_with_id(self, func: Callable[[int, Runner], Any], **options: Any) -> list[Any]:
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
        fixed = self.local_worker()._fixed_weights() if self._remote else {}
        chosen = {name: each for name, each in fixed.items() if policies is None or name in policies}
        self._call(dict.fromkeys(self._remote, functools.partial(_synced, policies, chosen)))

    def sync_env_runner_states(self, **options: Any) -> None:
        """Send what has changed now. Workers get it before they sample in any case."""
        self._call({})

    def _set_everywhere(self, weights: Mapping[str, Any]) -> None:
        if weights:
            self.foreach_env_runner(functools.partial(_set_known, weights))

    def add_policy(self, *args: Any, **kwargs: Any) -> None:
        """Refuse."""
        refuse_new_policies()

    def stop(self) -> None:
        """Close the envs and end the workers."""
        if self._local:
            self._local.stop()
        self._core.close()


def refuse_new_policies(*args: Any, **kwargs: Any) -> None:
    """Raise the error for adding or removing a policy mid-run."""
    refuse(
        "adding or removing policies mid-run (add_policy, add_module)",
        "List them all in `policies` at the start, leave the spare ones out of policies_to_train, "
        "and fill one with set_weights when it should join.",
    )


def collect_episodes(local_worker: Any = None, remote_workers: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Return the episodes that have finished since the last call, from a group or from its workers."""
    source = kwargs.get("workers", local_worker)
    if isinstance(source, RunnerGroup):
        return [episode for harvest in source._harvest() for episode in harvest.episodes]
    harvests = [source._take_harvest()] if source else []
    harvests += [each._group._call({each._index: Runner._take_harvest})[0] for each in remote_workers or ()]
    return [episode for harvest in harvests for episode in harvest.episodes], []


def collect_metrics(*args: Any, keep_custom_metrics: bool = False, **kwargs: Any) -> dict[str, Any]:
    """Return the result keys of those episodes."""
    found = collect_episodes(*args, **kwargs)
    return summarize_episodes(found[0] if isinstance(found, tuple) else found, None, keep_custom_metrics)

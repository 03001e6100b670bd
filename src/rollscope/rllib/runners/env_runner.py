"""One worker as RLlib programs see it: `worker` on the old API stack, and `env_runner` on the new."""

import functools
import math
import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from rollscope.callbacks.base import EnvHooks
from rollscope.envs.adapters.base import Adapter, Context
from rollscope.episode import Episode
from rollscope.errors import ConfigError, listing, suggest
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.metrics_logger import MetricsLogger
from rollscope.rllib.data.overrides import is_overridden
from rollscope.rllib.data.preprocessing import Preprocessor
from rollscope.rllib.data.sample_batch import MultiAgentBatch, concat_samples
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.envs.views import BaseEnv, MultiAgentView, VectorView
from rollscope.rllib.models.policy import LearnedPolicy, Policy
from rollscope.rllib.models.rl_module import MultiRLModule, RLModule
from rollscope.rllib.runners.dispatch import Hooks
from rollscope.rllib.runners.episode_metrics import RunnerMetrics
from rollscope.rllib.runners.policy_mapping import FixedPlayer, bind_mapping
from rollscope.rollout.loop import Rollout

if TYPE_CHECKING:
    from rollscope.workers.worker import Worker

# With no horizon, a whole episode outside training is refused here, so that an env that never ends cannot hang a run.
_LONGEST_EPISODE = 100_000


class PolicyMap(Mapping[str, Policy]):
    """The policies whose spaces are known, by id."""

    def __init__(self, runner: "Runner") -> None:
        self._runner = runner
        self._views: dict[str, Policy] = {}

    def __getitem__(self, name: str) -> Policy:
        core, policy_configs = self._runner._cores.get(name), self._runner._translated.policy_configs
        if core is None:
            unbuilt = "No agent has shown it its spaces yet: give them in its PolicySpec."
            raise KeyError(
                f"There is no policy {name!r}. {unbuilt if name in policy_configs else suggest(name, policy_configs)}"
            )
        if isinstance(core, FixedPlayer):
            return core.user
        if getattr(self._views.get(name), "core", None) is not core:
            self._views[name] = LearnedPolicy(core, policy_configs[name].config.to_dict())
        self._views[name].global_timestep = self._runner.global_vars["timestep"]
        return self._views[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._runner._translated.policy_configs if name in self._runner._cores)

    def __len__(self) -> int:
        return len(self._runner._cores)


class Runner(Partial):
    """Holds a worker's envs, policies and metrics. With remote workers, the algorithm's own runner has no envs."""

    _shown_as = "EnvRunner"
    _sealed = True

    def __init__(self, translated: TranslatedConfig, callbacks: Sequence[Any], worker: "Worker | None") -> None:
        self._translated, self._stack, self._worker = translated, translated.stack, worker
        self._callbacks, self._hooks = list(callbacks), Hooks(callbacks, translated.stack)
        self.config = self.policy_config = translated.config
        if translated.stack.new:
            # Programs change a runner's own env_config and policy_mapping_fn.
            self.config = object.__new__(type(translated.config))
            vars(self.config).update(vars(translated.config), _is_frozen=False)
        self.worker_index = worker.setup.worker_index if worker else 0
        self.num_workers = translated.config.num_env_runners
        self.metrics, self.policy_map = MetricsLogger(), PolicyMap(self)
        self.async_env = BaseEnv(self._adapters)
        self.global_vars = {"timestep": 0}
        self.set_policy_mapping_fn(translated.config.policy_mapping_fn)
        self._cores: Mapping[str, Any] = {}
        self._harvest = RunnerMetrics()
        self._random = random.Random()
        self._spare_env: list[Adapter] = []
        self._preprocessors: dict[str, Preprocessor] = {}
        self._plays = 0
        self._sampling = False
        # What `sample(explore=...)` asks for, while it runs.
        self._explore: bool | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a worker cannot leave its process; return the values that you need from it")

    def _adapters(self) -> list[Adapter]:
        if self._worker is not None:
            return self._worker.pool.adapters if self._worker.pool else []
        if self.config.create_env_on_local_worker:
            self._make_spare_env()
        return self._spare_env

    def _make_spare_env(self) -> None:
        if not self._spare_env:
            self._spare_env.append(Adapter(self.make_env()))

    def _index_of(self, episode: Episode) -> int:
        return episode.env_index % max(len(self._adapters()), 1)

    def _preprocessor(self, policy: str) -> Preprocessor:
        if policy not in self._preprocessors:
            self._preprocessors[policy] = Preprocessor(self._cores[policy].spaces.observation)
        return self._preprocessors[policy]

    def _explores(self, policy: str) -> bool:
        """Say whether a policy samples. A program may have changed `explore` on the worker or on the policy."""
        if self._explore is not None:
            return self._explore
        if self.config.explore != self._translated.config.explore:
            return self.config.explore
        view = self.policy_map._views.get(policy)
        return view.config["explore"] if view else self._translated.policy_configs[policy].config.explore

    def _announce_policies(self) -> None:
        for name in self.policy_map if self._hooks.any("on_create_policy") else ():
            self._hooks.fire("on_create_policy", {"policy_id": name, "policy": self.policy_map[name]})

    def _take_harvest(self) -> RunnerMetrics:
        harvest, self._harvest = self._harvest, RunnerMetrics()
        harvest.stats = self.metrics.reduce()
        return harvest

    @functools.cached_property
    def _vector(self) -> VectorView:
        return (MultiAgentView if self._adapters()[0].multi_agent else VectorView)(self._adapters)

    @property
    def env(self) -> Any:
        """The first env on the old stack, and the vector of all on the new. None if there are no envs."""
        # Evaluation functions of some releases expect an env on every worker, the algorithm's own too.
        if self._worker is None and self._stack.new and self.config.in_evaluation:
            self._make_spare_env()
        adapters = self._adapters()
        return None if not adapters else self._vector if self._stack.new else adapters[0].env

    @property
    def num_envs(self) -> int:
        """How many envs this worker has."""
        return len(self._adapters())

    @property
    def env_context(self) -> Any:
        """The `env_config` of this worker's first env."""
        return self._translated.maker.settings_for(Context(self.worker_index))

    @property
    def callbacks(self) -> Any:
        """This worker's callback object, or a list of several."""
        return self._callbacks[0] if len(self._callbacks) == 1 else self._callbacks

    @property
    def preprocessors(self) -> dict[str, Preprocessor]:
        """What flattens each policy's observations."""
        return {name: self._preprocessor(name) for name in self.policy_map}

    @property
    def filters(self) -> dict[str, Callable[..., Any]]:
        """For each policy, a filter that changes nothing: a policy here normalises its own observations."""
        return dict.fromkeys(self.policy_map, lambda observation, update=True: observation)

    @property
    def io_context(self) -> Any:
        """Where this worker may write, as `log_dir`."""
        return SimpleNamespace(log_dir=str(self._translated.logdir), config=self.config, worker_index=self.worker_index)

    @property
    def sampler(self) -> Any:
        """What programs ask before they check that an episode's last row is done."""
        truncates = self.config.batch_mode == "truncate_episodes"
        collector = SimpleNamespace(multiple_episodes_in_batch=truncates)
        return SimpleNamespace(sample_collector=collector, base_env=self.async_env)

    @functools.cached_property
    def module(self) -> Any:
        """The RLModule, or in a multi-agent setting all of them by id."""
        modules = MultiRLModule(self.policy_map)
        single = list(self._translated.policy_configs) == [DEFAULT_POLICY_ID] and not any(
            a.multi_agent for a in self._adapters()
        )
        return RLModule(self.policy_map, DEFAULT_POLICY_ID) if single else modules

    def make_env(self) -> Any:
        """Return a new env. On the new stack, a worker remakes its own instead, from `config.env_config`."""
        maker = replace(self._translated.maker, env_config=self.config.env_config)
        if not (self._stack.new and self._worker and self._worker.pool):
            return maker.create(maker.settings_for(Context(self.worker_index)))
        if self._sampling:
            refuse("make_env inside an episode hook", "Call it from on_train_result, through foreach_env_runner.")
        pool = self._worker.pool
        self._abandon_episodes()
        pool.factory = replace(pool.factory, source=maker)
        for index in range(len(pool.adapters)):
            pool.rebuild(index)
        return self.env

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        """Call a function on each env, and return the results."""
        return [adapter.apply(func) for adapter in self._adapters()]

    def foreach_env_with_context(self, func: Callable[[Any, Any], Any]) -> list[Any]:
        """Call a function on each env and its `EnvContext`."""
        settings = self.env_context
        return [func(env, settings.copy_with_overrides(vector_index=i)) for i, env in enumerate(self.async_env.envs)]

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a function on this worker."""
        return func(self, *args, **kwargs)

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> Policy | None:
        """Return a policy, or None."""
        return self.policy_map.get(policy_id)

    def for_policy(self, func: Callable[..., Any], policy_id: str = DEFAULT_POLICY_ID, **kwargs: Any) -> Any:
        """Call a function on one policy."""
        return func(self.policy_map[policy_id], **kwargs)

    def foreach_policy(self, func: Callable[..., Any], **kwargs: Any) -> list[Any]:
        """Call a function on each policy and its id."""
        return [func(policy, name, **kwargs) for name, policy in self.policy_map.items()]

    def foreach_policy_to_train(self, func: Callable[..., Any], **kwargs: Any) -> list[Any]:
        """Call a function on each policy that is trained, and its id."""
        return [func(self.policy_map[name], name, **kwargs) for name in self.get_policies_to_train()]

    foreach_trainable_policy = foreach_policy_to_train

    def get_policies_to_train(self, batch: Any = None) -> list[str]:
        """Return the ids of the policies that are trained."""
        return [name for name in self.policy_map if self._translated.trains(name)]

    def set_is_policy_to_train(self, is_policy_to_train: Any) -> None:
        """Change `policies_to_train`. It takes effect when set on the algorithm's own worker."""
        vars(self._translated.config)["policies_to_train"] = is_policy_to_train

    set_policies_to_train = set_is_policy_to_train

    def set_policy_mapping_fn(self, policy_mapping_fn: Any = None) -> None:
        """Change how this worker picks policies, from the next agent on."""
        self.policy_mapping_fn, self._configured_mapping = policy_mapping_fn, self.config.policy_mapping_fn
        self._mapping = bind_mapping(policy_mapping_fn, self._translated.policy_configs, self)

    def _map(self, agent: Hashable, episode: Any) -> Any:
        if self.config.policy_mapping_fn is not self._configured_mapping:
            self.set_policy_mapping_fn(self.config.policy_mapping_fn)
        return self._mapping(agent, episode)

    def get_weights(self, policies: Sequence[str] | str | None = None, **_: Any) -> dict[str, Any]:
        """Return a copy of the weights of some or all policies, by id."""
        names = self.policy_map if policies is None else [policies] if isinstance(policies, str) else policies
        return {name: self.policy_map[name].get_weights() for name in names}

    def set_weights(self, weights: Mapping[str, Any], global_vars: Any = None, **_: Any) -> None:
        """Set weights by policy id. A remote worker keeps them until the algorithm's change, or are synced."""
        if unknown := weights.keys() - self.policy_map.keys():
            raise ConfigError(f"There is no policy {listing(unknown)}. The ids are: {listing(self.policy_map)}.")
        for name, each in weights.items():
            self.policy_map[name].set_weights(each)

    def _fixed_weights(self) -> dict[str, Any]:
        """Return the weights of the hand-written policies that have any."""
        weights = self.get_weights([name for name in self.policy_map if self._translated.policy_configs[name].fixed])
        return {name: each for name, each in weights.items() if each is not None and (type(each) is not dict or each)}

    def _fixed_states(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the hand-written policies that have anything to keep."""
        weighted = self._fixed_weights()
        return {
            name: policy.get_state()
            for name, policy in self.policy_map.items()
            if name in weighted or is_overridden(policy, "get_state")
        }

    def _set_fixed_states(self, states: Mapping[str, Any]) -> None:
        for name in states.keys() & self.policy_map.keys():
            self.policy_map[name].set_state(states[name])

    def get_global_vars(self) -> dict[str, Any]:
        """Return the env steps that have been trained on, as `timestep`."""
        return self.global_vars

    def get_metrics(self) -> Any:
        """Return what was sampled since the last call, for `collect_metrics` (old stack) or `metrics.aggregate`."""
        harvest = self._take_harvest()
        return harvest.as_stats() if self._stack.new else harvest.episodes

    def sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        explore: bool | None = None,
        random_actions: bool = False,
        **_: Any,
    ) -> Any:
        """Play from fresh resets, and return a batch (old stack) or episodes (new). Nothing is learnt from them."""
        if random_actions:
            refuse("sample(random_actions=True)", "Step an env from make_env with action_space.sample().")
        if num_timesteps is None and num_episodes is None:
            if self.config.in_evaluation and self.config.evaluation_duration_unit == "episodes":
                num_episodes = self.num_envs
            else:
                num_timesteps = self.config.get_rollout_fragment_length() * self.num_envs
        parts = self._play(num_timesteps, num_episodes, explore, keep=True)
        if self._stack.new:
            return [episode for part in parts for episode in part]
        names = dict.fromkeys(name for part in parts for name in part.policy_batches)
        joined = {n: concat_samples([p.policy_batches[n] for p in parts if n in p.policy_batches]) for n in names}
        if list(self._translated.policy_configs) == [DEFAULT_POLICY_ID]:
            return joined.get(DEFAULT_POLICY_ID, concat_samples([]))
        return MultiAgentBatch(joined, sum(part.count for part in parts))

    def _abandon_episodes(self) -> None:
        rollout = self._worker._rollout if self._worker else None
        for lane in rollout.lanes if rollout else ():
            if rollout and lane.episode is not None:
                rollout._abandon(lane)

    def _play(self, steps: int | None, episodes: int | None, explore: bool | None, *, keep: bool) -> list[Any]:
        """Play some steps, or some whole episodes, in a loop of their own. With `keep`, return the samples."""
        from rollscope.rllib.runners.hook_adapter import HookAdapter

        worker = self._worker
        if worker is None or worker.pool is None:
            raise ConfigError("This worker has no envs. Sample on the remote ones, through foreach_worker.")
        if self._sampling:
            refuse("sample inside an episode hook", "Call it from a custom evaluation function or on_train_result.")
        self._abandon_episodes()
        bridge, count = HookAdapter.for_play(self, keep), len(worker.pool.adapters)
        self._plays += 1
        is_guarded = steps is None and not self.config.horizon
        rules = replace(
            worker._rules(),
            seed=worker._rules().seed + self._plays,
            whole_episodes=steps is None,
            max_episode_steps=_LONGEST_EPISODE if is_guarded else self.config.horizon or math.inf,
        )
        self._explore = explore
        try:
            rollout = Rollout(worker.pool, worker.roster, EnvHooks([bridge]), worker.metrics, rules)
            for lane in rollout.lanes:
                lane.was_seeded = self._plays > 1
            for wave in _waves(steps, episodes or 0, count):
                records = rollout.sample(0, wave).records
                if is_guarded and any(record.length >= _LONGEST_EPISODE for record in records):
                    raise ConfigError(
                        f"An episode had not ended after {_LONGEST_EPISODE:,} steps. Have the env end its episodes, "
                        "evaluate by 'timesteps', or set horizon to the most steps that an episode may take."
                    )
        finally:
            self._explore, self._sampling = None, False
        return bridge.kept

    def stop(self) -> None:
        """Close the env that the algorithm's own worker was asked to make."""
        while self._spare_env:
            self._spare_env.pop().close()


def _waves(steps: int | None, episodes: int, envs: int) -> list[list[int]]:
    """Return each env's steps in each call of the loop. With whole episodes, one step asks for one episode."""
    if steps is not None:
        return [[len(range(index, steps, envs)) for index in range(envs)]]
    return [[int(first + index < episodes) for index in range(envs)] for first in range(0, episodes, envs)]

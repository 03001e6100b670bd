"""The state of one worker's runner. Programs see it through an `EnvRunner`, and set attributes on that."""

import functools
import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, Protocol

from rollscope.envs.adapters.base import Adapter, Context
from rollscope.episode import Episode
from rollscope.errors import suggest
from rollscope.policies.base import Policy as CorePolicy
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.translation import PolicyConfig, TranslatedConfig
from rollscope.rllib.data.metrics_logger import MetricsLogger, MetricStore
from rollscope.rllib.data.overrides import is_overridden
from rollscope.rllib.data.preprocessing import Preprocessor
from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.envs.views import BaseEnv, MultiAgentView, VectorView
from rollscope.rllib.models.learned_policy import LearnedPolicy, initial_rates
from rollscope.rllib.models.policy import Policy
from rollscope.rllib.runners.dispatch import Hooks
from rollscope.rllib.runners.episode_metrics import RunnerMetrics
from rollscope.rllib.runners.fixed_policy import FixedPolicy
from rollscope.rllib.runners.mapping_function import bind_mapping
from rollscope.workers.worker import Worker

CANNOT_BE_SENT = "a worker cannot leave its process; return the values that you need from it"


class RunnerView(Protocol):
    """The attributes of an `EnvRunner` that its runner reads. They live there, as programs may replace them."""

    config: AlgorithmConfig
    metrics: MetricsLogger
    policy_map: Mapping[str, Policy]
    policy_mapping_fn: Any
    async_env: BaseEnv
    global_vars: dict[str, Any]

    @property
    def module(self) -> Any: ...


class ShownPolicy(NamedTuple):
    """A learned policy as programs see it, and the rates that it shows."""

    view: LearnedPolicy
    rates: dict[str, Any]


_MAPPING = "policy_mapping_fn"


class PolicyList(NamedTuple):
    """What changes in a group's config when a policy is added or removed."""

    configs: dict[str, PolicyConfig]
    settings: dict[str, Any]
    is_mapped_otherwise_in_evaluation: bool

    @classmethod
    def of(cls, translated: TranslatedConfig) -> "PolicyList":
        """Return that of a config which has the change."""
        config = translated.config
        settings = {name: config[name] for name in ("policies", "rl_module_spec", "policies_to_train", _MAPPING)}
        in_evaluation = config.evaluation_config or {}
        is_mapped_otherwise = _MAPPING in in_evaluation or _MAPPING in dict(in_evaluation).get("multiagent", {})
        return cls(translated.policy_configs, settings, is_mapped_otherwise)


class Runner:
    """One worker's envs, policies, hooks and metrics. `env_runner.make_runner` makes one, with its view."""

    view: RunnerView

    def __init__(self, translated: TranslatedConfig, callbacks: Sequence[Any], worker: Worker | None) -> None:
        """`worker` is None for the algorithm's own runner when the envs are in remote workers."""
        self.translated = translated
        self.stack = translated.stack
        self.worker = worker
        self.worker_index = worker.spec.worker_index if worker else 0
        self.callbacks = list(callbacks)
        self.hooks = Hooks(callbacks, translated.stack)
        self.core_policies: Mapping[str, CorePolicy] = {}
        self.metric_store = MetricStore()
        self.unsent_metrics = RunnerMetrics()
        self.is_sampling = False
        self.play_count = 0
        """How often `play` has run here."""
        self.forced_explore: bool | None = None
        """What `sample(explore=...)` asks for, while it runs."""
        self._id_generator = random.Random()
        self._announced: set[str] = set()
        self._spare_envs: list[Adapter] = []
        self._preprocessors: dict[str, Preprocessor] = {}
        self._shown_policies: dict[str, ShownPolicy] = {}

    def __reduce__(self) -> NoReturn:
        raise TypeError(CANNOT_BE_SENT)

    # Envs and episodes.

    def adapters(self) -> list[Adapter]:
        """Return the adapter of each env."""
        if self.worker is not None:
            return self.worker.pool.adapters if self.worker.pool else []
        if self.view.config.create_env_on_local_worker:
            self.make_spare_env()
        return self._spare_envs

    @functools.cached_property
    def vector_env(self) -> VectorView:
        """The envs as the new stack shows them."""
        if self.adapters()[0].multi_agent:
            return MultiAgentView(self.adapters)
        return VectorView(self.adapters)

    def new_env(self) -> Any:
        """Return a new env, made from the `env_config` as it now stands."""
        maker = replace(self.translated.maker, env_config=self.view.config.env_config)
        return maker.create(maker.settings_for(Context(self.worker_index)))

    def make_spare_env(self) -> None:
        """Give a runner that does not sample one env to look at, unless it has one."""
        if not self._spare_envs:
            self._spare_envs.append(Adapter(self.new_env()))

    def close_spare_env(self) -> None:
        """Close the env of `make_spare_env`, if there is one."""
        while self._spare_envs:
            self._spare_envs.pop().close()

    def remake_envs(self) -> None:
        """Replace the worker's envs with new ones, made from the `env_config` as it now stands."""
        assert self.worker is not None and self.worker.pool is not None
        if self.is_sampling:
            refuse("make_env inside an episode hook", "Call it from on_train_result, through foreach_env_runner.")
        maker = replace(self.translated.maker, env_config=self.view.config.env_config)
        pool = self.worker.pool
        self.worker.give_up_episodes()
        pool.factory = replace(pool.factory, source=maker)
        for index in range(len(pool.adapters)):
            pool.rebuild(index)

    def env_index_of(self, episode: Episode) -> int:
        """Return the index of an episode's env within this worker."""
        return episode.env_index % max(len(self.adapters()), 1)

    def new_episode_id(self) -> int:
        """Return a random id that a float holds exactly."""
        return self._id_generator.getrandbits(53)

    # Policies.

    def shown_policy(self, policy_id: str) -> ShownPolicy:
        """Return a learned policy's view. It stays the same object for as long as the core's policy does."""
        core = self.core_policies[policy_id]
        assert isinstance(core, NetworkPolicy)
        shown = self._shown_policies.get(policy_id)
        if shown is None or shown.view.core is not core:
            settings = self.translated.policy_configs[policy_id].config.to_dict()
            rates = initial_rates(settings)
            view = LearnedPolicy(core, settings, rates, self.translated.surroundings_of(core.spaces))
            shown = ShownPolicy(view, rates)
            self._shown_policies[policy_id] = shown
        shown.view.global_timestep = self.view.global_vars["timestep"]
        return shown

    def preprocessor(self, policy_id: str) -> Preprocessor:
        """Return what flattens a policy's observations."""
        if policy_id not in self._preprocessors:
            self._preprocessors[policy_id] = Preprocessor(self.core_policies[policy_id].spaces.observation)
        return self._preprocessors[policy_id]

    def explores(self, policy_id: str) -> bool:
        """Say whether a policy samples. A program may have changed `explore` on the worker or on the policy."""
        if self.forced_explore is not None:
            return self.forced_explore
        if self.view.config.explore != self.translated.config.explore:
            return self.view.config.explore
        shown = self._shown_policies.get(policy_id)
        if shown is not None:
            return shown.view.config["explore"]
        return self.translated.policy_configs[policy_id].config.explore

    def announce_policies(self) -> None:
        """Run `on_create_policy` for each policy that has been built."""
        if not self.hooks.any("on_create_policy"):
            return
        for policy_id, policy in self.view.policy_map.items():
            if policy_id not in self._announced:
                self._announced.add(policy_id)
                self.hooks.fire("on_create_policy", {"policy_id": policy_id, "policy": policy})

    def take_policies(self, policies: "PolicyList") -> None:
        """Follow the algorithm's policies and their mapping, after one has been added or removed."""
        # In place, since much else holds this dict.
        configs = self.translated.policy_configs
        for policy_id in configs.keys() - policies.configs.keys():
            del configs[policy_id]
            self._announced.discard(policy_id)
            self._preprocessors.pop(policy_id, None)
            self._shown_policies.pop(policy_id, None)
        configs.update({name: config for name, config in policies.configs.items() if name not in configs})
        own_mapping = self.translated.config.in_evaluation and policies.is_mapped_otherwise_in_evaluation
        settings = {name: value for name, value in policies.settings.items() if not (own_mapping and name == _MAPPING)}
        for config in (self.translated.config, self.view.config):
            vars(config).update(settings)
        self.set_mapping(self.view.config.policy_mapping_fn)

    def set_mapping(self, policy_mapping_fn: Any) -> None:
        """Pick policies with this function, until the config's own `policy_mapping_fn` is replaced."""
        self.view.policy_mapping_fn = policy_mapping_fn
        self._configured_mapping = self.view.config.policy_mapping_fn
        self._mapping = bind_mapping(policy_mapping_fn, self.translated.policy_configs, self.view)

    def mapping_in_force(self) -> Any:
        """Return the function that picks policies now: the latest to be set, or to be put in the runner's config."""
        if self.view.config.policy_mapping_fn is not self._configured_mapping:
            self.set_mapping(self.view.config.policy_mapping_fn)
        return self.view.policy_mapping_fn

    def map_agent(self, agent: Hashable, episode: Any) -> Any:
        """Return what the mapping function answers for an agent. It may be no policy's id."""
        self.mapping_in_force()
        return self._mapping(agent, episode)

    def fixed_weights(self) -> dict[str, Any]:
        """Return the weights of the hand-written policies that have any."""
        weights_by_id = {}
        for policy_id in self.view.policy_map:
            if not self.translated.policy_configs[policy_id].fixed:
                continue
            weights = self.view.policy_map[policy_id].get_weights()
            is_empty = weights is None or (type(weights) is dict and not weights)
            if not is_empty:
                weights_by_id[policy_id] = weights
        return weights_by_id

    def set_known_weights(self, weights: Mapping[str, Any]) -> None:
        """Set weights by policy id, and skip the policies that this worker has not built."""
        for policy_id, policy_weights in weights.items():
            if policy_id in self.view.policy_map:
                self.view.policy_map[policy_id].set_weights(policy_weights)

    def fixed_states(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the hand-written policies that have anything to keep."""
        weights = self.fixed_weights()
        return {
            policy_id: policy.get_state()
            for policy_id, policy in self.view.policy_map.items()
            if policy_id in weights or is_overridden(policy, "get_state")
        }

    def set_fixed_states(self, states: Mapping[str, Any]) -> None:
        """Take what `fixed_states` returned, and skip the policies that this worker has not built."""
        for policy_id in states.keys() & self.view.policy_map.keys():
            self.view.policy_map[policy_id].set_state(states[policy_id])

    # Metrics.

    def take_metrics(self) -> RunnerMetrics:
        """Return what has been sampled and logged since the last call."""
        metrics = self.unsent_metrics
        self.unsent_metrics = RunnerMetrics()
        metrics.stats = self.view.metrics.reduce()
        return metrics


class PolicyMap(Mapping[str, Policy]):
    """A runner's policies whose spaces are known, by id, as programs see them."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def __getitem__(self, policy_id: str) -> Policy:
        core = self._runner.core_policies.get(policy_id)
        if isinstance(core, FixedPolicy):
            return core.user
        if core is not None:
            return self._runner.shown_policy(policy_id).view
        configured = self._runner.translated.policy_configs
        if policy_id in configured:
            hint = "No agent has shown it its spaces yet: give them in its PolicySpec."
        else:
            hint = suggest(policy_id, configured)
        raise KeyError(f"There is no policy {policy_id!r}. {hint}")

    def __iter__(self) -> Iterator[str]:
        runner = self._runner
        return (policy_id for policy_id in runner.translated.policy_configs if policy_id in runner.core_policies)

    def __len__(self) -> int:
        return len(self._runner.core_policies)

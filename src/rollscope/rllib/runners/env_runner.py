"""One worker as RLlib programs see it: `worker` on the old API stack, and `env_runner` on the new."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

from rollscope.envs.adapters.base import Context
from rollscope.errors import ConfigError, listing
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.connectors.pipelines import EnvToModulePipeline, ModuleInputs, ModuleToEnvPipeline
from rollscope.rllib.connectors.planning import chain_of
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.metrics_logger import MetricsLogger
from rollscope.rllib.data.preprocessing import Preprocessor
from rollscope.rllib.data.sample_batch import MultiAgentBatch, concat_samples
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.envs.views import BaseEnv
from rollscope.rllib.models.policy import Policy
from rollscope.rllib.models.policy_modules import MultiRLModule, module_of
from rollscope.rllib.runners.play import play
from rollscope.rllib.runners.runner import CANNOT_BE_SENT, PolicyMap, Runner
from rollscope.workers.worker import Worker


class EnvRunner(Partial):
    """Holds a worker's envs, policies and metrics. With remote workers, the algorithm's own runner has no envs."""

    _sealed = True

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._translated = runner.translated
        config = runner.translated.config
        self.policy_config = config
        # On the new stack, programs change a runner's own env_config and policy_mapping_fn.
        self.config = _unfrozen(config) if runner.stack.new else config
        self.worker_index = runner.worker_index
        self.num_workers = config.num_env_runners
        self.metrics = MetricsLogger(store=runner.metric_store)
        self.policy_map: Mapping[str, Policy] = PolicyMap(runner)
        self.policy_mapping_fn = config.policy_mapping_fn
        self.async_env = BaseEnv(runner.adapters)
        self.global_vars: dict[str, Any] = {"timestep": 0}

    def __reduce__(self) -> NoReturn:
        raise TypeError(CANNOT_BE_SENT)

    @property
    def env(self) -> Any:
        """The first env on the old stack, and the vector of all on the new. None if there are no envs."""
        runner = self._runner
        # Evaluation functions of some releases expect an env on every worker, the algorithm's own too.
        if runner.worker is None and runner.stack.new and self.config.in_evaluation:
            runner.make_spare_env()
        adapters = runner.adapters()
        if not adapters:
            return None
        return runner.vector_env if runner.stack.new else adapters[0].env

    @property
    def num_envs(self) -> int:
        """How many envs this worker has."""
        return len(self._runner.adapters())

    @property
    def env_context(self) -> Any:
        """The `env_config` of this worker's first env."""
        return self._translated.maker.settings_for(Context(self.worker_index))

    @property
    def callbacks(self) -> Any:
        """This worker's callback object, or a list of several."""
        callbacks = self._runner.callbacks
        return callbacks[0] if len(callbacks) == 1 else callbacks

    @property
    def preprocessors(self) -> dict[str, Preprocessor]:
        """What flattens each policy's observations."""
        return {name: self._runner.preprocessor(name) for name in self.policy_map}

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
        has_one_policy = list(self._translated.policy_configs) == [DEFAULT_POLICY_ID]
        if has_one_policy and not any(adapter.multi_agent for adapter in self._runner.adapters()):
            return module_of(self.policy_map, DEFAULT_POLICY_ID)
        return MultiRLModule(self.policy_map)

    @property
    def _env_to_module(self) -> EnvToModulePipeline:
        """The pipeline that makes batches for `module` from episodes that the program builds."""
        return EnvToModulePipeline(modules=self._module_inputs(), chain=chain_of(self._translated.maker))

    @property
    def _module_to_env(self) -> ModuleToEnvPipeline:
        """The pipeline that turns the outputs of `module` into actions."""
        settings = {"normalize_actions": self.config.normalize_actions, "clip_actions": self.config.clip_actions}
        return ModuleToEnvPipeline(modules=self._module_inputs(), **settings)

    def _module_inputs(self) -> dict[str, ModuleInputs]:
        inputs = {}
        for name in self.policy_map:
            core = self._runner.core_policies[name]
            policy_config = self._runner.translated.policy_configs[name]
            if policy_config.module is None:
                inputs[name] = ModuleInputs(core.spaces)
            else:
                standardizer = core if policy_config.filters and isinstance(core, NetworkPolicy) else None
                inputs[name] = ModuleInputs(core.spaces, policy_config.flattens, standardizer)
        return inputs

    def make_env(self) -> Any:
        """Return a new env. On the new stack, a worker remakes its own instead, from `config.env_config`."""
        runner = self._runner
        if runner.stack.new and runner.worker and runner.worker.pool:
            runner.remake_envs()
            return self.env
        return runner.new_env()

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        """Call a function on each env, and return the results."""
        return [adapter.apply(func) for adapter in self._runner.adapters()]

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
        self._runner.set_mapping(policy_mapping_fn)

    def get_weights(self, policies: Sequence[str] | str | None = None, **_: Any) -> dict[str, Any]:
        """Return a copy of the weights of some or all policies, by id."""
        if isinstance(policies, str):
            policies = [policies]
        names = self.policy_map if policies is None else policies
        return {name: self.policy_map[name].get_weights() for name in names}

    def set_weights(self, weights: Mapping[str, Any], global_vars: Any = None, **_: Any) -> None:
        """Set weights by policy id. A remote worker keeps them until the algorithm's change, or are synced."""
        if unknown := weights.keys() - self.policy_map.keys():
            raise ConfigError(f"There is no policy {listing(unknown)}. The ids are: {listing(self.policy_map)}.")
        for name, each in weights.items():
            self.policy_map[name].set_weights(each)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the weights where the new stack keeps them."""
        return {"rl_module": self.module.get_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take what `get_state` returned. With several modules, `rl_module` may hold only some."""
        if others := state.keys() - {"rl_module", "weights_seq_no"}:
            refuse(f"a worker's set_state with {listing(others)}", "It takes the weights under 'rl_module'.")
        weights = state.get("rl_module")
        if weights:
            is_by_module = weights.keys() <= self.policy_map.keys()
            (MultiRLModule(self.policy_map) if is_by_module else self.module).set_state(weights)

    def get_global_vars(self) -> dict[str, Any]:
        """Return the env steps that have been trained on, as `timestep`."""
        return self.global_vars

    def get_metrics(self, *, as_episodes: bool = False) -> Any:
        """Return what was sampled since the last call.

        On the old stack, or with `as_episodes`, that is a list of `RolloutMetrics`. On the new stack it is what
        `metrics.aggregate` takes.
        """
        metrics = self._runner.take_metrics()
        return metrics.as_stats() if self._runner.stack.new and not as_episodes else metrics.episodes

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
        parts = play(self._runner, steps=num_timesteps, episodes=num_episodes, explore=explore, keep=True)
        if self._runner.stack.new:
            return [episode for part in parts for episode in part]
        names = dict.fromkeys(name for part in parts for name in part.policy_batches)
        joined = {}
        for name in names:
            joined[name] = concat_samples([part[name] for part in parts if name in part.policy_batches])
        if list(self._translated.policy_configs) == [DEFAULT_POLICY_ID]:
            return joined.get(DEFAULT_POLICY_ID, concat_samples([]))
        return MultiAgentBatch(joined, sum(part.count for part in parts))

    def stop(self) -> None:
        """Close the env that the algorithm's own worker was asked to make."""
        self._runner.close_spare_env()


def _unfrozen(config: AlgorithmConfig) -> AlgorithmConfig:
    """Return a copy whose settings can be assigned. Unlike `copy`, it shares the dicts that they hold."""
    twin = object.__new__(type(config))
    vars(twin).update(vars(config), _is_frozen=False)
    return twin


def make_runner(translated: TranslatedConfig, callbacks: Sequence[Any], worker: Worker | None) -> Runner:
    """Return a runner, with the `EnvRunner` through which programs see it as its `view`."""
    runner = Runner(translated, callbacks, worker)
    runner.view = EnvRunner(runner)
    runner.set_mapping(translated.config.policy_mapping_fn)
    return runner

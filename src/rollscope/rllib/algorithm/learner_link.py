"""Joining the one `Learner` that programs see to the core's learners."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.learners.ppo.learner import PPO
from rollscope.policy_store import PolicyStore
from rollscope.rllib.algorithm.learners import UNCALLED_METHODS, CoreOptimizerView, Learner, PPOTorchLearner
from rollscope.rllib.config.own_learner import has_own_learner, own_learner_class
from rollscope.rllib.data import overrides
from rollscope.rllib.data.unsupported import describe, refuse
from rollscope.rllib.models.policy_modules import MultiRLModule
from rollscope.rllib.names import load
from rollscope.rllib.runners.runner import Runner


class LearnerLink:
    """With a Learner or schedulers of the program's own, its optimisers and its loss take part in each update."""

    def __init__(self, runner: Runner, store: PolicyStore) -> None:
        """`runner` is the one in the algorithm's process."""
        config = runner.translated.config
        self._runner = runner
        self._store = store
        self._is_own = runner.stack.new and has_own_learner(config)
        kind = (own_learner_class(config) if self._is_own else None) or PPOTorchLearner
        if not (isinstance(kind, type) and issubclass(kind, Learner)):
            refuse(f"the Learner {describe(kind)}", "Derive it from PPOTorchLearner, and add to PPO's loss.")
        modules = MultiRLModule(runner.view.policy_map)
        self._learner: Learner = kind(config=config.copy(copy_frozen=False), module=modules)
        overrides.refuse_overrides(self._learner, UNCALLED_METHODS)
        # By module: the core's learner that has been joined, and the `OwnOptimizers` that it was given.
        self._joined: dict[str, object] = {}
        self._optimizers: dict[str, Any] = {}
        self._learner.build()
        self.follow_policies()

    @property
    def learner(self) -> Learner:
        """The Learner, with an optimiser for each module that learns."""
        self.follow_policies()
        return self._learner

    def follow_policies(self) -> None:
        """Give each new learned policy its optimisers, and forget those of policies that are gone."""
        for module_id in list(self._joined):
            if self._store.learners.get(module_id) is not self._joined[module_id]:
                del self._joined[module_id]
                self._learner.registered.pop(module_id, None)
                self._optimizers.pop(module_id, None)
        for module_id in self._store.learners.keys() - self._joined.keys():
            self._joined[module_id] = self._store.learners[module_id]
            if self._is_own:
                self._join(module_id)
            elif module_id in self._runner.core_policies:
                view = CoreOptimizerView(self._runner.view.policy_map[module_id])
                self._learner.register_optimizer(module_id=module_id, optimizer=view, params=())

    def _join(self, module_id: str) -> None:
        learner = self._learner
        core = self._store.learners[module_id]
        assert isinstance(core, PPO)
        config = self._runner.translated.policy_configs[module_id].config
        learner.configure_optimizers_for_module(module_id=module_id, config=config)
        schedulers_for = functools.partial(_scheduler_classes, config["_torch_lr_scheduler_classes"], module_id)
        optimizers = load(".algorithm.own_optimizers:OwnOptimizers")(learner.registered[module_id], schedulers_for)
        self._optimizers[module_id] = optimizers
        core.use_optimizer(optimizers)

        def whole_loss(batch: dict[str, Any], outputs: dict[str, Any], ppo_loss: Any) -> Any:
            learner.algorithms_loss = ppo_loss
            return learner.compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=outputs)

        if overrides.is_overridden(learner, "compute_loss_for_module"):
            load(".models.module_adapter:adapter_of")(core.policy).set_loss_function(whole_loss)

    def before_update(self, env_steps: int) -> None:
        """Call the Learner's hook."""
        self._learner.before_gradient_based_update(timesteps={"num_env_steps_sampled_lifetime": env_steps})

    def after_update(self, env_steps: int, result: Mapping[str, Any]) -> None:
        """Move the schedules of the modules that were updated, and call the Learner's hook."""
        for module_id, optimizers in self._optimizers.items():
            if f"learn/{module_id}/rows" in result:
                optimizers.after_update(env_steps)
        self._learner.after_gradient_based_update(timesteps={"num_env_steps_sampled_lifetime": env_steps})

    def results(self) -> dict[str, Any]:
        """Return what the Learner adds to the result's `learners`: its own metrics, and its optimisers' rates."""
        if not self._is_own:
            return {}
        results: dict[str, Any] = self._learner.metrics.compile()
        for module_id, optimizers in self._optimizers.items():
            rates = {f"{name}_learning_rate": rate for name, rate in optimizers.rates().items()}
            results.setdefault(module_id, {}).update(rates)
        return results


def _scheduler_classes(setting: Any, module_id: str, optimizer_name: str) -> Sequence[Any]:
    """Read `_torch_lr_scheduler_classes`: a list for all, or lists by module, and perhaps then by optimiser."""
    for key in (module_id, optimizer_name):
        if isinstance(setting, Mapping):
            setting = setting.get(key)
    return setting or ()

"""The methods of `Algorithm` that add and remove policies, under the names of both API stacks."""

from typing import Any

from rollscope.rllib.algorithm import policy_changes
from rollscope.rllib.algorithm.runtime import Runtime
from rollscope.rllib.data.specs import PolicySpec
from rollscope.rllib.data.unsupported import Partial
from rollscope.rllib.models.module_specs import RLModuleSpec


class PolicyMethods(Partial):
    """Every worker gets a new policy, those that evaluate too. The keywords that would limit that change nothing."""

    _runtime: Runtime

    def add_module(
        self,
        module_id: str,
        module_spec: RLModuleSpec,
        *,
        config_overrides: Any = None,
        new_agent_to_module_mapping_fn: Any = None,
        new_should_module_be_updated: Any = None,
        **_: Any,
    ) -> Any:
        """Add a module, and return the spec of all. It is trained only if `policies_to_train` allows that."""
        policy_changes.add(
            self._runtime,
            module_id,
            PolicySpec(config=config_overrides),
            module_spec,
            mapping=new_agent_to_module_mapping_fn,
            to_train=new_should_module_be_updated,
        )
        if module_spec.load_state_path:
            self._runtime.local_runner.view.module[module_id].restore_from_path(module_spec.load_state_path)
        return self._runtime.translated.config.rl_module_spec

    def remove_module(
        self,
        module_id: str,
        *,
        new_agent_to_module_mapping_fn: Any = None,
        new_should_module_be_updated: Any = None,
        **_: Any,
    ) -> Any:
        """Remove a module, and return the spec of the rest."""
        mapping = new_agent_to_module_mapping_fn
        policy_changes.remove(self._runtime, module_id, mapping=mapping, to_train=new_should_module_be_updated)
        return self._runtime.translated.config.rl_module_spec

    def add_policy(
        self,
        policy_id: str,
        policy_cls: Any = None,
        policy: Any = None,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        config: Any = None,
        policy_state: Any = None,
        policy_mapping_fn: Any = None,
        policies_to_train: Any = None,
        module_spec: RLModuleSpec | None = None,
        **_: Any,
    ) -> Any:
        """Add a policy of a class, or one like a given `policy` and with its weights, and return it."""
        spec = PolicySpec(policy_cls, observation_space, action_space, config)
        if policy is not None:
            spec = policy_changes.spec_like(policy)
            policy_state = policy.get_state()
        runtime = self._runtime
        policy_changes.add(runtime, policy_id, spec, module_spec, mapping=policy_mapping_fn, to_train=policies_to_train)
        added = runtime.local_runner.view.policy_map[policy_id]
        if policy_state is not None:
            added.set_state(policy_state)
            runtime.training.group.sync_weights([policy_id])
        return added

    def remove_policy(
        self, policy_id: str, *, policy_mapping_fn: Any = None, policies_to_train: Any = None, **_: Any
    ) -> None:
        """Remove a policy."""
        policy_changes.remove(self._runtime, policy_id, mapping=policy_mapping_fn, to_train=policies_to_train)

"""`add_module`, `add_policy` and their removal, as changes to the config and to the core's policy store."""

import warnings
from collections.abc import Mapping
from typing import Any

from rollscope.errors import ConfigError, RollscopeWarning, suggest
from rollscope.rllib.algorithm.runtime import Runtime
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.translation import translate
from rollscope.rllib.data.specs import PolicySpec
from rollscope.rllib.models.learned_policy import LearnedPolicy
from rollscope.rllib.models.module_specs import MultiRLModuleSpec, RLModuleSpec, spec_for


def add(
    runtime: Runtime,
    policy_id: str,
    spec: PolicySpec,
    module_spec: RLModuleSpec | None,
    *,
    mapping: Any,
    to_train: Any,
) -> None:
    """Add a policy to a running algorithm. With None, `mapping` and `to_train` stay as they are."""
    present = runtime.translated.policy_configs
    if policy_id in present:
        raise ConfigError(f"There is a policy {policy_id!r} already. Choose another id, or remove that one first.")
    if spec.policy_class is LearnedPolicy:
        # Programs pass `type(algorithm.get_policy(...))`.
        spec.policy_class = None
    config = _editable_config(runtime, mapping, to_train)
    config.policies[policy_id] = spec
    if module_spec is not None:
        specs = {name: spec_for(config.rl_module_spec, name) for name in present}
        config.rl_module_spec = MultiRLModuleSpec(rl_module_specs=specs | {policy_id: module_spec})
    runtime.change_policies(translate(config, runtime.translated.stack, runtime.translated.logdir, "no env"))


def remove(runtime: Runtime, policy_id: str, *, mapping: Any, to_train: Any) -> None:
    """Take a policy out of a running algorithm."""
    present = runtime.translated.policy_configs
    if policy_id not in present:
        raise ConfigError(f"There is no policy {policy_id!r} to remove. {suggest(policy_id, present)}")
    if len(present) == 1:
        raise ConfigError(f"{policy_id!r} is the only policy. Add the next one before you remove it.")
    config = _editable_config(runtime, mapping, to_train)
    del config.policies[policy_id]
    if config.policies_to_train is not None and not callable(config.policies_to_train):
        config.policies_to_train = [name for name in config.policies_to_train if name != policy_id]
    runtime.change_policies(translate(config, runtime.translated.stack, runtime.translated.logdir, "no env"))


def follow_checkpoint(runtime: Runtime, saved: AlgorithmConfig, added: list[str], removed: list[str]) -> None:
    """Add and remove the policies that a checkpoint's algorithm had added and removed, before it is loaded."""
    present = runtime.translated.policy_configs
    if present.keys() >= set(added) and present.keys().isdisjoint(set(removed) - set(added)):
        return
    if saved.policy_mapping_fn is None:
        warnings.warn(
            "The checkpoint's policy_mapping_fn was made during its run, and is not in this program. Its policies are "
            "restored, and the config's own mapping stays in force until add_module or add_policy sets another.",
            RollscopeWarning,
            stacklevel=1,
        )
    config = _editable_config(runtime, saved.policy_mapping_fn, saved.policies_to_train)
    specs = {name: spec_for(config.rl_module_spec, name) for name in present}
    for name in removed:
        config.policies.pop(name, None)
    for name in added:
        config.policies[name] = saved.policies.get(name) if isinstance(saved.policies, Mapping) else None
        specs[name] = spec_for(saved.rl_module_spec, name)
    if saved.rl_module_spec is not None:
        config.rl_module_spec = MultiRLModuleSpec(rl_module_specs=specs)
    runtime.change_policies(translate(config, runtime.translated.stack, runtime.translated.logdir, "no env"))


def spec_like(policy: Any) -> PolicySpec:
    """Return the spec of another policy like a given one."""
    model = {"model": policy.config["model"]} if isinstance(policy, LearnedPolicy) else None
    return PolicySpec(type(policy), policy.observation_space, policy.action_space, model)


def _editable_config(runtime: Runtime, mapping: Any, to_train: Any) -> AlgorithmConfig:
    """Return a copy of the running config, with its policies in a dict."""
    config = runtime.translated.config.copy(copy_frozen=False)
    if not isinstance(config.policies, Mapping) or not config.policies:
        config.policies = dict.fromkeys(runtime.translated.policy_configs)
    if mapping is not None:
        config.policy_mapping_fn = mapping
    if to_train is not None:
        config.policies_to_train = to_train
    return config

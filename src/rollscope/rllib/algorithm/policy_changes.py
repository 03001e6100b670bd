"""`add_module`, `add_policy` and their removal, as changes to the config and to the core's policy store."""

from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.errors import CheckpointError, ConfigError, suggest
from rollscope.rllib.algorithm import loading
from rollscope.rllib.algorithm.checkpoints import StoredCheckpoint
from rollscope.rllib.algorithm.runtime import Runtime
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.serialization import recall_settings
from rollscope.rllib.config.translation import translate
from rollscope.rllib.data.specs import PolicySpec
from rollscope.rllib.models.learned_policy import LearnedPolicy
from rollscope.rllib.models.module_specs import MultiRLModuleSpec, RLModuleSpec, spec_for
from rollscope.rllib.runners.lost_mapping import LostMapping
from rollscope.storage.checkpoints import Checkpoint

_MAPPING = "policy_mapping_fn"
_TO_TRAIN = "policies_to_train"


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


def follow_checkpoint(runtime: Runtime, stored: StoredCheckpoint, algorithm_class: type) -> None:
    """Change the policies and their mapping as a checkpoint's algorithm had, before that is loaded."""
    changes = Checkpoint(stored.files).policy_changes()
    added = list(changes["added"])
    removed = changes["removed"]
    present = runtime.translated.policy_configs
    has_same_policies = present.keys() >= set(added) and present.keys().isdisjoint(set(removed) - set(added))
    # Earlier checkpoints do not say what was replaced.
    replaced = stored.described.get("replaced", [] if has_same_policies else [_MAPPING, _TO_TRAIN])
    if has_same_policies and not replaced:
        return

    settings = _recall_league_settings(stored, replaced)
    config = _editable_config(runtime, settings.get(_MAPPING), settings.get(_TO_TRAIN))
    saved = loading.recall(stored, settings, algorithm_class).config
    specs = {name: spec_for(config.rl_module_spec, name) for name in present}
    for name in removed:
        config.policies.pop(name, None)
    for name in added:
        config.policies[name] = saved.policies.get(name) if isinstance(saved.policies, Mapping) else None
        specs[name] = spec_for(saved.rl_module_spec, name)
    if saved.rl_module_spec is not None:
        config.rl_module_spec = MultiRLModuleSpec(rl_module_specs=specs)
    runtime.change_policies(translate(config, runtime.translated.stack, runtime.translated.logdir, "no env"))


def _recall_league_settings(stored: StoredCheckpoint, names: Sequence[str]) -> dict[str, Any]:
    """Return the saved values of some settings. If one is code that is lost, nothing may quietly take its place."""
    finder = Checkpoint(stored.files).code_finder(trust_code=False)
    described = {name: value for name, value in stored.described["config"].items() if name in names}
    settings, lost = recall_settings(described, lambda setting: finder)
    if _TO_TRAIN in lost:
        raise CheckpointError(
            f"The checkpoint's policies_to_train ({lost[_TO_TRAIN]}) was made during its run, and this program lacks "
            "it. Load it with Algorithm.from_checkpoint(path, policies_to_train=..., policy_mapping_fn=...)."
        )
    if _MAPPING in lost:
        settings[_MAPPING] = LostMapping(lost[_MAPPING])
    return settings


def spec_like(policy: Any) -> PolicySpec:
    """Return the spec of another policy like a given one."""
    model = {"model": policy.config["model"]} if isinstance(policy, LearnedPolicy) else None
    return PolicySpec(type(policy), policy.observation_space, policy.action_space, model)


def _editable_config(runtime: Runtime, mapping: Any, to_train: Any) -> AlgorithmConfig:
    """Return a copy of the running config, with its policies in a dict."""
    config = runtime.translated.config.copy(copy_frozen=False)
    if not isinstance(config.policies, Mapping) or not config.policies:
        config.policies = dict.fromkeys(runtime.translated.policy_configs)
    # A program may have set the runners' mapping, and not the config's.
    config.policy_mapping_fn = runtime.local_runner.mapping_in_force() if mapping is None else mapping
    if to_train is not None:
        config.policies_to_train = to_train
    return config

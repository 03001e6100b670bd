"""Filling in what a config's `policies` leave out, for programs that ask for the result."""

from collections.abc import Mapping
from typing import Any

from rollscope.errors import ConfigError
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.specs import PolicySpec
from rollscope.rllib.envs.classes import MultiAgentEnv


def completed_specs(
    config: Any, policies: Any, env: Any, spaces: Mapping[str, Any], default_class: Any
) -> dict[str, PolicySpec]:
    """Return a new spec for each policy, with its class, its spaces and a whole config."""
    listed = policies if policies and isinstance(policies, Mapping) else dict.fromkeys(policies or [DEFAULT_POLICY_ID])
    specs = {}
    for policy_id, given in listed.items():
        spec = PolicySpec(*(given or ()))
        spec.policy_class = spec.policy_class or default_class
        known = spaces.get(policy_id) or spaces.get("__env__") or (None, None)
        for name, known_space in zip(("observation_space", "action_space"), known, strict=True):
            if getattr(spec, name) is None:
                setattr(spec, name, _find_space(name, config, env, policy_id) if known_space is None else known_space)
        if isinstance(spec.config, Mapping | None):
            spec.config = config.copy(copy_frozen=False).update_from_dict(spec.config or {})
        specs[policy_id] = spec
    return specs


def _find_space(name: str, config: Any, env: Any, policy_id: str) -> Any:
    inner = getattr(env, "unwrapped", env)
    if isinstance(inner, MultiAgentEnv) and inner.get_agent_ids():
        by_agent = {agent: getattr(inner, f"get_{name}")(agent) for agent in inner.get_agent_ids()}
        found = list(by_agent.values())
        if config.policy_mapping_fn and any(space != found[0] for space in found):
            mapping = config.policy_mapping_fn
            found = [space for agent, space in by_agent.items() if mapping(agent, None, worker=None) == policy_id]
    else:
        found = [getattr(env, f"single_{name}", getattr(env, name, getattr(config, name)))]
    if not found or found[0] is None or any(space != found[0] for space in found):
        raise ConfigError(
            f"The {name} of the policy {policy_id!r} is not known. Pass env=, or set it in its PolicySpec."
        )
    return found[0]

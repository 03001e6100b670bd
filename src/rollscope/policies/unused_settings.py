"""Refusing a `model` setting that no policy of a run would follow."""

from collections.abc import Mapping

from rollscope.config import Config
from rollscope.errors import ConfigError
from rollscope.networks.wiring import input_names, refuse_unknown_input
from rollscope.policies.network import NetworkPolicy


def refuse_unused_settings(config: Config, policies: Mapping[str, NetworkPolicy]) -> None:
    """Raise ConfigError for a setting that nothing follows. One that all policies share need only serve one of them."""
    unused_by_policy = {name: policy.unused_settings() for name, policy in policies.items()}
    for name, policy in policies.items():
        for setting, reason in unused_by_policy[name].items():
            sharers = _sharers(config, policies, name, setting)
            if all(setting in unused_by_policy[sharer] for sharer in sharers):
                whose = f" for the policy {name!r}" if len(policies) > 1 else ""
                raise ConfigError(f"model.{setting} is set{whose}, but {reason}, or leave model.{setting} out.")
        if isinstance(policy.config.inputs, dict):
            known_fields = []
            for sharer in _sharers(config, policies, name, "inputs"):
                known_fields.extend(input_names(policies[sharer].spaces.observation))
            for field in policy.config.inputs:
                refuse_unknown_input(field, known_fields)


def _sharers(config: Config, policies: Mapping[str, NetworkPolicy], name: str, setting: str) -> list[str]:
    """Return the policies that get a setting from the same place as the one named, which is among them."""
    run_wide_value = getattr(config.model, setting)
    followers = [other for other, policy in policies.items() if getattr(policy.config, setting) == run_wide_value]
    return followers if name in followers else [name]

"""What changes a policy's PPO settings between updates: a program's own assignments, and the old stack's schedules."""

import math
from collections.abc import Mapping
from typing import Any

from rollscope.config import PPOConfig
from rollscope.learners.ppo.learner import PPO
from rollscope.learners.schedules import scheduled
from rollscope.networks.mlp import MLP
from rollscope.rllib.config.algorithm_config import refuse_change
from rollscope.rllib.config.translation import vf_clip_setting
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.unsupported import refuse, warn
from rollscope.rllib.models.learned_policy import LearnedPolicy
from rollscope.rllib.runners.runner import ShownPolicy

# The core's name for each attribute of a policy, and for each key of its config that RLlib reads at every update.
_ATTRIBUTES = {"cur_lr": "lr", "entropy_coeff": "entropy", "kl_coeff": "kl_penalty", "kl_target": "kl_target"}
_LIVE_KEYS = {"clip_param": "clip", "vf_loss_coeff": "value_weight", "grad_clip": "max_grad_norm"}
# RLlib reads these anew too, and the core cannot.
_REFUSED_KEYS = ("gamma", "lambda", "use_gae", "use_critic")
# RLlib reads these once, into the attribute that each is listed with.
_IGNORED_KEYS = {"lr": "cur_lr", "entropy_coeff": "entropy_coeff", "kl_coeff": "kl_coeff", "kl_target": "kl_target"}


class LiveSettings:
    """Keeps one policy's view and its learner in step."""

    def __init__(self, policy: ShownPolicy, learner: PPO, settings: Mapping[str, Any], stack: Stack) -> None:
        """`settings` is the policy's config as it was built, to tell later changes by."""
        self._view = policy.view
        self._shown_rates = policy.rates
        self._learner = learner
        # The learner's config with the program's changes, and with its schedules not yet read.
        self._config = learner.config
        self._live_keys = _LIVE_KEYS | {"vf_clip_param": vf_clip_setting(stack)}
        self._last_seen = {key: settings.get(key) for key in (*self._live_keys, *_REFUSED_KEYS, *_IGNORED_KEYS)}

    def before_update(self, agent_steps: int | None) -> None:
        """Take over what the program has assigned. With `agent_steps`, schedules are read at that count."""
        changes = self._take_assigned_attributes() | self._take_changed_keys()
        if "kl_target" in changes:
            self._shown_rates["kl_target"] = changes["kl_target"]
        if changes:
            self._config = self._config.replace(**changes)
            self._learner.kl_penalty = changes.get("kl_penalty", self._learner.kl_penalty)
        self._learner.config = self._config if agent_steps is None else _with_schedules_read(self._config, agent_steps)

    def _take_assigned_attributes(self) -> dict[str, Any]:
        """Remove the rates that the program has assigned on the policy, and return them by the core's names."""
        assigned = vars(self._view)
        return {core_name: assigned.pop(name) for name, core_name in _ATTRIBUTES.items() if name in assigned}

    def _take_changed_keys(self) -> dict[str, Any]:
        """Return the changes to `policy.config` that are followed, by the core's names."""
        changes = {}
        for key, old in self._last_seen.items():
            new = self._view.config.get(key)
            if new == old:
                continue
            if key in _REFUSED_KEYS:
                refuse_change(f"policy.config[{key!r}]")
            if key == "kl_coeff" and not (new and old):
                refuse("turning the KL penalty on or off through policy.config", "Assign policy.kl_coeff.")
            self._last_seen[key] = new
            if key in self._live_keys:
                changes[self._live_keys[key]] = None if new == math.inf else new
            else:
                cure = f"Assign policy.{_IGNORED_KEYS[key]}."
                warn(f"policy.config[{key!r}] was changed, which has no effect here or in RLlib. {cure}")
        return changes

    def after_update(self, result: Mapping[str, Any], policy_id: str) -> None:
        """Show the rates that the core's result reports, if the policy was updated."""
        if f"learn/{policy_id}/lr" in result:
            self._shown_rates["cur_lr"] = result[f"learn/{policy_id}/lr"]
            self._shown_rates["entropy_coeff"] = result[f"learn/{policy_id}/entropy_weight"]
            self._shown_rates["kl_coeff"] = self._learner.kl_penalty


def _with_schedules_read(config: PPOConfig, steps: int) -> PPOConfig:
    """Return the config with each schedule replaced by its value after so many steps."""
    rates = {}
    for name in ("lr", "entropy"):
        rate = getattr(config, name)
        if isinstance(rate, tuple):
            rates[name] = scheduled(rate, steps)
    return config.replace(**rates) if rates else config


def refuse_frozen_layers(policy: LearnedPolicy) -> None:
    """Refuse `requires_grad=False` on the built-in MLP, which is updated as one vector."""
    if not isinstance(policy.core.network, MLP):
        return
    # The model is made when a program first asks for it.
    model = vars(policy).get("model")
    if model is not None and not all(parameter.requires_grad for parameter in model.parameters()):
        refuse(
            "freezing layers of the built-in network",
            "Set custom_model to FullyConnectedNetwork, from ray.rllib.models.torch.fcnet, whose layers can be.",
        )

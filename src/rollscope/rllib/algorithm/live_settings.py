"""What changes a policy's PPO settings between updates: a program's own assignments, and the old stack's schedules."""

import math
from collections.abc import Mapping
from typing import Any

from rollscope.config import PPOConfig
from rollscope.learners.ppo.learner import PPO, scheduled
from rollscope.rllib.config.algorithm_config import refuse_change
from rollscope.rllib.config.translation import vf_clip_setting
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.unsupported import refuse, warn
from rollscope.rllib.models.policy import LearnedPolicy

# The core's name for each attribute of a policy, and for each key of its config that RLlib reads at every update.
_ATTRIBUTES = {"cur_lr": "lr", "entropy_coeff": "entropy", "kl_coeff": "kl_penalty", "kl_target": "kl_target"}
_LIVE_KEYS = {"clip_param": "clip", "vf_loss_coeff": "value_weight", "grad_clip": "max_grad_norm"}
# RLlib reads these anew too, and the core cannot.
_REFUSED_KEYS = ("gamma", "lambda", "use_gae", "use_critic")
# RLlib reads these once, into the attribute that each is listed with.
_IGNORED_KEYS = {"lr": "cur_lr", "entropy_coeff": "entropy_coeff", "kl_coeff": "kl_coeff", "kl_target": "kl_target"}


class LiveSettings:
    """Keeps one policy's view and its learner in step."""

    def __init__(self, view: LearnedPolicy, learner: PPO, settings: dict[str, Any], stack: Stack) -> None:
        self._view, self._learner, self._planned = view, learner, learner.config
        self._live_keys = _LIVE_KEYS | {"vf_clip_param": vf_clip_setting(stack)}
        self._seen = {key: settings.get(key) for key in (*self._live_keys, *_REFUSED_KEYS, *_IGNORED_KEYS)}

    def before_update(self, agent_steps: int | None) -> None:
        """Take over what the program has assigned. With `agent_steps`, schedules are read at that count."""
        view, learner = self._view, self._learner
        changes = {ours: getattr(view, name) for name, ours in _ATTRIBUTES.items() if name in vars(view)}
        for name in _ATTRIBUTES:
            vars(view).pop(name, None)
        for key, value in self._seen.items():
            if (now := view.config.get(key)) == value:
                continue
            if key in _REFUSED_KEYS:
                refuse_change(f"policy.config[{key!r}]")
            if key == "kl_coeff" and not (now and value):
                refuse("turning the KL penalty on or off through policy.config", "Assign policy.kl_coeff.")
            self._seen[key] = now
            if key in self._live_keys:
                changes[self._live_keys[key]] = None if now == math.inf else now
            else:
                cure = f"Assign policy.{_IGNORED_KEYS[key]}."
                warn(f"policy.config[{key!r}] was changed, which has no effect here or in RLlib. {cure}")
        if "kl_target" in changes:
            view._rates["kl_target"] = changes["kl_target"]
        if changes:
            self._planned = self._planned.replace(**changes)
            learner.kl_penalty = changes.get("kl_penalty", learner.kl_penalty)
        learner.config = self._planned if agent_steps is None else _at(self._planned, agent_steps)

    def after_update(self, result: Mapping[str, Any], policy: str) -> None:
        """Show the rates as they now stand."""
        if f"learn/{policy}/lr" in result:
            lr, entropy = (result[f"learn/{policy}/{name}"] for name in ("lr", "entropy_weight"))
            self._view._rates |= {"cur_lr": lr, "entropy_coeff": entropy, "kl_coeff": self._learner.kl_penalty}


def _at(config: PPOConfig, steps: int) -> PPOConfig:
    rates = {
        name: scheduled(each, steps) for name in ("lr", "entropy") if isinstance(each := getattr(config, name), tuple)
    }
    return config.replace(**rates) if rates else config

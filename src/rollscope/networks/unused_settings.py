"""Finding the `model` settings that have been changed, though a policy's network would not follow them."""

from collections.abc import Iterator
from typing import NamedTuple

from gymnasium import spaces as gym

from rollscope.config import ModelConfig
from rollscope.networks.wiring import Wiring
from rollscope.spaces import Spaces, leaves
from rollscope.utils.imports import resolve

_BUILT_IN_ONLY = ("hidden", "activation", "share_layers", "memory", "conv", "log_std", "state_dependent_std")


class _Unused(NamedTuple):
    names: tuple[str, ...]
    reason: str
    """It completes the sentence "model.<name> is set, but ..."."""


def find_unused_settings(spaces: Spaces, config: ModelConfig, wiring: Wiring, recurrent: bool) -> dict[str, str]:
    """Return the settings that have been changed though this policy has no use for them, each with the reason."""
    reasons: dict[str, str] = {}
    for unused in _all_unused(spaces, config, wiring, recurrent):
        for name in unused.names:
            if getattr(config, name) != ModelConfig.model_fields[name].default:
                reasons.setdefault(name, unused.reason)
    return reasons


def _all_unused(spaces: Spaces, config: ModelConfig, wiring: Wiring, recurrent: bool) -> Iterator[_Unused]:
    if config.module is None:
        yield _Unused(("module_config", "train_mode"), "there is no model.module. Set that too")
    else:
        reason = "model.module replaces the built-in network. Pass its arguments in model.module_config"
        # A central critic is a built-in network all the same.
        of_critic = ("hidden", "activation") if wiring.critic else ()
        yield _Unused(tuple(name for name in _BUILT_IN_ONLY if name not in of_critic), reason)
        if _is_built_module(resolve(config.module)):
            yield _Unused(("module_config",), "model.module is already built. Give its class")

    if config.module is None and not recurrent and not wiring.has_images:
        yield _Unused(("precision",), "the default network runs in NumPy, in float32. Leave it out")

    if wiring.critic:
        yield _Unused(("share_layers",), "model.critic gives the value a network of its own. Leave that out")

    if not recurrent:
        yield _Unused(("memory", "sequence_length"), "the network is not recurrent. Set model.recurrent")

    if not any(feed.picture for feed in (wiring.critic or wiring).feeds):
        yield _Unused(("conv",), 'no field is fed as an image. Name one in model.inputs, or set that to "image"')

    has_box_action = any(isinstance(leaf, gym.Box) for _, leaf in leaves(spaces.action))
    if not has_box_action:
        yield _Unused(
            ("log_std", "state_dependent_std"), "no action is a Box. For choices, use ppo.entropy or dqn.epsilon"
        )

    if not config.hidden and not wiring.has_images:
        yield _Unused(("activation",), "model.hidden is empty. Give it a layer")


def _is_built_module(source: object) -> bool:
    """Say whether `model.module` is an instance, and not a class or a factory, without importing torch."""
    return hasattr(source, "state_dict") and not isinstance(source, type)

"""Refusing, before anything is built, a policy that cannot fit in memory or a setting that nothing would follow."""

import itertools
from collections.abc import Iterator

from gymnasium import spaces as gym

from rollscope.config import ModelConfig
from rollscope.networks.wiring import Wiring
from rollscope.spaces import Spaces, flat_width, is_numeric, leaves
from rollscope.utils.imports import resolve
from rollscope.utils.memory import require_memory

_BUILT_IN_ONLY = ("hidden", "activation", "share_layers", "memory", "conv", "log_std", "state_dependent_std")
# Each weight comes with its gradient and Adam's two moments, all in float32.
_BYTES_PER_WEIGHT = 16


def require_room_for_rows(spaces: Spaces, rows: int, what: str, cure: str = "") -> None:
    """Refuse spaces so wide that `rows` observations, or as many rows of logits, cannot be held."""
    for name, space in (("observation", spaces.observation), ("action", spaces.action)):
        numeric = [leaf for _, leaf in leaves(space) if is_numeric(leaf)]
        width = sum(map(flat_width, numeric))
        size = sum(flat_width(leaf) * (1 if leaf.dtype == "uint8" else 4) for leaf in numeric)
        require_memory(
            rows * size,
            f"With {width:,} numbers in each row of the {name} space, {what}",
            f"Make the {name} space smaller: a Discrete takes one number for each of its values. {cure}".strip(),
        )


def require_room_for_layers(inputs: int, outputs: int, config: ModelConfig) -> None:
    """Refuse a built-in network whose fully connected layers or LSTMs cannot be held."""
    towers = 1 if config.share_layers else 2
    sizes = [inputs, *config.hidden]
    dense = towers * sum(below * above for below, above in itertools.pairwise(sizes)) + sizes[-1] * outputs
    require_memory(
        _BYTES_PER_WEIGHT * dense,
        f"A network with {inputs:,} inputs, model.hidden = {list(config.hidden)} and {outputs:,} outputs",
        "Lower model.hidden, or make the observation or action space smaller.",
    )
    if config.recurrent:
        lstm = towers * 4 * config.memory * (sizes[-1] + config.memory)
        require_memory(_BYTES_PER_WEIGHT * lstm, f"An LSTM of {config.memory:,} units", "Lower model.memory.")


def require_room_for_convolutions(weights: int) -> None:
    """Refuse an image encoder with more weights than can be held."""
    require_memory(_BYTES_PER_WEIGHT * weights, "The network for an image", "Give model.conv fewer channels.")


def idle_settings(spaces: Spaces, config: ModelConfig, wiring: Wiring, recurrent: bool) -> dict[str, str]:
    """Return the settings that have been changed though this policy has no use for them, each with the reason."""
    idle: dict[str, str] = {}
    for names, reason in _without_use(spaces, config, wiring, recurrent):
        for name in names:
            if getattr(config, name) != ModelConfig.model_fields[name].default:
                idle.setdefault(name, reason)
    return idle


def _without_use(
    spaces: Spaces, config: ModelConfig, wiring: Wiring, recurrent: bool
) -> Iterator[tuple[tuple[str, ...], str]]:
    if config.module is not None:
        yield _BUILT_IN_ONLY, "model.module replaces the built-in network. Pass its arguments in model.module_config"
        source = resolve(config.module)
        if hasattr(source, "state_dict") and not isinstance(source, type):
            yield ("module_config",), "model.module is already built. Give its class"
    else:
        yield ("module_config", "train_mode"), "there is no model.module. Set that too"
    if not recurrent:
        yield ("memory", "sequence_length"), "the network is not recurrent. Set model.recurrent"
    if not wiring.has_pictures:
        yield ("conv",), 'no field is fed as an image. Name one in model.inputs, or set that to "image"'
    if not any(isinstance(leaf, gym.Box) for _, leaf in leaves(spaces.action)):
        yield ("log_std", "state_dependent_std"), "no action is a Box. For choices, use ppo.entropy"
    if not config.hidden and not wiring.has_pictures:
        yield ("activation",), "model.hidden is empty. Give it a layer"

"""Building the module that `model.module` names, and giving it observations as their space nests them."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import torch
from torch import Tensor, nn

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, brief, listing
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.inputs import Input, InputLayout
from rollscope.networks.previous_step import PreviousStep
from rollscope.networks.torch.modules import scale_to_unit_range
from rollscope.spaces import VECTOR, nest, pruned
from rollscope.utils.imports import named_arguments, parameters, resolve


def build_user_module(layout: InputLayout, distribution: ActionDistribution, config: ModelConfig) -> nn.Module:
    """Copy the user's module, or call their class or factory with the arguments that it names."""
    source = resolve(config.module)
    if isinstance(source, nn.Module):
        return copy.deepcopy(source)

    offered = {
        "observation_space": _space_without_ignored_fields(layout),
        "action_space": distribution.space,
        "inputs": layout.size,
        "previous_inputs": layout.codec.spare,
        "outputs": distribution.input_size,
    }
    arguments = {**named_arguments(source, offered), **config.module_config}
    module = source(**arguments)
    if not isinstance(module, nn.Module):
        raise ConfigError(f"model.module should give a torch.nn.Module, but gave {brief(module)}.")
    return module


def check_user_module(module: nn.Module, config: ModelConfig) -> None:
    """Raise ConfigError for a module that cannot be called as the settings ask, or has no weights yet."""
    needed = {f"previous_{part}" for part in config.previous}
    missing = needed - parameters(module.forward).keys()
    if missing:
        raise ConfigError(f"model.previous is set, so model.module's forward must take {listing(missing)}.")
    if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
        raise ConfigError("model.module has lazy layers. Give them their sizes: it may name `inputs` for that.")


def _space_without_ignored_fields(layout: InputLayout) -> gymnasium.Space:
    return pruned(layout.codec.space, {fed.field.path for fed in layout.inputs})


class UserInputs:
    """Turns the columns of an `InputLayout` into the arguments of a user's `forward`, with floats in `dtype`."""

    def __init__(
        self, layout: InputLayout, previous: PreviousStep | None, config: ModelConfig, dtype: torch.dtype
    ) -> None:
        self._inputs = layout.inputs
        self._space = _space_without_ignored_fields(layout)
        self.dtype = dtype
        self._previous_spans: dict[str, slice] = {}
        if previous is not None and "action" in config.previous:
            self._previous_spans["previous_action"] = layout.span_of_spare(previous.action)
        if previous is not None and "reward" in config.previous:
            self._previous_spans["previous_reward"] = layout.span_of_spare(previous.reward)

    def observation(self, columns: Mapping[str, Tensor]) -> Any:
        """Return a tensor for each field, nested as the observation space is."""
        # The columns may be the stored rows themselves, and a user's module may work in place.
        vector = columns[VECTOR].clone()
        fields = (self._field(fed, vector, columns) for fed in self._inputs)
        return nest(self._space, fields)

    def previous_step(self, columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the keyword arguments `previous_action` and `previous_reward`, as far as `model.previous` asks."""
        arguments = {}
        for name, span in self._previous_spans.items():
            values = columns[VECTOR][..., span]
            arguments[name] = values.to(self.dtype, memory_format=torch.contiguous_format, copy=True)
        return arguments

    def _field(self, fed: Input, vector: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
        if fed.feed.picture:
            images = columns[fed.field.name].to(torch.float32, copy=True)
            return scale_to_unit_range(images, fed.feed.picture).to(self.dtype)

        values = columns[fed.field.name] if fed.holds_large_ids else vector[..., fed.span]
        if not fed.is_one_hot:
            field_shape = fed.field.space.shape or (1,)
            values = values.reshape(*vector.shape[:-1], *field_shape)
        if fed.holds_ids:
            # A 16-bit float would round them.
            return values
        return values.to(self.dtype)

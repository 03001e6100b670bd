"""RLlib's stock torch models. Custom ones are built from them, and they stand in where the core's networks cannot.

Layers are attributes under RLlib's names, which are also the names of the weights in checkpoints.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import torch
from torch import Tensor, nn

from rollscope.errors import ConfigError
from rollscope.networks.images import image_size
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS, lstm_inputs
from rollscope.rllib.models.layers import SlimConv2d, SlimFC, normc_initializer, same_padding, valid_padding
from rollscope.rllib.models.model_v2 import RecurrentNetwork, TorchModelV2, cached_preprocessor
from rollscope.rllib.models.tensor_utils import one_hot
from rollscope.spaces import ImageBox

# Each is the output channels, the kernel, the stride, and perhaps the padding mode.
_DEFAULT_FILTERS = ([16, 4, 2], [32, 4, 2], [64, 3, 2, "same"])


class _Layers(NamedTuple):
    """Some layers, and how many numbers they give for each row."""

    module: nn.Module
    width: int


def _dense_layers(inputs: int, widths: Sequence[int], activations: Sequence[Any]) -> _Layers:
    sizes = [inputs, *widths]
    layers = []
    for (before, after), activation in zip(itertools.pairwise(sizes), activations, strict=True):
        layers.append(SlimFC(before, after, normc_initializer(), activation))
    return _Layers(nn.Sequential(*layers), sizes[-1])


class FullyConnectedNetwork(TorchModelV2, nn.Module):
    """The `fcnet_` and `post_fcnet_` layers, with a value branch. With `num_outputs` None it returns its features."""

    def __init__(self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str) -> None:
        nn.Module.__init__(self)
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        settings: dict[str, Any] = MODEL_DEFAULTS | dict(model_config)
        self._settings = settings
        self._hidden_layers, width = self._body(settings)
        self._value_branch_separate = None if settings["vf_share_layers"] else self._body(settings).module
        self._value_branch = SlimFC(width, 1, normc_initializer(0.01))

        # With `free_log_std`, the second half of the outputs are parameters, and do not depend on the observation.
        free_outputs = num_outputs // 2 if num_outputs and settings["free_log_std"] else 0
        self._log_std = nn.Parameter(torch.zeros(free_outputs)) if free_outputs else None
        self.num_outputs = num_outputs or width
        self._logits = None
        if num_outputs and settings["no_final_linear"]:
            self._logits = SlimFC(width, num_outputs - free_outputs, normc_initializer(), settings["fcnet_activation"])
        elif num_outputs:
            self._logits = SlimFC(width, num_outputs - free_outputs, normc_initializer(0.01))

    def _body(self, settings: Mapping[str, Any]) -> _Layers:
        """Return new layers from a flat observation to its features."""
        widths = list(settings["fcnet_hiddens"] or ())
        post_widths = list(settings["post_fcnet_hiddens"] or ())
        activations = [settings["fcnet_activation"]] * len(widths)
        activations += [settings["post_fcnet_activation"]] * len(post_widths)
        shape = self.obs_space.shape
        inputs = cached_preprocessor(self.obs_space).size if shape is None else math.prod(shape)
        return _dense_layers(inputs, widths + post_widths, activations)

    def fcnet_layers(self) -> list[nn.Module]:
        """Return the layers that `fcnet_hiddens` describes, of both branches."""
        count = len(self._settings["fcnet_hiddens"] or ())
        layers = list(self._hidden_layers.children())[:count]
        if self._value_branch_separate is not None:
            layers += list(self._value_branch_separate.children())[:count]
        return layers

    def forward(self, input_dict: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        obs = input_dict["obs_flat"].float()
        self._last_flat_in = obs.reshape(obs.shape[0], -1)
        self._features = self._hidden_layers(self._last_flat_in)
        outputs = self._logits(self._features) if self._logits else self._features
        if self._log_std is not None:
            outputs = torch.cat([outputs, self._log_std.expand(outputs.shape[0], -1)], dim=1)
        return outputs, state

    def value_function(self) -> Tensor:
        if self._value_branch_separate is None:
            features = self._features
        else:
            features = self._value_branch_separate(self._last_flat_in)
        return self._value_branch(features).squeeze(1)


def convolutions(shape: tuple[int, ...], settings: Mapping[str, Any]) -> _Layers:
    """Return the `conv_filters` for an image of shape (height, width, channels), with their output flattened."""
    size = shape[:2]
    channels = shape[2]
    filters: Any = settings["conv_filters"] or _DEFAULT_FILTERS
    layers = []
    for number, (out_channels, kernel, stride, *mode) in enumerate(filters, 1):
        unpadded_size = valid_padding(size, kernel, stride)
        # The old stack leaves its last filter unpadded, and the new one only those that say "valid".
        is_old_stacks_last = number == len(filters) and not mode and not settings.get("_pads_last_filter")
        if mode == ["valid"] or (is_old_stacks_last and min(unpadded_size) > 0):
            padding = None
            size = unpadded_size
        else:
            padding, size = same_padding(size, kernel, stride)
        activation = settings["conv_activation"]
        layers.append(SlimConv2d(channels, out_channels, kernel, stride, padding, activation_fn=activation))
        channels = out_channels
    return _Layers(nn.Sequential(*layers, nn.Flatten()), channels * math.prod(size))


def _height_axis(space: Any) -> int:
    return space.height_axis if isinstance(space, ImageBox) else 0


class _ImageFeatures(nn.Module):
    """Convolves each field of a flat observation that has three axes, and passes on the rest.

    They are height, width and channels, unless the space knows otherwise, as that of a Unity camera does.
    """

    def __init__(self, space: Any, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self._fields = [(field.space, span) for field, span in cached_preprocessor(space).spans()]
        self.stacks = nn.ModuleList()
        self.size = 0
        for field_space, span in self._fields:
            if len(field_space.shape) == 3:
                channels, height, width = image_size(field_space.shape, _height_axis(field_space))
                layers = convolutions((height, width, channels), settings)
            else:
                layers = _Layers(nn.Identity(), span.stop - span.start)
            self.stacks.append(layers.module)
            self.size += layers.width

    def forward(self, flat: Tensor) -> Tensor:
        features = []
        for (field_space, span), layers in zip(self._fields, self.stacks, strict=True):
            part = flat[:, span]
            if len(field_space.shape) == 3:
                pictures = part.reshape(-1, *field_space.shape)
                channels_first = pictures if _height_axis(field_space) else pictures.permute(0, 3, 1, 2)
                part = channels_first / (255.0 if field_space.dtype == "uint8" else 1.0)
            features.append(layers(part))
        return torch.cat(features, dim=1)


class VisionNetwork(FullyConnectedNetwork):
    """`conv_filters` on each image, and then the `post_fcnet_` layers."""

    def _body(self, settings: Mapping[str, Any]) -> _Layers:
        images = _ImageFeatures(self.obs_space, settings)
        widths = list(settings["post_fcnet_hiddens"] or ())
        dense = _dense_layers(images.size, widths, [settings["post_fcnet_activation"]] * len(widths))
        return _Layers(nn.Sequential(images, dense.module), dense.width)

    def fcnet_layers(self) -> list[nn.Module]:
        return []


class LSTMWrapper(RecurrentNetwork, nn.Module):
    """`use_lstm` around a model that was built with `num_outputs` None, and so returns features."""

    def __init__(self, wrapped: Any, num_outputs: int) -> None:
        nn.Module.__init__(self)
        super().__init__(wrapped.obs_space, wrapped.action_space, num_outputs, wrapped.model_config, wrapped.name)
        if not wrapped.num_outputs:
            raise ConfigError(f"With use_lstm, {type(wrapped).__name__} must set self.num_outputs to its feature size.")
        self.wrapped = wrapped
        self.cell_size = wrapped.model_config["lstm_cell_size"]
        self._previous = lstm_inputs(wrapped.model_config)
        inputs = wrapped.num_outputs
        if "action" in self._previous:
            inputs += gymnasium.spaces.flatdim(self.action_space)
        if "reward" in self._previous:
            inputs += 1
        self.lstm = nn.LSTM(inputs, self.cell_size, batch_first=True)
        self._logits_branch = SlimFC(self.cell_size, num_outputs)
        self._value_branch = SlimFC(self.cell_size, 1)

    def get_initial_state(self) -> list[Any]:
        return [torch.zeros(self.cell_size), torch.zeros(self.cell_size)]

    def forward(self, input_dict: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        features = self.wrapped.forward(input_dict, [], None)[0]
        parts = [features]
        if "action" in self._previous:
            parts.append(one_hot(torch.as_tensor(input_dict["prev_actions"]), self.action_space))
        if "reward" in self._previous:
            parts.append(torch.as_tensor(input_dict["prev_rewards"]))
        inputs = torch.cat([part.reshape(features.shape[0], -1).float() for part in parts], dim=1)
        return super().forward({"obs_flat": inputs}, state, seq_lens)

    def forward_rnn(self, inputs: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        # Torch's state has a leading axis of layers, and RLlib's has none.
        self._features, (hidden, cell) = self.lstm(inputs, (state[0][None], state[1][None]))
        return self._logits_branch(self._features), [hidden[0], cell[0]]

    def value_function(self) -> Tensor:
        return self._value_branch(self._features).reshape(-1)

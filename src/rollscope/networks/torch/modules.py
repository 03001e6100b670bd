"""The built-in torch module: a CNN for each image, fully connected towers, and an optional LSTM.

Checkpoints store the weights under the names of these modules' attributes, so those names must stay.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.config import ModelConfig
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.images import ImagePlan, image_size
from rollscope.networks.inputs import InputLayout
from rollscope.networks.limits import require_room_for_convolutions
from rollscope.spaces import VECTOR

# A stretched channel runs from 0 to 1. Values that it has never held are clipped this far from 0.
STRETCH_LIMIT = 10.0
_NUMBERS_AT_ONCE = 2**21
_FEW_CHANNELS = 4
# An encoder's last layers: flattening, a linear layer and its activation.
_DENSE_LAYERS = 3

_Layer = TypeVar("_Layer", nn.Linear, nn.Conv2d)


def _orthogonal(layer: _Layer, gain: float = math.sqrt(2)) -> _Layer:
    """Give a layer orthogonal weights and zero biases, and return it."""
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def scale_to_unit_range(images: Tensor, picture: ImagePlan) -> Tensor:
    """Map the bounds of an image's space onto 0..1, in place."""
    if picture.low:
        images.sub_(picture.low)
    return images.div_(picture.span)


class Stretch(nn.Module):
    """Maps the range that each channel is seen to use onto 0..1, so that small codes count as much as pixels do."""

    low: Tensor
    span: Tensor
    fitted: Tensor

    def __init__(self, channels: int, picture: ImagePlan) -> None:
        super().__init__()
        self._declared_span = picture.span
        self.register_buffer("low", torch.full((channels, 1, 1), picture.low))
        # Zero for a channel that has not varied yet. It is read on the scale that its space declares.
        self.register_buffer("span", torch.zeros(channels, 1, 1))
        self.register_buffer("fitted", torch.tensor(False))

    def fit(self, lowest: Tensor, highest: Tensor) -> None:
        """Widen the ranges to hold each channel's extremes, which have shape [channels, 1, 1]."""
        has_no_range = self.span == 0
        low = torch.where(has_no_range, lowest, torch.minimum(self.low, lowest))
        high = torch.where(has_no_range, highest, torch.maximum(self.low + self.span, highest))
        # A range moves only for values far outside it, since that shifts the policy.
        moves = has_no_range | (high - low > 2 * self.span)
        self.low.copy_(torch.where(moves, low, self.low))
        self.span.copy_(torch.where(moves, high - low, self.span))
        self.fitted.fill_(True)

    def forward(self, images: Tensor) -> Tensor:
        """Stretch images of shape [rows, channels, height, width], in place."""
        return images.sub_(self.low).div_(self.divisor()).clamp_(-STRETCH_LIMIT, STRETCH_LIMIT)

    def divisor(self) -> Tensor:
        """Return what each channel is divided by, shape [channels, 1, 1]."""
        return torch.where(self.span > 0, self.span, self._declared_span)


class ImageEncoder(nn.Module):
    """Turns an image in any layout into features. Stacked frames count as more channels."""

    def __init__(self, shape: tuple[int, ...], picture: ImagePlan, in_bfloat16: bool = False) -> None:
        super().__init__()
        self._shape = shape
        self._in_bfloat16 = in_bfloat16
        self._picture = picture
        self._size = image_size(shape, picture.height_axis)
        self.features = picture.features
        self.stretch = Stretch(self._size.channels, picture) if picture.stretched else None

        layers: list[nn.Module] = []
        size = self._size
        for planned in picture.convolutions:
            require_room_for_convolutions(size.channels * planned.channels * planned.kernel**2)
            padding = (planned.pad_height, planned.pad_width)
            convolution = nn.Conv2d(size.channels, planned.channels, planned.kernel, planned.stride, padding)
            layers += [_orthogonal(convolution), nn.ReLU(inplace=True)]
            size = planned.output_size(size)

        flat_size = math.prod(size)
        require_room_for_convolutions(flat_size * self.features)
        layers += [nn.Flatten(), _orthogonal(nn.Linear(flat_size, self.features)), nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers)

    @property
    def needs_first_images(self) -> bool:
        """Whether it stretches its channels, and has yet to see their ranges."""
        return self.stretch is not None and not self.stretch.fitted

    def observe(self, images: np.ndarray) -> None:
        """Fit the stretch, if there is one, to some images in the env's layout."""
        if self.stretch is None:
            return
        extremes = torch.from_numpy(np.stack([images.min(axis=0), images.max(axis=0)]))
        lowest, highest = self._channels_first(extremes.to(self.stretch.low))
        self.stretch.fit(lowest.amin((1, 2), keepdim=True), highest.amax((1, 2), keepdim=True))

    def forward(self, images: Tensor) -> Tensor:
        """Return shape [..., features], for images of shape [..., *the env's shape]."""
        leading_shape = images.shape[: -len(self._shape)]
        pictures = self._channels_first(images)
        # On a CPU, a few rows at a time stay in the cache, and need no memory that the system must hand out anew.
        rows_at_once = _NUMBERS_AT_ONCE // math.prod(self._size) if images.is_cpu else len(pictures)
        maps = [self._convolve(part) for part in pictures.split(max(rows_at_once, 1))]
        features = maps[0] if len(maps) == 1 else torch.cat(maps)
        for layer in list(self.layers)[-_DENSE_LAYERS:]:
            features = layer(features)
        return features.reshape(*leading_shape, self.features)

    def _convolve(self, pictures: Tensor) -> Tensor:
        is_bytes = pictures.dtype == torch.uint8
        # Convolutions run much faster on a CPU when the channels are innermost in memory. Stacking a few planes of
        # bytes is the quickest way there.
        if is_bytes and pictures.is_contiguous() and 1 < self._size.channels <= _FEW_CHANNELS:
            pictures = torch.stack(pictures.unbind(1), dim=-1).permute(0, 3, 1, 2)
        # bfloat16 holds every byte exactly.
        dtype = torch.bfloat16 if is_bytes and self._in_bfloat16 else torch.float32
        floats = pictures.to(dtype, memory_format=torch.channels_last, copy=True)
        maps = scale_to_unit_range(floats, self._picture) if self.stretch is None else self.stretch(floats)
        for layer in list(self.layers)[:-_DENSE_LAYERS]:
            maps = layer(maps)
        return maps

    def _channels_first(self, images: Tensor) -> Tensor:
        """Return images in the env's layout as [rows, channels, height, width]."""
        channels, height, width = self._size
        height_axis = self._picture.height_axis
        channels_before = math.prod(self._shape[:height_axis])
        channels_after = math.prod(self._shape[height_axis + 2 :])
        split = images.reshape(-1, channels_before, height, width, channels_after)
        return split.permute(0, 1, 4, 2, 3).reshape(-1, channels, height, width)


class StandardModule(nn.Module):
    """Takes the columns of an `InputLayout`. The policy and the value share the image encoders.

    The first tower, with its LSTM, serves the policy and the last the value. With `model.share_layers` there is one.
    """

    weight_mask: Tensor

    def __init__(self, layout: InputLayout, distribution: ActionDistribution, config: ModelConfig) -> None:
        super().__init__()
        self._in_bfloat16 = config.precision == "bfloat16"
        self.encoder_by_field: dict[str, ImageEncoder] = {}
        for fed in layout.inputs:
            if fed.feed.picture:
                encoder = ImageEncoder(fed.field.space.shape, fed.feed.picture, self._in_bfloat16)
                self.encoder_by_field[fed.field.name] = encoder
        self.encoders = nn.ModuleList(self.encoder_by_field.values())

        image_features = sum(encoder.features for encoder in self.encoder_by_field.values())
        sizes = [layout.width + image_features, *config.hidden]
        tower_count = 1 if config.share_layers else 2
        self.towers = nn.ModuleList(make_tower(sizes, config.activation) for _ in range(tower_count))

        self.memory = config.memory if config.recurrent else 0
        lstm_count = tower_count if config.recurrent else 0
        self.lstms = nn.ModuleList(nn.LSTM(sizes[-1], self.memory, batch_first=True) for _ in range(lstm_count))

        # The heads see the tower beside the memory, so what needs no memory is learnt as fast as without it.
        head_inputs = sizes[-1] + self.memory
        self.policy_head = _orthogonal(nn.Linear(head_inputs, distribution.input_size), gain=0.01)
        self.value_head = _orthogonal(nn.Linear(head_inputs, 1), gain=1.0)
        with torch.no_grad():
            self.policy_head.bias[distribution.log_std_columns] = config.log_std

        # A log deviation that does not depend on the state is its bias alone, so its weights are multiplied by zero.
        weight_mask = torch.ones(distribution.input_size, 1)
        if not config.state_dependent_std:
            weight_mask[distribution.log_std_columns] = 0.0
        self.register_buffer("weight_mask", weight_mask, persistent=False)

    def initial_state(self) -> list[Tensor]:
        """Return each LSTM's hidden and cell state."""
        return [torch.zeros(self.memory) for _ in range(2 * len(self.lstms))]

    def forward(
        self, obs: Mapping[str, Tensor], state: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Tensor] | tuple[Tensor, Tensor, list[Tensor]]:
        """Return the distribution inputs, the values and, if it is recurrent, the next state, as a user's would."""
        features = obs[VECTOR]
        if self.encoder_by_field:
            image_features = [encoder(obs[name]) for name, encoder in self.encoder_by_field.items()]
            features = torch.cat([features, *image_features], dim=-1)

        tower_outputs = [tower(features) for tower in self.towers]
        next_state = []
        for index, lstm in enumerate(self.lstms):
            hidden, cell = state[2 * index : 2 * index + 2]
            lstm_outputs, hidden, cell = _run_lstm(cast(nn.LSTM, lstm), tower_outputs[index], hidden, cell)
            tower_outputs[index] = torch.cat([tower_outputs[index], lstm_outputs], dim=-1)
            next_state += [hidden, cell]

        # The heads stay in float32, since PPO's ratios and the value's errors are differences of their outputs.
        with torch.autocast(features.device.type, enabled=False) if self._in_bfloat16 else nullcontext():
            policy_weight = self.policy_head.weight * self.weight_mask
            dist_inputs = nn.functional.linear(tower_outputs[0].float(), policy_weight, self.policy_head.bias)
            values = self.value_head(tower_outputs[-1].float())
        if self.lstms:
            return dist_inputs, values, next_state
        return dist_inputs, values


def make_tower(sizes: Sequence[int], activation: str) -> nn.Sequential:
    """Return fully connected layers from each of the sizes to the next, each followed by the activation."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers.append(_orthogonal(nn.Linear(inputs, outputs)))
        layers.append(nn.Tanh() if activation == "tanh" else nn.ReLU())
    return nn.Sequential(*layers)


def _run_lstm(lstm: nn.LSTM, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the outputs for inputs of shape [sequences, steps, features], and the last hidden and cell state."""
    if inputs.shape[1] == 1:
        # For a single step, the sequence kernel's set-up costs several times the step.
        hidden, cell = torch.lstm_cell(inputs[:, 0], (hidden, cell), *lstm.all_weights[0])
        return hidden[:, None], hidden, cell
    outputs, (hidden, cell) = lstm(inputs, (hidden[None].contiguous(), cell[None].contiguous()))
    return outputs, hidden[0], cell[0]

"""The built-in torch module: a CNN for each image, fully connected towers, and an optional LSTM."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.config import ModelConfig
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.images import Picture, sides, size_after
from rollscope.networks.inputs import InputLayout
from rollscope.networks.limits import require_room_for_convolutions
from rollscope.spaces import VECTOR

# A stretched channel runs from 0 to 1. Values that it has never held are clipped this far from 0.
_STRETCH_LIMIT = 10.0


def _orthogonal(layer: Any, gain: float = math.sqrt(2)) -> Any:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Stretch(nn.Module):
    """Maps the range that each channel is seen to use onto 0..1, so that small codes count as much as pixels do."""

    low: Tensor
    span: Tensor
    fitted: Tensor

    def __init__(self, channels: int, picture: Picture) -> None:
        super().__init__()
        self._declared = picture
        self.register_buffer("low", torch.full((channels, 1, 1), picture.low))
        # Zero for a channel that has not varied yet. It is read on the scale that its space declares.
        self.register_buffer("span", torch.zeros(channels, 1, 1))
        self.register_buffer("fitted", torch.tensor(False))

    def fit(self, lowest: Tensor, highest: Tensor) -> None:
        """Take in each channel's extremes. A range moves only for values far outside it, as that shifts the policy."""
        fresh = self.span == 0
        low = torch.where(fresh, lowest, torch.minimum(self.low, lowest))
        high = torch.where(fresh, highest, torch.maximum(self.low + self.span, highest))
        moves = fresh | (high - low > 2 * self.span)
        self.low.copy_(torch.where(moves, low, self.low))
        self.span.copy_(torch.where(moves, high - low, self.span))
        self.fitted.fill_(True)

    def forward(self, images: Tensor) -> Tensor:
        span = torch.where(self.span > 0, self.span, self._declared.span)
        return images.sub_(self.low).div_(span).clamp_(-_STRETCH_LIMIT, _STRETCH_LIMIT)


class ImageEncoder(nn.Module):
    """Features of a picture in any layout. Stacked frames count as more channels."""

    def __init__(self, shape: tuple[int, ...], picture: Picture) -> None:
        super().__init__()
        self._shape, self._picture = shape, picture
        channels, height, width = sides(shape, picture.height_axis)
        self.stretch = Stretch(channels, picture) if picture.stretched else None
        layers: list[nn.Module] = []
        for layer in picture.convolutions:
            require_room_for_convolutions(channels * layer.channels * layer.kernel**2)
            padding = layer.pad_height, layer.pad_width
            convolution = nn.Conv2d(channels, layer.channels, layer.kernel, layer.stride, padding)
            layers += [_orthogonal(convolution), nn.ReLU(inplace=True)]
            channels = layer.channels
            height, width = size_after(layer, height, width)
        self.size = picture.features
        require_room_for_convolutions(channels * height * width * self.size)
        linear = _orthogonal(nn.Linear(channels * height * width, self.size))
        self.layers = nn.Sequential(*layers, nn.Flatten(), linear, nn.ReLU(inplace=True))

    def _channels_first(self, images: Tensor) -> Tensor:
        """Return pictures in the env's layout as [rows, channels, height, width]."""
        axis = self._picture.height_axis
        channels, height, width = sides(self._shape, axis)
        split = images.reshape(-1, math.prod(self._shape[:axis]), height, width, math.prod(self._shape[axis + 2 :]))
        return split.permute(0, 1, 4, 2, 3).reshape(-1, channels, height, width)

    def observe(self, images: np.ndarray) -> None:
        """Fit the stretch, if there is one, to some pictures."""
        if self.stretch is not None:
            extremes = torch.from_numpy(np.stack([images.min(axis=0), images.max(axis=0)]))
            lowest, highest = self._channels_first(extremes.to(self.stretch.low))
            self.stretch.fit(lowest.amin((1, 2), keepdim=True), highest.amax((1, 2), keepdim=True))

    def forward(self, images: Tensor) -> Tensor:
        leading = images.shape[: -len(self._shape)]
        # Convolutions run much faster on a CPU when the channels are innermost in memory.
        scaled = self._channels_first(images).to(torch.float32, memory_format=torch.channels_last, copy=True)
        scaled = to_unit_range(scaled, self._picture) if self.stretch is None else self.stretch(scaled)
        return self.layers(scaled).reshape(*leading, self.size)


def to_unit_range(images: Tensor, picture: Picture) -> Tensor:
    """Map the bounds of a picture's space onto 0..1, in place."""
    if picture.low:
        images.sub_(picture.low)
    return images.div_(picture.span)


class StandardModule(nn.Module):
    """Takes the columns of an `InputLayout`. Image encoders are shared by the policy and the value."""

    def __init__(self, layout: InputLayout, distribution: ActionDistribution, config: ModelConfig) -> None:
        super().__init__()
        self.image_names = [each.field.name for each in layout.pictures]
        encoders = [
            ImageEncoder(each.field.space.shape, each.feed.picture) for each in layout.inputs if each.feed.picture
        ]
        self.encoders = nn.ModuleList(encoders)
        sizes = [layout.width + sum(encoder.size for encoder in encoders), *config.hidden]
        towers = range(1 if config.share_layers else 2)
        self.towers = nn.ModuleList(self._tower(sizes, config.activation) for _ in towers)
        self.memory = config.memory if config.recurrent else 0
        self.lstms = nn.ModuleList(nn.LSTM(sizes[-1], self.memory, batch_first=True) for _ in towers if self.memory)
        # The heads see the tower beside the memory, so what needs no memory is learnt as fast as without it.
        width = sizes[-1] + self.memory
        self.policy_head = _orthogonal(nn.Linear(width, distribution.input_size), 0.01)
        self.value_head = _orthogonal(nn.Linear(width, 1), 1.0)
        with torch.no_grad():
            self.policy_head.bias[distribution.log_std_columns] = config.log_std
        learnt = torch.ones(distribution.input_size, 1)
        learnt[distribution.log_std_columns] = float(config.state_dependent_std)
        self.learnt: Tensor
        self.register_buffer("learnt", learnt, persistent=False)

    @staticmethod
    def _tower(sizes: list[int], activation: str) -> nn.Module:
        kind = nn.Tanh if activation == "tanh" else nn.ReLU
        return nn.Sequential(*(m for a, b in itertools.pairwise(sizes) for m in (_orthogonal(nn.Linear(a, b)), kind())))

    def initial_state(self) -> list[Tensor]:
        """Return each LSTM's hidden and cell state."""
        return [torch.zeros(self.memory) for _ in range(2 * len(self.lstms))]

    def forward(self, obs: Mapping[str, Tensor], state: Sequence[Tensor] = ()) -> tuple[Any, ...]:
        features = obs[VECTOR]
        if self.image_names:
            seen = [encoder(obs[name]) for name, encoder in zip(self.image_names, self.encoders, strict=True)]
            features = torch.cat([features, *seen], dim=-1)
        tops, after = [tower(features) for tower in self.towers], []
        for index, lstm in enumerate(self.lstms):
            recalled, (hidden, cell) = _run_lstm(lstm, tops[index], state[2 * index], state[2 * index + 1])
            tops[index] = torch.cat([tops[index], recalled], dim=-1)
            after += [hidden, cell]
        dist_inputs = nn.functional.linear(tops[0], self.policy_head.weight * self.learnt, self.policy_head.bias)
        outputs = dist_inputs, self.value_head(tops[-1])
        return (*outputs, after) if self.lstms else outputs


def _run_lstm(lstm: Any, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    if inputs.shape[1] == 1:
        # For a single step, the sequence kernel's set-up costs several times the step.
        hidden, cell = torch.lstm_cell(inputs[:, 0], (hidden, cell), *lstm.all_weights[0])
        return hidden[:, None], (hidden, cell)
    outputs, (hidden, cell) = lstm(inputs, (hidden[None].contiguous(), cell[None].contiguous()))
    return outputs, (hidden[0], cell[0])

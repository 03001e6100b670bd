"""The built-in torch module: a CNN for each image, fully connected towers, and an optional LSTM."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rollscope.config import ModelConfig
from rollscope.distributions import ActionDistribution
from rollscope.errors import ConfigError
from rollscope.spaces import VECTOR, ObservationCodec

# [channels, kernel, stride]. The first is from Mnih et al. (2015).
_LARGE_IMAGES = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_IMAGES = ((16, 4, 2), (32, 3, 1))


def _orthogonal(layer: Any, gain: float = math.sqrt(2)) -> Any:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class ImageEncoder(nn.Module):
    """Features of an image with its channels first, last or absent."""

    def __init__(self, shape: tuple[int, ...], filters: Sequence[tuple[int, int, int]] | None) -> None:
        super().__init__()
        self.shape = shape if len(shape) == 3 else (*shape, 1)
        self.channels_last = self.shape[2] <= self.shape[0]
        channels, height, width = (self.shape[2], *self.shape[:2]) if self.channels_last else self.shape
        large = min(height, width) >= 36
        layers: list[nn.Module] = []
        for out, kernel, stride in filters or (_LARGE_IMAGES if large else _SMALL_IMAGES):
            layers += [_orthogonal(nn.Conv2d(channels, out, kernel, stride)), nn.ReLU(inplace=True)]
            channels, height, width = out, (height - kernel) // stride + 1, (width - kernel) // stride + 1
            if min(height, width) < 1:
                raise ConfigError(f"model.conv shrinks an image of shape {shape} to nothing. Use smaller kernels.")
        self.size = 512 if large else 128
        linear = _orthogonal(nn.Linear(channels * height * width, self.size))
        self.layers = nn.Sequential(*layers, nn.Flatten(), linear, nn.ReLU(inplace=True))

    def forward(self, images: Tensor) -> Tensor:
        leading = images.shape[:-3] if images.shape[-3:] == self.shape else images.shape[:-2]
        images = images.reshape(-1, *self.shape)
        images = images.permute(0, 3, 1, 2) if self.channels_last else images
        # Convolutions run much faster on a CPU when the channels are innermost in memory.
        scaled = images.to(torch.float32, memory_format=torch.channels_last).div_(255.0)
        return self.layers(scaled).reshape(*leading, self.size)


class StandardModule(nn.Module):
    """Takes the encoded columns as they are stored. Image encoders are shared by the policy and the value."""

    def __init__(self, observations: ObservationCodec, distribution: ActionDistribution, config: ModelConfig) -> None:
        super().__init__()
        self.image_names = [field.name for field in observations.images]
        encoders = [ImageEncoder(field.space.shape, config.conv) for field in observations.images]
        self.encoders = nn.ModuleList(encoders)
        sizes = [observations.width + sum(encoder.size for encoder in encoders), *config.hidden]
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

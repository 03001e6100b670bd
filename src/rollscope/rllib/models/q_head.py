"""DQN's layers on top of a ModelV2."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.models.layers import get_activation_fn

# A model that masks adds a huge negative number to an illegal action's output.
_MASKED_BELOW = -1e7


class NoisyLinear(nn.Linear):
    """A linear layer with factorised noise of a learned size (Fortunato et al., 2018). Each call draws it anew."""

    def __init__(self, inputs: int, outputs: int, sigma0: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma0 / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma0 / math.sqrt(inputs)))

    def forward(self, x: Tensor) -> Tensor:
        draws = torch.randn(self.in_features + self.out_features, device=x.device)
        by_input, by_output = (draws.sign() * draws.abs().sqrt()).split([self.in_features, self.out_features])
        weight = self.weight + self.weight_sigma * torch.outer(by_output, by_input)
        return nn.functional.linear(x, weight, self.bias + self.bias_sigma * by_output)


class QHead(nn.Module):
    """Turns a model's outputs into the advantages and the value from which the core's DQN makes its Q-values."""

    def __init__(self, features: int, actions: int, settings: Mapping[str, Any]) -> None:
        super().__init__()
        hiddens = settings["_q_head"]["hiddens"]
        activation = settings["fcnet_activation"]
        sigma0 = settings["_q_head"].get("sigma0")
        linear = nn.Linear if sigma0 is None else functools.partial(NoisyLinear, sigma0=sigma0)
        stream = functools.partial(_stream, linear, features, hiddens, activation)
        # With no `hiddens`, the model's outputs are the advantages themselves.
        self.advantage_module = stream(actions) if hiddens else nn.Identity()
        self.value_module = stream(1) if settings["_q_head"]["dueling"] else None

    def forward(self, features: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """`mask` is the observation's `action_mask`, if it has one. The core obeys that by itself."""
        is_masked = features < _MASKED_BELOW
        if is_masked.any():
            self._require_known_mask(is_masked, mask)
            features = features.masked_fill(is_masked, 0.0)
        advantages = self.advantage_module(features)
        if self.value_module is None:
            # The core takes the mean advantage off again.
            return advantages, advantages.mean(dim=-1)
        return advantages, self.value_module(features).squeeze(-1)

    def _require_known_mask(self, is_masked: Tensor, mask: Tensor | None) -> None:
        if not isinstance(self.advantage_module, nn.Identity):
            refuse("further layers over a model's masked outputs", "Set hiddens=[] and dueling=False.")
        if mask is None or mask.shape != is_masked.shape or (is_masked & (mask > 0)).any():
            refuse("a DQN model that masks by anything but obs['action_mask']", "Give the mask that name.")


def _stream(
    linear: Callable[[int, int], nn.Module], width: int, hiddens: list[int], activation: str | None, outputs: int
) -> nn.Module:
    layers: list[nn.Module] = []
    for size in hiddens:
        layers += [linear(width, size), (get_activation_fn(activation, "torch") or nn.Identity)()]
        width = size
    return torch.nn.Sequential(*layers, linear(width, outputs))

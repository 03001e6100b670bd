"""DQN's layers on top of a ModelV2."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.models.layers import get_activation_fn

# A model that masks adds a huge negative number to an illegal action's output.
_MASKED_BELOW = -1e7


class QHead(nn.Module):
    """Turns a model's outputs into the advantages and the value from which the core's DQN makes its Q-values."""

    def __init__(self, features: int, actions: int, settings: Mapping[str, Any]) -> None:
        super().__init__()
        hiddens = settings["_q_head"]["hiddens"]
        activation = settings["fcnet_activation"]
        # With no `hiddens`, the model's outputs are the advantages themselves.
        self.advantage_module = _stream(features, hiddens, actions, activation) if hiddens else nn.Identity()
        self.value_module = _stream(features, hiddens, 1, activation) if settings["_q_head"]["dueling"] else None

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


def _stream(width: int, hiddens: list[int], outputs: int, activation: str | None) -> nn.Module:
    layers: list[nn.Module] = []
    for size in hiddens:
        layers += [nn.Linear(width, size), (get_activation_fn(activation, "torch") or nn.Identity)()]
        width = size
    return torch.nn.Sequential(*layers, nn.Linear(width, outputs))

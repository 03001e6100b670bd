"""SAC's critics for observations that hold images."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.networks.base import Arrays, Optimizer
from rollscope.networks.inputs import InputLayout
from rollscope.networks.torch.modules import ImageEncoder, make_tower
from rollscope.networks.torch.optimizer import TorchAdam
from rollscope.networks.torch.tensors import pick_device, to_numpy, to_tensor
from rollscope.spaces import VECTOR, Columns
from rollscope.utils.seeding import seeded_globals


class _CriticsModule(nn.Module):
    """Two towers over the vector, the actions and the features of image encoders that they share."""

    def __init__(self, layout: InputLayout, actions: int, hidden: Sequence[int], activation: str) -> None:
        super().__init__()
        self.encoder_by_field: dict[str, ImageEncoder] = {}
        for fed in layout.inputs:
            if fed.feed.picture:
                self.encoder_by_field[fed.field.name] = ImageEncoder(fed.field.space.shape, fed.feed.picture)
        self.encoders = nn.ModuleList(self.encoder_by_field.values())
        image_features = sum(encoder.features for encoder in self.encoder_by_field.values())
        sizes = [layout.width + image_features + actions, *hidden]
        towers = [nn.Sequential(make_tower(sizes, activation), nn.Linear(sizes[-1], 1)) for _ in range(2)]
        self.towers = nn.ModuleList(towers)

    def forward(self, obs: Mapping[str, Tensor], actions: Tensor) -> Tensor:
        image_features = [encoder(obs[name]) for name, encoder in self.encoder_by_field.items()]
        features = torch.cat([obs[VECTOR], *image_features, actions], dim=1)
        return torch.stack([tower(features)[:, 0] for tower in self.towers])


class TorchCritics:
    """`TwinCritics` with a CNN for each image. The policy has its own, which the critics' loss does not train."""

    def __init__(
        self, layout: InputLayout, actions: int, hidden: Sequence[int], activation: str, seed: int, device: str
    ) -> None:
        self._device = pick_device(device)
        with seeded_globals(seed):
            self.module = _CriticsModule(layout, actions, hidden, activation).to(self._device)
        self._target = copy.deepcopy(self.module).requires_grad_(False)
        self.optimizer: Optimizer = TorchAdam(list(self.module.parameters()), self._device)
        # The actions and the Q-values of the last `forward`, until their gradient has been taken.
        self._last_forward: list[Tensor] = []

    def _tensors(self, obs: Columns) -> dict[str, Tensor]:
        return {name: to_tensor(column, self._device) for name, column in obs.items()}

    @torch.no_grad()
    def target_q(self, obs: Columns, actions: np.ndarray) -> np.ndarray:
        return to_numpy(self._target(self._tensors(obs), to_tensor(actions, self._device)))

    def forward(self, obs: Columns, actions: np.ndarray) -> np.ndarray:
        action_tensor = to_tensor(actions, self._device).requires_grad_()
        q_values = self.module(self._tensors(obs), action_tensor)
        self._last_forward = [action_tensor, q_values]
        return to_numpy(q_values)

    def backward(self, d_q: np.ndarray) -> None:
        _, q_values = self._last_forward
        self._last_forward = []
        self.module.zero_grad()
        q_values.backward(to_tensor(d_q, self._device))

    def action_gradient(self, d_q: np.ndarray) -> np.ndarray:
        actions, q_values = self._last_forward
        self._last_forward = []
        (gradient,) = torch.autograd.grad(q_values, actions, to_tensor(d_q, self._device))
        return to_numpy(gradient)

    @torch.no_grad()
    def move_targets(self, tau: float) -> None:
        for target, online in zip(self._target.parameters(), self.module.parameters(), strict=True):
            target.lerp_(online, tau)

    def observe_images(self, images: Columns) -> None:
        for module in (self.module, self._target):
            for name, encoder in module.encoder_by_field.items():
                encoder.observe(images[name])

    def _both(self) -> nn.Module:
        return nn.ModuleDict({"online": self.module, "target": self._target})

    def weights(self) -> Arrays:
        return {name: to_numpy(tensor) for name, tensor in self._both().state_dict().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        try:
            self._both().load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        except RuntimeError as error:
            raise ValueError(str(error)) from None

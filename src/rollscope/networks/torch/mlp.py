"""The default NumPy network seen as a torch module, for code that wants autograd or torch's tools."""

import torch
from torch import Tensor, nn

from rollscope.networks.base import Arrays
from rollscope.networks.mlp import MLP
from rollscope.networks.normalizer import Normalizer


class TorchMLP(nn.Module):
    """Computes what an `MLP` and its normaliser do, on the CPU. Training does not use it.

    Its parameters have the names of the MLP's weights and share their memory. So it follows every update and
    `load_weights`, and a torch optimiser that steps it changes the policy. It reads the normaliser at each call.
    `NetworkPolicy.take_over` may replace both the network and the normaliser, and then a new one is needed.
    """

    def __init__(self, network: MLP, normalizer: Normalizer) -> None:
        super().__init__()
        self._normalizer = normalizer
        self._activate = torch.tanh if network.dense.activation == "tanh" else torch.relu
        self._share_layers = network.dense.share_layers
        self._depth = len(network.dense.layers.hidden)

        views = network.named_parameters()
        if self._depth:
            for tower in network.tower_names:
                layers = [_linear_over(views, f"{tower}.{depth}") for depth in range(self._depth)]
                self.add_module(tower, nn.ModuleList(layers))
        self.policy_head = _linear_over(views, "policy_head")
        self.value_head = _linear_over(views, "value_head")

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distribution inputs, shape [rows, input_size] and unmasked, and the values, shape [rows].

        Args:
            vectors: Rows that are not yet normalised, as `InputLayout.vector` gives them, shape [rows, width].
        """
        inputs = self.normalize(vectors)
        if self._share_layers:
            policy_features = self._run_tower("shared", inputs)
            value_features = policy_features
        else:
            policy_features = self._run_tower("policy", inputs)
            value_features = self._run_tower("value", inputs)
        return self.policy_head(policy_features), self.value_head(value_features)[:, 0]

    def normalize(self, vectors: Tensor) -> Tensor:
        """Return what `Normalizer.apply` would."""
        normalizer = self._normalizer
        if not normalizer.active:
            return vectors.float()
        shift = torch.from_numpy(normalizer.shift)
        gain = torch.from_numpy(normalizer.gain)
        low = torch.as_tensor(normalizer.low, dtype=shift.dtype)
        high = torch.as_tensor(normalizer.high, dtype=shift.dtype)
        standardized = (vectors.to(shift.dtype) - shift) * gain
        return standardized.clamp(low, high).float()

    def _run_tower(self, tower: str, features: Tensor) -> Tensor:
        for depth in range(self._depth):
            layer = self.get_submodule(f"{tower}.{depth}")
            features = self._activate(layer(features))
        return features


def _linear_over(views: Arrays, name: str) -> nn.Linear:
    """Return a linear layer whose weight and bias are the memory of the MLP's layer of that name."""
    weight = views[f"{name}.weight"]
    outputs, inputs = weight.shape
    # On the meta device, the layer's own first weights take no memory and draw no random numbers.
    layer = nn.Linear(inputs, outputs, device="meta")
    layer.weight = nn.Parameter(torch.from_numpy(weight))
    layer.bias = nn.Parameter(torch.from_numpy(views[f"{name}.bias"]))
    return layer

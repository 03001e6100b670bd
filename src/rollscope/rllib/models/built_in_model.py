"""The core's own networks as a ModelV2, for programs that read or edit `policy.model`."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.networks.mlp import MLP
from rollscope.networks.torch.mlp import TorchMLP
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.preprocessing import to_numpy
from rollscope.rllib.data.unsupported import Partial
from rollscope.rllib.models.core_networks import torch_network_of
from rollscope.rllib.models.model_v2 import (
    RecurrentNetwork,
    TorchModelV2,
)
from rollscope.rllib.models.torch_adapter import custom_model_of


class PolicyView(Protocol):
    """What `BuiltInModel` needs of the policy whose `model` it is."""

    core: NetworkPolicy
    config: Any
    observation_space: Any
    action_space: Any

    def get_initial_state(self) -> list[Any]: ...

    def is_recurrent(self) -> bool: ...

    def forward(self, obs_batch: Any, states: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]: ...


class BuiltInModel(RecurrentNetwork, nn.Module):
    """One of the core's own networks. Its parameters share their memory and their names with the policy's weights.

    Gradients flow through an MLP, but not through an LSTM or a CNN.
    """

    _values: Tensor | np.ndarray

    def __init__(self, policy: PolicyView) -> None:
        nn.Module.__init__(self)
        outputs = policy.core.distribution.input_size
        super().__init__(
            policy.observation_space, policy.action_space, outputs, policy.config["model"], "default_model"
        )
        self._policy = policy
        module = _module_of(policy.core)
        for name, layer in module.named_children():
            self.add_module(name, layer)
        for name, parameter in module.named_parameters(recurse=False):
            self.register_parameter(name, parameter)
        # The method is kept and not the module, which torch would list as one more layer.
        self._run_mlp = module.forward if isinstance(module, TorchMLP) else None

    @property
    def base_model(self) -> "_KerasView":
        """Where RLlib's TensorFlow models kept their layers."""
        return _KerasView(self)

    def get_initial_state(self) -> list[Any]:
        return [torch.from_numpy(part) for part in self._policy.get_initial_state()]

    def forward(self, input_dict: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        if self._policy.is_recurrent():
            return super().forward(input_dict, state, seq_lens)
        if self._run_mlp is not None:
            obs = torch.as_tensor(input_dict["obs_flat"], dtype=torch.float32)
            dist_inputs, self._values = self._run_mlp(obs.reshape(-1, self._policy.core.observations.size))
            return dist_inputs, []
        inputs, self._values, _ = self._policy.forward(self._shaped(input_dict["obs_flat"]), None)
        return torch.from_numpy(inputs), []

    def _shaped(self, rows: Any) -> np.ndarray:
        """Return flat observations in the shape of their space."""
        return to_numpy(rows).reshape(-1, *self.obs_space.shape)

    def forward_rnn(self, inputs: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        step_state = [to_numpy(part) for part in state]
        dist_inputs_by_step = []
        values_by_step = []
        for step in range(inputs.shape[1]):
            dist_inputs, values, step_state = self._policy.forward(self._shaped(inputs[:, step]), step_state)
            dist_inputs_by_step.append(dist_inputs)
            values_by_step.append(values)
        self._values = np.stack(values_by_step, axis=1)
        outputs = torch.from_numpy(np.stack(dist_inputs_by_step, axis=1))
        return outputs, [torch.from_numpy(part) for part in step_state]

    def value_function(self) -> Tensor:
        return torch.as_tensor(self._values).reshape(-1)


class _KerasView(Partial):
    """As much of a Keras model as programs need to print their network."""

    _shown_as = "the Keras model base_model"

    def __init__(self, model: nn.Module) -> None:
        self._model = model

    def count_params(self) -> int:
        """Return how many numbers the weights hold."""
        return sum(parameter.numel() for parameter in self._model.parameters())

    def summary(self, *args: Any, print_fn: Callable[[str], Any] = print, **_: Any) -> None:
        """Print the name and shape of each weight."""
        for name, parameter in self._model.named_parameters():
            print_fn(f"{name:<32} {tuple(parameter.shape)}")
        print_fn(f"Total params: {self.count_params():,}")


def _module_of(core: NetworkPolicy) -> nn.Module:
    """Return a torch module that shares its parameters with one of the core's networks."""
    torch_network = torch_network_of(core)
    if torch_network is not None:
        return torch_network.module
    assert isinstance(core.network, MLP)
    return TorchMLP(core.network, core.normalizer)


def model_of(policy: PolicyView) -> TorchModelV2:
    """Return a policy's `model`."""
    model = custom_model_of(policy.core)
    return BuiltInModel(policy) if model is None else model

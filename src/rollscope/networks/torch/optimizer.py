"""Adam for a torch module whose parameters may be of any float dtype."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.networks.base import Arrays
from rollscope.networks.torch.tensors import to_numpy

_HALF_PRECISION = (torch.bfloat16, torch.float16)
_REMAINDER = "remainder"


class _HalfParameter(NamedTuple):
    """A 16-bit parameter, with the float32 tensors through which it is stepped."""

    parameter: nn.Parameter
    float32_copy: Tensor
    remainder: Tensor
    """What rounding to 16 bits took off after the last step. It is added back before the next."""


class TorchAdam:
    """An `Optimizer` for torch parameters.

    Steps are often too small to change a 16-bit weight, so those weights are stepped in float32.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], device: torch.device) -> None:
        self._device = device
        # What Adam steps: each parameter itself, or its float32 copy.
        self._stepped: list[Tensor] = []
        self._half_by_index: dict[int, _HalfParameter] = {}
        for index, parameter in enumerate(parameters):
            if parameter.dtype in _HALF_PRECISION:
                float32_copy = parameter.detach().float()
                self._half_by_index[index] = _HalfParameter(parameter, float32_copy, torch.zeros_like(float32_copy))
                self._stepped.append(float32_copy)
            else:
                self._stepped.append(parameter)
        self._adam: torch.optim.Adam | None = None

    def _started_adam(self) -> torch.optim.Adam:
        # It is made on first use, since it imports much of torch, and refuses a module that has no parameters. A policy
        # that is saved without ever being updated needs neither.
        if self._adam is None:
            self._adam = torch.optim.Adam(self._stepped, fused=True)
        return self._adam

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        return float(self.step_on_device(lr, max_norm, eps))

    @torch.no_grad()
    def step_on_device(self, lr: float, max_norm: float | None, eps: float) -> Tensor:
        """Do as `step` does, and leave the gradient's norm on the device."""
        for half in self._half_by_index.values():
            half.float32_copy.copy_(half.parameter).add_(half.remainder)
            gradient = half.parameter.grad
            half.float32_copy.grad = None if gradient is None else gradient.float()

        norm = nn.utils.clip_grad_norm_(self._stepped, max_norm or math.inf, foreach=self._device.type != "mps")
        adam = self._started_adam()
        adam.param_groups[0].update(lr=lr, eps=eps)
        adam.step()

        for half in self._half_by_index.values():
            half.parameter.copy_(half.float32_copy)
            half.remainder.copy_(half.float32_copy - half.parameter)
        return norm

    def state(self) -> Arrays:
        """Return a copy of the moments and remainders, each named `<parameter's index>.<what>`."""
        if self._adam is None:
            return {}
        state = {}
        for index, half in self._half_by_index.items():
            state[f"{index}.{_REMAINDER}"] = to_numpy(half.remainder)
        for index, moments in self._adam.state_dict()["state"].items():
            for name, moment in moments.items():
                state[f"{index}.{name}"] = to_numpy(moment)
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from what `state` returned. With an empty one, start afresh."""
        moments_by_index: dict[int, dict[str, Tensor]] = {}
        for key, array in state.items():
            index_text, _, name = key.partition(".")
            if name != _REMAINDER:
                moments = moments_by_index.setdefault(int(index_text), {})
                moments[name] = torch.tensor(array)
        adam = self._started_adam()
        adam.load_state_dict({**adam.state_dict(), "state": moments_by_index})

        for index, half in self._half_by_index.items():
            remainder = state.get(f"{index}.{_REMAINDER}", 0.0)
            half.remainder.copy_(torch.tensor(remainder))

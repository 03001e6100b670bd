"""Adam for a torch module whose parameters may be of any float dtype."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.networks.base import Arrays

_SHORT_FLOATS = (torch.bfloat16, torch.float16)
_REMAINDER = "remainder"


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Return a copy of a tensor. NumPy has no bfloat16, and float32 holds every value of it."""
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    # On a CPU, numpy() shares the tensor's memory.
    return tensor.detach().cpu().numpy().copy()


class Adam:
    """Steps are often too small to change a 16-bit weight, so those weights are stepped in float32.

    What rounding then takes off each is kept as a remainder, and added back before the next step.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], device: torch.device) -> None:
        self._parameters, self._device = parameters, device
        self._stepped = [each.detach().float() if each.dtype in _SHORT_FLOATS else each for each in parameters]
        self._remainders = {
            index: torch.zeros_like(self._stepped[index])
            for index, each in enumerate(parameters)
            if each.dtype in _SHORT_FLOATS
        }
        self._adam = torch.optim.Adam(self._stepped, fused=True)

    @torch.no_grad()
    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        """Apply the clipped gradient, and return its norm before clipping."""
        for index, remainder in self._remainders.items():
            short, full = self._parameters[index], self._stepped[index]
            full.copy_(short).add_(remainder)
            full.grad = None if short.grad is None else short.grad.float()
        norm = nn.utils.clip_grad_norm_(self._stepped, max_norm or math.inf, foreach=self._device.type != "mps")
        self._adam.param_groups[0].update(lr=lr, eps=eps)
        self._adam.step()
        for index, remainder in self._remainders.items():
            short, full = self._parameters[index], self._stepped[index]
            short.copy_(full)
            remainder.copy_(full - short)
        return float(norm)

    def state(self) -> Arrays:
        """Return a copy of the moments and remainders, each named `<parameter's index>.<what>`."""
        state = {f"{index}.{_REMAINDER}": to_numpy(each) for index, each in self._remainders.items()}
        for index, moments in self._adam.state_dict()["state"].items():
            state |= {f"{index}.{name}": to_numpy(each) for name, each in moments.items()}
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Take what `state` returned. With an empty one, start afresh."""
        moments: dict[int, dict[str, Tensor]] = {}
        for key, array in state.items():
            index, _, name = key.partition(".")
            if name != _REMAINDER:
                moments.setdefault(int(index), {})[name] = torch.tensor(array)
        self._adam.load_state_dict({**self._adam.state_dict(), "state": moments})
        for place, remainder in self._remainders.items():
            remainder.copy_(torch.tensor(state.get(f"{place}.{_REMAINDER}", 0.0)))

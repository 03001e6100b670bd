"""Adam (Kingma and Ba, 2015) in NumPy, over one flat vector of parameters."""

import math
from collections.abc import Mapping

import numpy as np

from rollscope.networks.base import Arrays
from rollscope.networks.blas import aligned_zeros

_BETA1 = 0.9
_BETA2 = 0.999

# Without a gradient, the moments decay into subnormal numbers, which many processors are very slow with. So every so
# many steps, those that have become negligible are set to zero.
_STEPS_BETWEEN_FLUSHES = 128
_NEGLIGIBLE = 1e-25


class Adam:
    """An `Optimizer` that takes the same steps as torch's `clip_grad_norm_` followed by `torch.optim.Adam`.

    Args:
        parameters: A float32 vector, which `step` changes in place.
        gradient: The vector that a backward pass writes their gradient into. `step` overwrites it.
    """

    def __init__(self, parameters: np.ndarray, gradient: np.ndarray) -> None:
        self._parameters = parameters
        self._gradient = gradient
        # Running averages of the gradient, and of its square.
        self._mean = aligned_zeros(parameters.shape)
        self._square = aligned_zeros(parameters.shape)
        self._steps = 0
        self._scratch = aligned_zeros(parameters.shape)

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        # This runs for every minibatch, so each operation works in place and no array is allocated.
        gradient = self._gradient
        mean = self._mean
        square = self._square
        scratch = self._scratch

        norm = math.sqrt(gradient.dot(gradient))
        clip_factor = min(1.0, max_norm / (norm + 1e-6)) if max_norm else 1.0

        self._steps += 1
        if self._steps % _STEPS_BETWEEN_FLUSHES == 0:
            mean[np.abs(mean) < _NEGLIGIBLE] = 0.0
            square[np.abs(square) < _NEGLIGIBLE] = 0.0

        # mean = beta1 * mean + (1 - beta1) * g, where g is the clipped gradient.
        mean *= _BETA1
        gradient *= clip_factor * (1 - _BETA1)
        mean += gradient

        # square = beta2 * square + (1 - beta2) * g**2. Here `gradient` holds (1 - beta1) * g.
        square *= _BETA2
        np.square(gradient, out=scratch)
        scratch *= (1 - _BETA2) / (1 - _BETA1) ** 2
        square += scratch

        # parameters -= lr * mean / (sqrt(square) + eps), with both averages corrected for having started at zero.
        mean_correction = 1 - _BETA1**self._steps
        root_correction = math.sqrt(1 - _BETA2**self._steps)
        np.sqrt(square, out=scratch)
        scratch += eps * root_correction
        np.divide(mean, scratch, out=scratch)
        scratch *= lr * root_correction / mean_correction
        self._parameters -= scratch
        return norm

    def state(self) -> Arrays:
        return {"mean": self._mean.copy(), "square": self._square.copy(), "steps": np.array(self._steps)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._mean[:] = state["mean"]
        self._square[:] = state["square"]
        self._steps = int(state["steps"])

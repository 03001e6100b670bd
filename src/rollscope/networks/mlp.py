"""The default network, with its backward pass and Adam written out in NumPy.

At this size PyTorch spends most of its time in dispatch. Here the weights are views of one flat vector, the policy
and value towers are stacked so that one call serves both, and each bias is the last column of its matrix.
Training keeps features first, shape [towers, features, rows], so that every array operation runs along rows.
"""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from rollscope.config import ModelConfig
from rollscope.distributions import ActionDistribution
from rollscope.networks.base import Arrays, Outputs, Sequences
from rollscope.spaces import VECTOR, Columns

_BETA1, _BETA2 = 0.9, 0.999
# One tower's weights and biases, layer by layer.
_Path = list[tuple[np.ndarray, np.ndarray]]


def _orthogonal(rng: np.random.Generator, shape: tuple[int, ...], gain: float) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
    q *= gain * np.sign(np.diag(r))
    return q if shape[0] >= shape[1] else q.T


def _views(flat: np.ndarray, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [flat[start:stop].reshape(shape) for (start, stop), shape in zip(ends, shapes, strict=True)]


def _aligned(shape: tuple[int, ...], values: float | np.ndarray) -> np.ndarray:
    """Return an array that starts on a cache line. NumPy's own need not, which costs matrix products a tenth."""
    size = math.prod(shape)
    spare = np.empty(size + 16, np.float32)
    array = spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(shape)
    array[...] = values
    return array


class _Buffers:
    """Activations and their gradients for one minibatch size. A last feature of ones carries the bias."""

    def __init__(self, towers: int, sizes: list[int], rows: int) -> None:
        self.layers = [_aligned((towers if i else 1, size + 1, rows), 1.0) for i, size in enumerate(sizes)]
        self.units = [layer[:, :-1] for layer in self.layers]
        self.gradients = [_aligned(unit.shape, 0.0) for unit in self.units]


class MLP:
    """Fully connected policy and value towers."""

    initial_state = np.zeros(0, np.float32)

    def __init__(self, inputs: int, distribution: ActionDistribution, config: ModelConfig, seed: int) -> None:
        self._sizes, self._towers = [inputs, *config.hidden], 1 if config.share_layers else 2
        self._tanh = config.activation == "tanh"
        shapes: list[tuple[int, ...]] = [(self._towers, b, a + 1) for a, b in itertools.pairwise(self._sizes)]
        shapes += [(distribution.input_size, self._sizes[-1] + 1), (1, self._sizes[-1] + 1)]
        self._flat, self._gradient, self._mean, self._square, self._scratch = (
            _aligned((sum(map(math.prod, shapes)),), 0.0) for _ in range(5)
        )
        *self._hidden, self._policy_head, self._value_head = _views(self._flat, shapes)
        *self._d_hidden, self._d_policy_head, self._d_value_head = _views(self._gradient, shapes)
        # These outputs are their bias alone: their weights start at zero and get no gradient.
        self._constant = distribution.log_std_columns[: 0 if config.state_dependent_std else None]
        self._steps = 0
        self._buffers: dict[int, _Buffers] = {}
        self._paths: list[_Path] = []
        self._initialise(np.random.default_rng(seed))
        self._policy_head[distribution.log_std_columns, -1] = config.log_std

    def _initialise(self, rng: np.random.Generator) -> None:
        gains = [(matrix, math.sqrt(2)) for layer in self._hidden for matrix in layer]
        for matrix, gain in (*gains, (self._policy_head, 0.01), (self._value_head, 1.0)):
            matrix[:, :-1] = _orthogonal(rng, matrix[:, :-1].shape, gain)
        self._policy_head[self._constant] = 0.0

    def _activate(self, values: np.ndarray) -> None:
        if self._tanh:
            np.tanh(values, out=values)
        else:
            np.maximum(values, 0.0, out=values)

    def _lay_out(self) -> None:
        """Copy the weights into the contiguous, rows-first layout in which a few rows run fastest."""
        for tower, head in ((0, self._policy_head), (-1, self._value_head)):
            matrices = (matrix.T for matrix in (*(layer[tower] for layer in self._hidden), head))
            self._paths.append([(_aligned(each[:-1].shape, each[:-1]), each[-1].copy()) for each in matrices])

    def _run(self, values: np.ndarray, tower: int) -> np.ndarray:
        if not self._paths:
            self._lay_out()
        *hidden, (head, head_bias) = self._paths[tower]
        for weight, bias in hidden:
            values = values.dot(weight)
            values += bias
            self._activate(values)
        return values.dot(head) + head_bias

    def act(self, obs: Columns, state: np.ndarray | None) -> Outputs:
        return Outputs(self._run(obs[VECTOR], 0))

    def predict(self, obs: Columns, state: np.ndarray | None) -> tuple[np.ndarray, Arrays]:
        return self._run(obs[VECTOR], 1)[:, 0], {}

    def forward(self, obs: Columns, sequences: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
        rows = len(obs[VECTOR])
        if rows not in self._buffers:
            if len(self._buffers) >= 4:
                self._buffers.clear()
            self._buffers[rows] = _Buffers(self._towers, self._sizes, rows)
        buffers = self._last = self._buffers[rows]
        buffers.units[0][0] = obs[VECTOR].T
        for matrix, below, units in zip(self._hidden, buffers.layers, buffers.units[1:], strict=False):
            np.matmul(matrix, below, out=units)
            self._activate(units)
        top = buffers.layers[-1]
        return (self._policy_head @ top[0]).T, self._value_head[0] @ top[-1]

    def backward(self, d_dist_inputs: np.ndarray, d_values: np.ndarray, steps: object = None) -> float | None:
        buffers, d_inputs = self._last, d_dist_inputs.T
        top = buffers.layers[-1]
        np.matmul(d_inputs, top[0].T, out=self._d_policy_head)
        np.matmul(top[-1], d_values, out=self._d_value_head[0])
        if self._constant.size:
            self._d_policy_head[self._constant, :-1] = 0.0
        if not self._hidden:
            return None
        gradient = buffers.gradients[-1]
        np.matmul(self._policy_head[:, :-1].T, d_inputs, out=gradient[0])
        if self._towers == 2:
            np.dot(self._value_head[:, :-1].T, d_values[None], out=gradient[1])
        else:
            gradient[0] += self._value_head[:, :-1].T * d_values
        for index in range(len(self._hidden), 0, -1):
            # The activations are not needed again, so their slopes overwrite them.
            gradient, units = buffers.gradients[index], buffers.units[index]
            if self._tanh:
                np.square(units, out=units)
                np.subtract(1.0, units, out=units)
            else:
                np.sign(units, out=units)
            gradient *= units
            np.matmul(gradient, buffers.layers[index - 1].transpose(0, 2, 1), out=self._d_hidden[index - 1])
            if index > 1:
                weights = self._hidden[index - 1][:, :, :-1]
                np.matmul(weights.transpose(0, 2, 1), gradient, out=buffers.gradients[index - 1])
        return None

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        gradient, mean, square, scratch = self._gradient, self._mean, self._square, self._scratch
        norm = math.sqrt(gradient.dot(gradient))
        scale = min(1.0, max_norm / (norm + 1e-6)) if max_norm else 1.0
        self._steps += 1
        mean *= _BETA1
        gradient *= scale * (1 - _BETA1)
        mean += gradient
        square *= _BETA2
        np.square(gradient, out=scratch)
        scratch *= (1 - _BETA2) / (1 - _BETA1) ** 2
        square += scratch
        correction = math.sqrt(1 - _BETA2**self._steps)
        np.sqrt(square, out=scratch)
        scratch += eps * correction
        np.divide(mean, scratch, out=scratch)
        scratch *= lr * correction / (1 - _BETA1**self._steps)
        self._flat -= scratch
        self._paths = []
        return norm

    def _named(self, flat: np.ndarray) -> Arrays:
        """Return views of a flat vector, named and shaped as torch's linear layers would be."""
        *hidden, policy, value = _views(flat, [m.shape for m in (*self._hidden, self._policy_head, self._value_head)])
        towers = ("policy", "value") if self._towers == 2 else ("shared",)
        matrices = {f"{name}.{i}": layer[t] for i, layer in enumerate(hidden) for t, name in enumerate(towers)}
        matrices |= {"policy_head": policy, "value_head": value}
        parts = (("weight", np.s_[:, :-1]), ("bias", np.s_[:, -1]))
        return {f"{name}.{part}": matrix[where] for name, matrix in matrices.items() for part, where in parts}

    def weights(self) -> Arrays:
        return {name: view.copy() for name, view in self._named(self._flat).items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, view in self._named(self._flat).items():
            view[...] = weights[name]
        self._paths = []

    def optimizer_state(self) -> Arrays:
        return {"mean": self._mean.copy(), "square": self._square.copy(), "steps": np.array(self._steps)}

    def load_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._mean[:], self._square[:], self._steps = state["mean"], state["square"], int(state["steps"])

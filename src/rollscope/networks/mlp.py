"""The default network, with its backward pass and Adam written out in NumPy.

At this size PyTorch spends most of its time in dispatch. Here the weights are views of one flat vector, the policy
and value towers are stacked so that one call serves both, and each bias is the last column of its matrix.
Activations keep features first, shape [towers, features, rows], so that every array operation runs along rows. A last
feature of ones carries the bias.
"""

import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np

from rollscope.config import ModelConfig
from rollscope.networks.base import Arrays, Outputs, Sequences
from rollscope.networks.blas import aligned, product
from rollscope.networks.distributions import ActionDistribution
from rollscope.spaces import VECTOR, Columns

_BETA1, _BETA2 = 0.9, 0.999
# Without a gradient, Adam's moments decay into subnormal numbers, which many processors are very slow with.
_FLUSH_STEPS, _NEGLIGIBLE = 128, 1e-25
# How many scratches are kept for reuse, and the largest that is.
_SPARES, _SPARE_BYTES = 32, 2**19


def _orthogonal(rng: np.random.Generator, shape: tuple[int, ...], gain: float) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
    q *= gain * np.sign(np.diag(r))
    return q if shape[0] >= shape[1] else q.T


def _relu(values: np.ndarray, out: np.ndarray) -> None:
    np.maximum(values, 0.0, out=out)


def _views(flat: np.ndarray, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [flat[start:stop].reshape(shape) for (start, stop), shape in zip(ends, shapes, strict=True)]


class _Buffers:
    """Activations and their gradients for one minibatch size, and each hidden layer's products between them."""

    def __init__(self, hidden: list[np.ndarray], d_hidden: list[np.ndarray], sizes: list[int], rows: int) -> None:
        towers = [1, *map(len, hidden)]
        self.layers = [aligned((count, size + 1, rows), 1.0) for count, size in zip(towers, sizes, strict=True)]
        self.units = [layer[:, :-1] for layer in self.layers]
        # The inputs need no gradient, and can be by far the widest layer.
        self.gradients = {index: aligned(self.units[index].shape, 0.0) for index in range(1, len(sizes))}
        self.sums, self.to_weights, self.to_inputs = [], [], {}
        for index, matrix in enumerate(hidden):
            below, gradient = self.layers[index], self.gradients[index + 1]
            self.sums.append(product(matrix, below, self.units[index + 1]))
            self.to_weights.append(product(gradient, below.mT, d_hidden[index]))
            if index:
                self.to_inputs[index] = product(matrix[:, :, :-1].mT, gradient, self.gradients[index])


class _Scratch:
    """One tower's activations for a number of rows, outside training."""

    def __init__(self, sizes: list[int], rows: int) -> None:
        whole = aligned((sum(sizes) + len(sizes), rows), 1.0)
        layers = _views(whole.ravel(), [(size + 1, rows) for size in sizes])
        self.inputs, self.top, self.nbytes = layers[0][:-1].T, layers[-1].T, whole.nbytes
        self.steps = [(below, layer[:-1]) for below, layer in itertools.pairwise(layers)]


class MLP:
    """Fully connected policy and value towers."""

    initial_state = np.zeros(0, np.float32)

    def __init__(self, inputs: int, distribution: ActionDistribution, config: ModelConfig, seed: int) -> None:
        self._arguments = inputs, distribution, config, seed
        self._sizes, self._towers = [inputs, *config.hidden], 1 if config.share_layers else 2
        self._tanh = config.activation == "tanh"
        self._activate: Callable[[np.ndarray, np.ndarray], object] = np.tanh if self._tanh else _relu
        shapes: list[tuple[int, ...]] = [(self._towers, b, a + 1) for a, b in itertools.pairwise(self._sizes)]
        shapes += [(distribution.input_size, self._sizes[-1] + 1), (1, self._sizes[-1] + 1)]
        self._flat, self._gradient, self._mean, self._square, self._scratch = (
            aligned((sum(map(math.prod, shapes)),), 0.0) for _ in range(5)
        )
        *self._hidden, self._policy_head, self._value_head = _views(self._flat, shapes)
        *self._d_hidden, self._d_policy_head, self._d_value_head = _views(self._gradient, shapes)
        # These outputs are their bias alone: their weights start at zero and get no gradient.
        self._constant = distribution.log_std_columns[: 0 if config.state_dependent_std else None]
        self._steps = 0
        self._buffers: dict[int, _Buffers] = {}
        self._spare: dict[int, _Scratch] = {}
        heads = ((0, self._policy_head), (-1, self._value_head))
        self._paths = [([layer[tower] for layer in self._hidden], head.T) for tower, head in heads]
        self._initialise(np.random.default_rng(seed))
        self._policy_head[distribution.log_std_columns, -1] = config.log_std

    def __reduce__(self) -> tuple[type, tuple[object, ...], tuple[Arrays, Arrays]]:
        # Copied one by one, the arrays would no longer be views of each other.
        return MLP, self._arguments, (self.weights(), self.optimizer_state())

    def __setstate__(self, state: tuple[Arrays, Arrays]) -> None:
        self.load_weights(state[0])
        self.load_optimizer_state(state[1])

    def _initialise(self, rng: np.random.Generator) -> None:
        gains = [(matrix, math.sqrt(2)) for layer in self._hidden for matrix in layer]
        for matrix, gain in (*gains, (self._policy_head, 0.01), (self._value_head, 1.0)):
            matrix[:, :-1] = _orthogonal(rng, matrix[:, :-1].shape, gain)
        self._policy_head[self._constant] = 0.0

    def _run(self, vectors: np.ndarray, tower: int) -> np.ndarray:
        # The scratch is taken out while it is in use, so that several threads can share a policy.
        rows, (hidden, head) = len(vectors), self._paths[tower]
        scratch = self._spare.pop(rows, None) or _Scratch(self._sizes, rows)
        scratch.inputs[...] = vectors
        for matrix, (below, units) in zip(hidden, scratch.steps, strict=False):
            self._activate(matrix.dot(below, units), units)
        outputs = scratch.top.dot(head)
        if scratch.nbytes <= _SPARE_BYTES:
            if len(self._spare) >= _SPARES:
                self._spare.clear()
            self._spare[rows] = scratch
        return outputs

    def act(self, obs: Columns, state: np.ndarray | None) -> Outputs:
        return Outputs(self._run(obs[VECTOR], 0))

    def predict(self, obs: Columns, state: np.ndarray | None) -> tuple[np.ndarray, Arrays]:
        return self._run(obs[VECTOR], 1)[:, 0], {}

    def infer(self, obs: Columns, sequences: Sequences | None) -> np.ndarray:
        return self._run(obs[VECTOR], 0)

    def needs_first_pictures(self) -> bool:
        return False

    def observe_pictures(self, obs: Columns) -> None:
        """An MLP has no pictures."""

    def observe_minibatch(self, obs: Columns, sequences: Sequences | None) -> None:
        """An MLP keeps no statistics."""

    def forward(self, obs: Columns, sequences: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
        rows = len(obs[VECTOR])
        if rows not in self._buffers:
            if len(self._buffers) >= 4:
                self._buffers.clear()
            self._buffers[rows] = _Buffers(self._hidden, self._d_hidden, self._sizes, rows)
        buffers = self._last = self._buffers[rows]
        buffers.units[0][0] = obs[VECTOR].T
        for sums, units in zip(buffers.sums, buffers.units[1:], strict=True):
            sums()
            self._activate(units, units)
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
        gradient = buffers.gradients[len(self._hidden)]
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
            buffers.to_weights[index - 1]()
            if index > 1:
                buffers.to_inputs[index - 1]()
        return None

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        gradient, mean, square, scratch = self._gradient, self._mean, self._square, self._scratch
        norm = math.sqrt(gradient.dot(gradient))
        scale = min(1.0, max_norm / (norm + 1e-6)) if max_norm else 1.0
        self._steps += 1
        if not self._steps % _FLUSH_STEPS:
            for moment in (mean, square):
                moment[np.abs(moment) < _NEGLIGIBLE] = 0.0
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

    def optimizer_state(self) -> Arrays:
        return {"mean": self._mean.copy(), "square": self._square.copy(), "steps": np.array(self._steps)}

    def load_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._mean[:], self._square[:], self._steps = state["mean"], state["square"], int(state["steps"])

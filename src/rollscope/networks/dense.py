"""Fully connected layers, with their backward pass written out in NumPy.

At the usual sizes PyTorch spends most of its time in dispatch, so the layout here is chosen to make few calls:

- All weights are views of one flat vector, which an optimiser steps at once.
- Towers of the same sizes are stacked, so that one call serves them all.
- A bias is the last column of its matrix. Each layer's activations end with a feature of ones, which it multiplies.
- Activations have their features first, shape [towers, features, rows], so that every operation runs along the rows.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from rollscope.networks.blas import Product, aligned_ones, aligned_zeros, prepare_product

# Buffers are kept for reuse, by their number of rows. These limits bound the memory that they hold.
_MAX_TRAINING_BUFFERS = 4
_MAX_INFERENCE_BUFFERS = 32
_MAX_INFERENCE_BUFFER_BYTES = 2**19


class Layers(NamedTuple):
    """The matrices of a `DenseNetwork`, or their gradients, as views of one flat vector."""

    hidden: list[np.ndarray]
    """For each hidden layer, shape [towers, outputs, inputs + 1]."""
    heads: list[np.ndarray]
    """For each head, shape [outputs, inputs + 1]."""


class DenseNetwork:
    """Towers of hidden layers over one input, with linear heads on top. The weights start at zero.

    To copy one, make another and assign to its `parameters[:]`. After `copy.deepcopy` or pickling, the arrays would no
    longer be views of each other.

    Args:
        inputs: The width of an input row.
        hidden: The size of each hidden layer. There may be none.
        heads: The number of outputs of each head.
        activation: What follows each hidden layer.
        share_layers: Whether all heads read one tower. Otherwise each has its own.
    """

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        heads: Sequence[int],
        activation: Literal["tanh", "relu"],
        share_layers: bool = False,
    ) -> None:
        self.activation = activation
        self.share_layers = share_layers
        self._activate: Callable[[np.ndarray, np.ndarray], object] = np.tanh if activation == "tanh" else _relu
        self._sizes = [inputs, *hidden]

        towers = 1 if share_layers else len(heads)
        hidden_shapes = [(towers, above, below + 1) for below, above in itertools.pairwise(self._sizes)]
        head_shapes = [(outputs, self._sizes[-1] + 1) for outputs in heads]
        shapes: list[tuple[int, ...]] = [*hidden_shapes, *head_shapes]
        count = sum(math.prod(shape) for shape in shapes)

        self.parameters = aligned_zeros((count,))
        """Every weight and bias, as one vector."""
        self.gradient = aligned_zeros((count,))
        """Their gradient, which `backward` writes."""
        self.layers = _as_layers(self.parameters, shapes, len(hidden))
        self.layer_gradients = _as_layers(self.gradient, shapes, len(hidden))

        # Without hidden layers, every head reads the one copy of the inputs.
        has_own_tower = bool(hidden) and not share_layers
        self._tower_of_head = [index if has_own_tower else 0 for index in range(len(heads))]
        self._inference_paths = [self._path_to(index) for index in range(len(heads))]
        self._inference_buffers: dict[int, _InferenceBuffers] = {}
        self._training_buffers: dict[int, _TrainingBuffers] = {}

    def _path_to(self, head: int) -> "_InferencePath":
        tower = self._tower_of_head[head]
        return _InferencePath([matrices[tower] for matrices in self.layers.hidden], self.layers.heads[head].T)

    def initialize(self, rng: np.random.Generator, head_gains: Sequence[float]) -> None:
        """Draw orthogonal weights (Saxe et al., 2014), with a gain of sqrt(2) in the hidden layers. Biases stay."""
        for matrices in self.layers.hidden:
            for matrix in matrices:
                _fill_orthogonal(matrix[:, :-1], math.sqrt(2), rng)
        for matrix, gain in zip(self.layers.heads, head_gains, strict=True):
            _fill_orthogonal(matrix[:, :-1], gain, rng)

    def run(self, inputs: np.ndarray, head: int) -> np.ndarray:
        """Return one head's outputs, shape [rows, outputs], for inputs of shape [rows, inputs].

        It keeps nothing for `backward`, and several threads may call it at once.
        """
        rows = len(inputs)
        hidden_matrices, transposed_head = self._inference_paths[head]
        # The buffers are taken out while they are in use, so that another thread makes its own.
        buffers = self._inference_buffers.pop(rows, None) or _InferenceBuffers(self._sizes, rows)

        buffers.inputs[...] = inputs
        for matrix, (below, units) in zip(hidden_matrices, buffers.below_and_units, strict=False):
            matrix.dot(below, units)
            self._activate(units, units)
        outputs = buffers.top.dot(transposed_head)

        if buffers.nbytes <= _MAX_INFERENCE_BUFFER_BYTES:
            if len(self._inference_buffers) >= _MAX_INFERENCE_BUFFERS:
                self._inference_buffers.clear()
            self._inference_buffers[rows] = buffers
        return outputs

    def forward(self, inputs: np.ndarray) -> list[np.ndarray]:
        """Return every head's outputs, each of shape [rows, outputs], and keep the activations for `backward`."""
        rows = len(inputs)
        if rows not in self._training_buffers:
            if len(self._training_buffers) >= _MAX_TRAINING_BUFFERS:
                self._training_buffers.clear()
            self._training_buffers[rows] = _TrainingBuffers(
                self._sizes[0], rows, self.layers, self.layer_gradients, self._tower_of_head
            )
        buffers = self._training_buffers[rows]

        buffers.inputs[...] = inputs.T
        for layer in buffers.hidden:
            layer.compute_units()
            if self.activation == "relu":
                # NumPy's `maximum` is three times as fast against an array as against a number.
                np.maximum(layer.units, buffers.zeros, out=layer.units)
            else:
                np.tanh(layer.units, layer.units)
        return [(head.matrix @ head.below).T for head in buffers.heads]

    def backward(self, d_outputs: Sequence[np.ndarray]) -> None:
        """Write `gradient`, given the loss's float32 gradient for each output of the last `forward`."""
        self._propagate(d_outputs, to_weights=True)

    def input_gradient(self, d_outputs: Sequence[np.ndarray], columns: slice) -> np.ndarray:
        """Return the gradient of some input columns, shape [rows, columns]. Call it in place of `backward`."""
        if not self.layers.hidden:
            shares = [d_head @ head[:, columns] for d_head, head in zip(d_outputs, self.layers.heads, strict=True)]
            return np.add.reduce(shares)
        first_layer = self._propagate(d_outputs, to_weights=False).hidden[0]
        by_tower = self.layers.hidden[0][:, :, columns].mT @ first_layer.d_units
        return np.add.reduce(by_tower).T

    def _propagate(self, d_outputs: Sequence[np.ndarray], *, to_weights: bool) -> "_TrainingBuffers":
        """Carry the outputs' gradient down to every hidden layer, and on to the weights if that is wanted."""
        buffers = self._training_buffers[len(d_outputs[0])]

        for head, d_head_outputs in zip(buffers.heads, d_outputs, strict=True):
            d_by_feature = d_head_outputs.T
            if to_weights:
                np.matmul(d_by_feature, head.below.T, out=head.d_matrix)
            if head.d_below is None:
                continue
            # For a single output this is an outer product, which takes `matmul` about ten times as long as `dot`.
            multiply = np.dot if len(d_by_feature) == 1 else np.matmul
            if head.is_first_on_tower:
                multiply(head.transposed_weights, d_by_feature, out=head.d_below)
            else:
                np.add(head.d_below, multiply(head.transposed_weights, d_by_feature), out=head.d_below)

        for layer in reversed(buffers.hidden):
            # The activations are not needed again, so their slopes overwrite them.
            slopes = layer.units
            if self.activation == "tanh":
                np.square(slopes, out=slopes)
                np.subtract(1.0, slopes, out=slopes)
            else:
                # `sign` gives the same, but branches on each number and takes ten times as long.
                np.greater(slopes, 0, out=slopes)
            np.multiply(layer.d_units, slopes, out=layer.d_units)
            if to_weights:
                layer.compute_d_matrices()
            if layer.compute_d_below is not None:
                layer.compute_d_below()
        return buffers


def _relu(values: np.ndarray, out: np.ndarray) -> None:
    np.maximum(values, 0.0, out=out)


def _fill_orthogonal(weights: np.ndarray, gain: float, rng: np.random.Generator) -> None:
    rows, columns = weights.shape
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    # The signs make every orthogonal matrix equally likely (Mezzadri, 2007).
    q *= gain * np.sign(np.diag(r))
    weights[...] = q if rows >= columns else q.T


def _split_into_views(flat: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    views = []
    start = 0
    for shape in shapes:
        stop = start + math.prod(shape)
        views.append(flat[start:stop].reshape(shape))
        start = stop
    return views


def _as_layers(flat: np.ndarray, shapes: Sequence[tuple[int, ...]], hidden_count: int) -> Layers:
    views = _split_into_views(flat, shapes)
    return Layers(hidden=views[:hidden_count], heads=views[hidden_count:])


class _InferencePath(NamedTuple):
    """The matrices between the inputs and one head."""

    hidden_matrices: list[np.ndarray]
    transposed_head: np.ndarray


class _InferenceBuffers:
    """One tower's activations for a number of rows, outside training."""

    def __init__(self, sizes: Sequence[int], rows: int) -> None:
        shapes = [(size + 1, rows) for size in sizes]
        memory = aligned_ones((sum(math.prod(shape) for shape in shapes),))
        activations = _split_into_views(memory, shapes)

        self.nbytes = memory.nbytes
        # Where the inputs are written, shape [rows, inputs].
        self.inputs = activations[0][:-1].T
        # For each hidden layer, what it reads and where it writes.
        self.below_and_units = [(below, above[:-1]) for below, above in itertools.pairwise(activations)]
        # What the head reads, shape [rows, features + 1].
        self.top = activations[-1].T


class _HiddenBuffers(NamedTuple):
    """One hidden layer in training. `d_x` is the loss's gradient for `x`, and `below` is the layer's input."""

    units: np.ndarray
    """Its outputs, shape [towers, size, rows]."""
    d_units: np.ndarray
    compute_units: Product
    compute_d_matrices: Product
    compute_d_below: Product | None
    """None for the first layer: the inputs need no gradient, and can be by far the widest."""


class _HeadBuffers(NamedTuple):
    """One head in training."""

    matrix: np.ndarray
    d_matrix: np.ndarray
    transposed_weights: np.ndarray
    """The matrix without its bias, shape [features, outputs]."""
    below: np.ndarray
    """The top of its tower, shape [features + 1, rows]."""
    d_below: np.ndarray | None
    """None if there is no hidden layer."""
    is_first_on_tower: bool
    """The first head on a tower writes `d_below`, and the others add to it."""


class _TrainingBuffers:
    """Every activation and its gradient for one minibatch size, with the views and products that use them."""

    def __init__(self, inputs: int, rows: int, layers: Layers, gradients: Layers, tower_of_head: list[int]) -> None:
        below = aligned_ones((1, inputs + 1, rows))
        d_below = None
        # Where the inputs are written, shape [inputs, rows].
        self.inputs = below[0, :-1]
        self.zeros = aligned_zeros((rows,))

        self.hidden: list[_HiddenBuffers] = []
        for matrices, d_matrices in zip(layers.hidden, gradients.hidden, strict=True):
            towers, size, _ = matrices.shape
            activations = aligned_ones((towers, size + 1, rows))
            units = activations[:, :-1]
            d_units = aligned_zeros(units.shape)
            layer = _HiddenBuffers(
                units=units,
                d_units=d_units,
                compute_units=prepare_product(matrices, below, units),
                compute_d_matrices=prepare_product(d_units, below.mT, d_matrices),
                compute_d_below=None if d_below is None else prepare_product(matrices[:, :, :-1].mT, d_units, d_below),
            )
            self.hidden.append(layer)
            below = activations
            d_below = d_units

        self.heads: list[_HeadBuffers] = []
        for index, tower in enumerate(tower_of_head):
            head = _HeadBuffers(
                matrix=layers.heads[index],
                d_matrix=gradients.heads[index],
                transposed_weights=layers.heads[index][:, :-1].T,
                below=below[tower],
                d_below=None if d_below is None else d_below[tower],
                is_first_on_tower=tower_of_head.index(tower) == index,
            )
            self.heads.append(head)

"""The NumPy layers and Adam on their own, as a network without a policy would use them."""

import numpy as np
import pytest
import torch
from torch import nn

from rollscope.networks import blas
from rollscope.networks.adam import Adam
from rollscope.networks.dense import DenseNetwork


@pytest.mark.parametrize(
    ("hidden", "heads", "share_layers"),
    [
        pytest.param([6, 5], [4], False, id="one head"),
        pytest.param([6, 5], [1, 1], False, id="twin critics"),
        pytest.param([6], [1, 3, 2], True, id="three heads on one tower"),
        pytest.param([], [2, 1, 2], False, id="no hidden layer"),
    ],
)
def test_outputs_and_gradients_equal_autograds(hidden, heads, share_layers):
    rng = np.random.default_rng(0)
    network = DenseNetwork(3, hidden, heads, "tanh", share_layers)
    network.parameters[:] = rng.normal(size=network.parameters.shape)
    inputs = rng.standard_normal((8, 3), np.float32)
    d_outputs = [rng.standard_normal((8, size), np.float32) for size in heads]

    outputs = network.forward(inputs)
    network.backward(d_outputs)

    torch_hidden = [torch.tensor(matrices, requires_grad=True) for matrices in network.layers.hidden]
    torch_heads = [torch.tensor(matrix, requires_grad=True) for matrix in network.layers.heads]
    for index, head in enumerate(torch_heads):
        features = torch.tensor(inputs)
        for matrices in torch_hidden:
            features = apply_matrix(matrices[0 if share_layers else index], features).tanh()
        expected = apply_matrix(head, features)
        expected.backward(torch.tensor(d_outputs[index]))
        np.testing.assert_allclose(outputs[index], expected.detach(), atol=1e-5)
        np.testing.assert_allclose(network.run(inputs, index), expected.detach(), atol=1e-5)
    expected_gradient = torch.cat([matrix.grad.ravel() for matrix in torch_hidden + torch_heads])
    np.testing.assert_allclose(network.gradient, expected_gradient, atol=1e-4)


def apply_matrix(matrix, features):
    return nn.functional.linear(features, weight=matrix[:, :-1], bias=matrix[:, -1])


def test_adam_fits_a_function():
    rng = np.random.default_rng(0)
    network = DenseNetwork(1, [16], [1], "relu")
    network.initialize(rng, head_gains=[1.0])
    adam = Adam(network.parameters, network.gradient)
    inputs = np.linspace(-1, 1, 32, dtype=np.float32)[:, None]
    targets = np.abs(inputs)

    for _ in range(300):
        [outputs] = network.forward(inputs)
        network.backward([(outputs - targets) / len(inputs)])
        adam.step(lr=0.01, max_norm=None, eps=1e-8)

    np.testing.assert_allclose(network.run(inputs, 0), targets, atol=0.03)


@pytest.mark.parametrize(("transposed", "splits"), [(False, 2), (True, 4)])
def test_a_product_that_is_split_equals_the_whole(monkeypatch, transposed, splits):
    monkeypatch.setattr(blas, "has_small_kernels", lambda: True)
    activations = np.zeros((2, 65, 256), np.float32)
    units = np.zeros((2, 65, 256), np.float32)[:, :-1]
    matrices = np.zeros((2, 64, 65), np.float32)
    left, right, out = (units, activations.mT, matrices) if transposed else (matrices, activations, units)
    multiply = blas.prepare_product(left, right, out)
    for operand in (left, right):
        operand[:] = np.random.default_rng(0).integers(-3, 4, operand.shape)

    multiply()

    assert blas.count_splits(left, right) == splits
    assert np.array_equal(out, np.einsum("tik,tkj->tij", left, right))

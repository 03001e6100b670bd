"""The built-in torch network as nodes: its CNNs, the policy's tower and its LSTM.

They are written out and not traced, so that the file has only the plainest operators, which Unity can run.
"""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np
from torch import Tensor, nn

from rollscope.inference.export.graph import Graph, Value
from rollscope.networks.images import ImagePlan, image_size
from rollscope.networks.torch.modules import STRETCH_LIMIT, ImageEncoder, StandardModule
from rollscope.networks.torch.network import TorchNetwork
from rollscope.networks.torch.tensors import to_numpy
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import VECTOR

_PLAIN_LAYERS: dict[type, str] = {nn.ReLU: "Relu", nn.Tanh: "Tanh", nn.Flatten: "Flatten"}


def add_standard_module(
    graph: Graph, policy: NetworkPolicy, network: TorchNetwork, columns: Mapping[str, Value], state: Value | None
) -> tuple[Value, Value | None]:
    """Return the distribution inputs, and the next hidden and cell state of the policy's LSTM, if it has one."""
    module = cast(StandardModule, network.module)
    parts = [columns[VECTOR]] if VECTOR in columns else []
    for fed in policy.layout.images:
        assert fed.feed.picture is not None
        encoder = module.encoder_by_field[fed.field.name]
        pictures = _channels_first(graph, columns[fed.field.name], fed.field.space.shape, fed.feed.picture.height_axis)
        parts.append(_add_layers(graph, encoder.layers, _scaled(graph, pictures, encoder, fed.feed.picture)))
    features = _add_layers(graph, cast(nn.Sequential, module.towers[0]), graph.join(parts))

    next_state = None
    if state is not None:
        hidden, cell = _add_lstm_step(graph, cast(nn.LSTM, module.lstms[0]), features, state)
        features = graph.join([features, hidden])
        next_state = graph.join([hidden, cell])

    head = module.policy_head
    return graph.linear(features, to_numpy(head.weight * module.weight_mask), to_numpy(head.bias)), next_state


def _channels_first(graph: Graph, images: Value, shape: tuple[int, ...], height_axis: int) -> Value:
    """Return images in the env's layout as [batch, channels, height, width]."""
    size = image_size(shape, height_axis)
    if len(shape) == 3:
        return images if height_axis == 1 else graph.add("Transpose", images, perm=[0, 3, 1, 2])
    channels_before = math.prod(shape[:height_axis])
    split = graph.reshape(images, [channels_before, size.height, size.width, size.channels // channels_before])
    return graph.reshape(graph.add("Transpose", split, perm=[0, 1, 4, 2, 3]), size)


def _scaled(graph: Graph, pictures: Value, encoder: ImageEncoder, plan: ImagePlan) -> Value:
    if encoder.stretch is None:
        shifted = graph.add("Sub", pictures, np.array([plan.low], np.float32))
        return graph.add("Div", shifted, np.array([plan.span], np.float32))
    shifted = graph.add("Sub", pictures, to_numpy(encoder.stretch.low[None]))
    stretched = graph.add("Div", shifted, to_numpy(encoder.stretch.divisor()[None]))
    return graph.clip(stretched, -STRETCH_LIMIT, STRETCH_LIMIT)


def _add_layers(graph: Graph, layers: nn.Sequential, features: Value) -> Value:
    for layer in layers:
        if isinstance(layer, nn.Linear):
            features = graph.linear(features, to_numpy(layer.weight), to_numpy(layer.bias))
        elif isinstance(layer, nn.Conv2d):
            weights = to_numpy(layer.weight), to_numpy(cast(Tensor, layer.bias))
            # ONNX lists the padding at the start of each axis, and then that at the end.
            pads = [*layer.padding, *layer.padding]
            features = graph.add(
                "Conv", features, *weights, kernel_shape=layer.kernel_size, strides=layer.stride, pads=pads
            )
        else:
            features = graph.add(_PLAIN_LAYERS[type(layer)], features)
    return features


def _add_lstm_step(graph: Graph, lstm: nn.LSTM, features: Value, state: Value) -> tuple[Value, Value]:
    """Return the next hidden and cell state, given the last ones side by side."""
    size = lstm.hidden_size

    def block(rows: Value, index: int) -> Value:
        return graph.columns(rows, slice(index * size, (index + 1) * size))

    input_weight, hidden_weight, input_bias, hidden_bias = (
        to_numpy(cast(Tensor, each)) for each in lstm.all_weights[0]
    )
    weight = np.concatenate([input_weight, hidden_weight], axis=1)
    gates = graph.linear(graph.join([features, block(state, 0)]), weight, input_bias + hidden_bias)
    # This is torch's order of the gates.
    input_gate = graph.add("Sigmoid", block(gates, 0))
    forget_gate = graph.add("Sigmoid", block(gates, 1))
    candidate = graph.add("Tanh", block(gates, 2))
    output_gate = graph.add("Sigmoid", block(gates, 3))

    kept = graph.add("Mul", forget_gate, block(state, 1))
    cell = graph.add("Add", kept, graph.add("Mul", input_gate, candidate))
    return graph.add("Mul", output_gate, graph.add("Tanh", cell)), cell

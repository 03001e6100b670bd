"""The layers and tensor helpers that custom models import."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.errors import ConfigError, suggest

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "swish": nn.SiLU, "silu": nn.SiLU, "linear": None}


def get_activation_fn(name: Any = None, framework: str = "torch") -> Any:
    """Return the layer class for an activation's name, or None for "linear"."""
    if not isinstance(name, str):
        return name
    torch_activations = {torch_name.lower(): getattr(nn, torch_name) for torch_name in nn.modules.activation.__all__}
    known = torch_activations | _ACTIVATIONS
    key = name.lower().replace("_", "")
    if key not in known:
        raise ConfigError(f"There is no activation {name!r}. {suggest(name, known)}")
    return known[key]


def normc_initializer(std: float = 1.0) -> Callable[[Tensor], None]:
    """Return an initialiser that gives each unit's weights a random direction and the length `std`."""

    def initialize(weight: Tensor) -> None:
        with torch.no_grad():
            weight.copy_(std * nn.functional.normalize(torch.randn_like(weight), dim=1))

    return initialize


class _Slim(nn.Module):
    """One layer, initialised as RLlib does, with any padding before it and any activation after it."""

    def __init__(
        self,
        layer: nn.Linear | nn.Conv2d,
        initializer: Any,
        bias_init: float,
        activation_fn: Any,
        padding: nn.Module | None = None,
    ) -> None:
        super().__init__()
        initialize = initializer if callable(initializer) else nn.init.xavier_uniform_
        initialize(layer.weight)
        if layer.bias is not None:
            nn.init.constant_(layer.bias, bias_init)

        layers: list[nn.Module] = [layer] if padding is None else [padding, layer]
        activation_class = get_activation_fn(activation_fn)
        if activation_class:
            layers.append(activation_class())
        # The attribute's name is RLlib's, and is part of the weights' names.
        self._model = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self._model(x)


class SlimFC(_Slim):
    """A linear layer and its activation."""

    def __init__(
        self,
        in_size: int,
        out_size: int,
        initializer: Any = None,
        activation_fn: Any = None,
        use_bias: bool = True,
        bias_init: float = 0.0,
    ) -> None:
        super().__init__(nn.Linear(in_size, out_size, bias=use_bias), initializer, bias_init, activation_fn)


class SlimConv2d(_Slim):
    """Zero padding, a convolution and its activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Any,
        stride: Any,
        padding: Any,
        initializer: Any = "default",
        activation_fn: Any = "default",
        bias_init: float = 0.0,
    ) -> None:
        layer = nn.Conv2d(in_channels, out_channels, kernel, stride)
        activation = "relu" if activation_fn == "default" else activation_fn
        padding_layer = nn.ZeroPad2d(padding) if padding else None
        super().__init__(layer, initializer, bias_init, activation, padding_layer)


def same_padding(in_size: Sequence[int], filter_size: Any, stride_size: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the padding that makes a convolution's output the size of its input over the stride.

    Args:
        in_size: The input's height and width.
        filter_size: One number, or one for each of the two axes.
        stride_size: One number, or one for each of the two axes.

    Returns:
        The padding as (left, right, top, bottom), and the output's height and width.
    """
    kernels = np.broadcast_to(filter_size, 2).tolist()
    strides = np.broadcast_to(stride_size, 2).tolist()
    out_size = []
    total_padding = []
    for size, kernel, stride in zip(in_size, kernels, strides, strict=True):
        outputs = math.ceil(size / stride)
        out_size.append(outputs)
        total_padding.append(max((outputs - 1) * stride + kernel - size, 0))
    rows, columns = total_padding
    top = rows // 2
    left = columns // 2
    return (left, columns - left, top, rows - top), tuple(out_size)


def valid_padding(in_size: Sequence[int], filter_size: Any, stride_size: Any) -> tuple[int, ...]:
    """Return the height and width of a convolution's output, if its input is not padded."""
    axes = zip(in_size, np.broadcast_to(filter_size, 2), np.broadcast_to(stride_size, 2), strict=True)
    return tuple(int((length - kernel) // stride + 1) for length, kernel, stride in axes)


class AppendBiasLayer(nn.Module):
    """Appends learned numbers to each row, such as log deviations that do not depend on the observation."""

    def __init__(self, num_bias_vars: int) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(num_bias_vars))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.log_std.expand(*x.shape[:-1], -1)], dim=-1)


def add_time_dimension(
    padded_inputs: Tensor, *, seq_lens: Any = None, max_seq_len: int | None = None, time_major: bool = False, **_: Any
) -> Tensor:
    """Turn rows of shape [sequences * steps, ...] into [sequences, steps, ...]."""
    leading = (-1, int(max_seq_len or 1)) if seq_lens is None else (np.shape(seq_lens)[0], -1)
    shaped = padded_inputs.reshape(*leading, *padded_inputs.shape[1:])
    return shaped.transpose(0, 1) if time_major else shaped


def convert_to_torch_tensor(x: Any, device: Any = None) -> Any:
    """Turn every array in nested dicts, lists and tuples into a tensor. Doubles become float32."""
    if isinstance(x, Mapping):
        return {key: convert_to_torch_tensor(item, device) for key, item in x.items()}
    if type(x) in (list, tuple):
        return type(x)(convert_to_torch_tensor(item, device) for item in x)
    if x is None or getattr(x, "dtype", None) == np.dtype(object):
        return x
    tensor = torch.as_tensor(x, device=device)
    return tensor.float() if tensor.dtype == torch.float64 else tensor

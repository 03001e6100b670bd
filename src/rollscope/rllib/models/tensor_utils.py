"""The functions on tensors that programs' models and losses import."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rollscope.spaces import choices, is_one_hot


def one_hot(x: Tensor, space: Any) -> Tensor:
    """Return rows of a space with each discrete entry made one-hot. Other rows are left as they are."""
    if not is_one_hot(space):
        return x
    counts, starts = choices(space)
    entries = x.long().reshape(x.shape[0], -1).T
    parts = []
    for entry, count, start in zip(entries, counts.tolist(), starts.tolist(), strict=True):
        parts.append(nn.functional.one_hot(entry - start, count))
    return torch.cat(parts, dim=1)


def _sorted_leaves(value: Any) -> list[Any]:
    value = getattr(value, "spaces", value)
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if not isinstance(value, tuple | list):
        return [value]
    return [leaf for item in value for leaf in _sorted_leaves(item)]


def flatten_inputs_to_1d_tensor(inputs: Any, spaces_struct: Any = None, time_axis: bool = False) -> Tensor:
    """Join nested tensors, in the order of their keys, into one of shape [rows, size] or [rows, steps, size].

    With `spaces_struct`, discrete fields become one-hot.
    """
    tensors = _sorted_leaves(inputs)
    spaces = [None] * len(tensors) if spaces_struct is None else _sorted_leaves(spaces_struct)
    leading_shape = tensors[0].shape[: 2 if time_axis else 1]
    parts = []
    for tensor, space in zip(tensors, spaces, strict=True):
        rows = tensor.reshape(math.prod(leading_shape), -1)
        parts.append((rows if space is None else one_hot(rows, space)).float())
    return torch.cat(parts, dim=1).reshape(*leading_shape, -1)


def sequence_mask(lengths: Tensor, maxlen: int | None = None, dtype: Any = None, time_major: bool = False) -> Tensor:
    """Return which steps of padded sequences are real, as booleans of shape [sequences, steps] or its transpose."""
    steps = torch.arange(int(lengths.max() if maxlen is None else maxlen), device=lengths.device)
    mask = steps < lengths[:, None]
    return mask.T if time_major else mask


def explained_variance(y: Tensor, pred: Tensor) -> Tensor:
    """Return the share of the variance of `y` that `pred` accounts for, from -1 to 1."""
    unexplained = (y.flatten() - pred.flatten()).var() / (y.var() + 1e-6)
    return (1 - unexplained).clamp(min=-1.0)


def huber_loss(x: Tensor, delta: float = 1.0) -> Tensor:
    """Return half the square of each error up to `delta`, and a line beyond."""
    return nn.functional.huber_loss(x, torch.zeros_like(x), reduction="none", delta=delta)


def l2_loss(x: Tensor) -> Tensor:
    """Return half the sum of squares."""
    return x.square().sum() / 2


def reduce_mean_ignore_inf(x: Tensor, axis: int | None = None) -> Tensor:
    """Return the mean of the entries that are not minus infinity."""
    return x.masked_fill(x.isneginf(), math.nan).nanmean(axis)


def make_target_network(main_net: nn.Module) -> nn.Module:
    """Return a copy that takes no gradients."""
    return copy.deepcopy(main_net).requires_grad_(False)

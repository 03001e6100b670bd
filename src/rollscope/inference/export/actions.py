"""The nodes that do what `choose` and `to_sent` do: from a network's outputs to the env's actions."""

import math

import numpy as np
from gymnasium import spaces as gym

from rollscope.inference.export.graph import Graph, Value
from rollscope.networks import squashed_gaussian
from rollscope.networks.distributions import (
    LOG_STD_LIMIT,
    MASKED_LOGIT,
    MAX_CONCENTRATION,
    MIN_CONCENTRATION,
    FactorLayout,
)
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.squashed_gaussian import SquashedGaussianPolicy
from rollscope.spaces import ActionCodec, Field, choices


def add_greedy(graph: Graph, policy: NetworkPolicy, dist_inputs: Value, legal: Value | None) -> Value:
    """Return the likeliest actions as they are sampled: float32, shape [batch, action size].

    Args:
        graph: Gets the nodes.
        policy: Whose actions they are.
        dist_inputs: The network's outputs.
        legal: A boolean for each value of each choice, or None if all are legal.
    """
    parts = []
    first_flag = 0
    for factor in policy.distribution.layouts():
        width = factor.inputs.stop - factor.inputs.start
        if factor.kind == "gaussian":
            parts.append(add_box_draw(graph, policy, factor, dist_inputs, with_noise=False))
        elif factor.kind == "dirichlet":
            parts.append(_mean_shares(graph, graph.columns(dist_inputs, factor.inputs), factor.draws, width))
        else:
            flags = slice(first_flag, first_flag + width)
            first_flag += width
            logits = graph.columns(dist_inputs, factor.inputs)
            if legal is not None:
                logits = graph.add("Where", graph.columns(legal, flags), logits, np.array([MASKED_LOGIT]))
            by_choice = graph.reshape(logits, [factor.draws, width // factor.draws])
            parts.append(graph.cast(graph.add("ArgMax", by_choice, axis=2, keepdims=0), np.float32))
    return graph.join(parts)


def add_box_draw(
    graph: Graph, policy: NetworkPolicy, factor: FactorLayout, dist_inputs: Value, *, with_noise: bool
) -> Value:
    """Return one Box's actions in the network's units: a random draw, or the one that no noise gives."""
    is_squashed = isinstance(policy, SquashedGaussianPolicy)
    first_log_std = factor.inputs.start + factor.draws
    draw = graph.columns(dist_inputs, slice(factor.inputs.start, first_log_std))
    if with_noise:
        log_std = graph.columns(dist_inputs, slice(first_log_std, factor.inputs.stop))
        if is_squashed:
            log_std = graph.clip(log_std, squashed_gaussian.MIN_LOG_STD, squashed_gaussian.MAX_LOG_STD)
        else:
            log_std = graph.clip(log_std, -LOG_STD_LIMIT, LOG_STD_LIMIT)
        noise = graph.add("Mul", graph.add("RandomNormalLike", draw), graph.add("Exp", log_std))
        draw = graph.add("Add", draw, noise)
    return graph.add("Tanh", draw) if is_squashed else draw


def _mean_shares(graph: Graph, log_concentrations: Value, splits: int, width: int) -> Value:
    clipped = graph.clip(log_concentrations, math.log(MIN_CONCENTRATION), math.log(MAX_CONCENTRATION))
    # Each split gets a row of its own, since opsets differ on a softmax over more than two axes.
    shares = graph.add("Softmax", graph.reshape(clipped, [width // splits]), axis=1)
    return graph.reshape(shares, [width])


def add_sent_field(graph: Graph, actions: ActionCodec, field: Field, sampled: Value) -> Value:
    """Return one field as the env takes it, given that field's columns of the sampled actions."""
    space = field.space
    if isinstance(space, gym.Box):
        sent = _within_bounds(graph, actions, field, sampled)
    else:
        _, starts = choices(space)
        sent = graph.cast(sampled, np.int64)
        if starts.any():
            sent = graph.add("Add", sent, starts.astype(np.int64))
    if len(space.shape) != 1:
        sent = graph.reshape(sent, space.shape)
    return graph.cast(sent, space.dtype)


def _within_bounds(graph: Graph, actions: ActionCodec, field: Field, sampled: Value) -> Value:
    # Many runtimes lack float64, so it is used only for the types that float32 cannot hold.
    dtype = np.float32 if np.can_cast(field.space.dtype, np.float32) else np.float64
    span = field.span
    stretched = graph.add("Mul", graph.cast(sampled, dtype), actions.gain[span].astype(dtype))
    scaled = graph.add("Add", stretched, actions.offset[span].astype(dtype))
    clipped = graph.clip(scaled, actions.low[span], actions.high[span], dtype)
    return clipped if field.space.dtype.kind == "f" else graph.add("Round", clipped)

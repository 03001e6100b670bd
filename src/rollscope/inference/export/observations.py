"""The nodes that do what `NetworkPolicy.prepare` does: from an observation's fields to the network's columns."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rollscope.inference.export.graph import Graph, Value
from rollscope.networks.normalizer import Normalizer
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import VECTOR, Path, choices


def add_columns(
    graph: Graph, policy: NetworkPolicy, fields: Mapping[Path, Value], previous_step: Sequence[Value]
) -> dict[str, Value]:
    """Return the network's columns, by name. The vector is left out if it has no entries.

    Args:
        graph: Gets the nodes.
        policy: Whose inputs they are.
        fields: Each field that the network sees, in the type and shape of its space.
        previous_step: The vector's last entries, which hold the previous action and reward if the policy reads those.
    """
    normalizer = policy.normalizer
    # Float32 could lose the differences between large values, so the normaliser may work in float64.
    dtype = normalizer.shift.dtype if normalizer.active else np.dtype(np.float32)

    columns = {}
    parts = []
    for fed in policy.layout.inputs:
        field = fed.field
        value = fields[field.path]
        if fed.feed.picture:
            columns[field.name] = graph.cast(value, np.float32)
            continue
        if fed.holds_large_ids:
            columns[field.name] = graph.cast(value, np.int64)
        if fed.is_one_hot:
            choice_rows = _as_vectors(graph, graph.cast(value, np.int64), field.space.shape)
            parts.append(graph.cast(graph.one_hot(choice_rows, *choices(field.space)), dtype))
        elif math.prod(field.space.shape):
            parts.append(_as_vectors(graph, graph.cast(value, dtype), field.space.shape))
    parts += [graph.cast(value, dtype) for value in previous_step]
    if parts:
        columns[VECTOR] = _standardised(graph, graph.join(parts), normalizer)
    return columns


def _as_vectors(graph: Graph, value: Value, shape: tuple[int, ...]) -> Value:
    return value if len(shape) == 1 else graph.flatten(value)


def _standardised(graph: Graph, vector: Value, normalizer: Normalizer) -> Value:
    if not normalizer.active:
        return vector
    dtype = normalizer.shift.dtype
    scaled = graph.add("Mul", graph.add("Sub", vector, normalizer.shift), normalizer.gain)
    clipped = graph.clip(scaled, normalizer.low, normalizer.high, dtype)
    return clipped if dtype == np.float32 else graph.cast(clipped, np.float32)

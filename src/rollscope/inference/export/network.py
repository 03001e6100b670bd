"""The nodes of a policy's network, whichever kind it is. Only those that run in torch import it."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from rollscope.inference.export.graph import Graph, Value
from rollscope.networks.mlp import MLP
from rollscope.networks.with_critic import WithCritic
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import VECTOR

if TYPE_CHECKING:
    from rollscope.networks.torch.network import TorchNetwork


class NetworkOutputs(NamedTuple):
    """What acting needs of a network."""

    dist_inputs: Value
    state: Value | None


def _acting_network(policy: NetworkPolicy) -> "MLP | TorchNetwork":
    network = policy.network
    return cast("MLP | TorchNetwork", network.actor if isinstance(network, WithCritic) else network)


def is_float32(policy: NetworkPolicy) -> bool:
    """Say whether a policy acts in float32, as its file does."""
    network = _acting_network(policy)
    return isinstance(network, MLP) or network.is_float32


def in_float32_on_cpu(policy: NetworkPolicy) -> NetworkPolicy:
    """Return the policy if it computes as its file will, and otherwise a copy that does."""
    network = _acting_network(policy)
    if isinstance(network, MLP) or (network.is_float32 and network.is_on_cpu):
        return policy
    twin = copy.copy(policy)
    twin.config = policy.config.replace(precision="float32")
    twin.device = "cpu"
    twin.network = twin.copy_network()
    cast("TorchNetwork", _acting_network(twin)).cast_weights_to_float32()
    return twin


def initial_state_for_acting(policy: NetworkPolicy) -> np.ndarray:
    """Return the part of the initial state that a file needs, which leaves out the LSTM of a built-in value tower."""
    if policy.config.module is None:
        return policy.initial_state[: 2 * policy.config.memory]
    return policy.initial_state


def add_network(
    graph: Graph, policy: NetworkPolicy, columns: Mapping[str, Value], state: Value | None, *, may_loop: bool
) -> NetworkOutputs:
    """Add the layers that lead to the actions.

    Args:
        graph: Gets the nodes.
        policy: Whose network it is.
        columns: What `add_columns` returned.
        state: The recurrent state, if the network has one.
        may_loop: Whether a user's module that cannot be traced for any size of batch may be run row by row.
    """
    network = _acting_network(policy)
    if isinstance(network, MLP):
        return NetworkOutputs(_add_mlp(graph, network, columns[VECTOR]), None)
    if policy.config.module is None:
        from rollscope.inference.export.built_in import add_standard_module

        return NetworkOutputs(*add_standard_module(graph, policy, network, columns, state))
    from rollscope.inference.export.traced import add_user_module

    return NetworkOutputs(*add_user_module(graph, policy, network, columns, state, may_loop=may_loop))


def _add_mlp(graph: Graph, network: MLP, features: Value) -> Value:
    weights = network.named_parameters()
    activation = "Tanh" if network.dense.activation == "tanh" else "Relu"
    for depth in range(len(network.dense.layers.hidden)):
        layer = f"{network.tower_names[0]}.{depth}"
        features = graph.add(activation, graph.linear(features, weights[f"{layer}.weight"], weights[f"{layer}.bias"]))
    return graph.linear(features, weights["policy_head.weight"], weights["policy_head.bias"])

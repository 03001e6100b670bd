"""Telling the core's two kinds of network apart, without importing torch for the one that does not need it."""

from typing import TYPE_CHECKING

from rollscope.networks.mlp import MLP
from rollscope.policies.network import NetworkPolicy

if TYPE_CHECKING:
    from rollscope.networks.torch.network import TorchNetwork


def torch_network_of(policy: NetworkPolicy) -> "TorchNetwork | None":
    """Return a policy's network if it runs in torch, or None if it is the NumPy MLP."""
    if isinstance(policy.network, MLP):
        return None
    from rollscope.networks.torch.network import TorchNetwork

    assert isinstance(policy.network, TorchNetwork)
    return policy.network

"""Networks: forward, backward and an optimiser step, in NumPy or in PyTorch."""

from rollscope.config import ModelConfig
from rollscope.distributions import ActionDistribution
from rollscope.errors import import_extra
from rollscope.networks.base import Network
from rollscope.networks.mlp import MLP
from rollscope.previous_step import PreviousStep
from rollscope.spaces import ObservationCodec, Spaces


def build_network(
    spaces: Spaces,
    observations: ObservationCodec,
    previous: PreviousStep | None,
    config: ModelConfig,
    seed: int,
    device: str,
) -> Network:
    """Return the network that the settings and spaces call for. Only those that need torch import it."""
    distribution = ActionDistribution(spaces.action)
    reasons = {
        "model.module": config.module is not None,
        "model.recurrent": config.recurrent,
        "An image observation": bool(observations.images),
    }
    if not any(reasons.values()):
        return MLP(observations.width, distribution, config, seed)
    import_extra("torch", "torch", next(reason for reason, holds in reasons.items() if holds))
    from rollscope.networks.torch_network import TorchNetwork

    return TorchNetwork(spaces, observations, previous, distribution, config, seed, device)

"""Networks: forward, backward and an optimiser step, in NumPy or in PyTorch."""

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, import_extra
from rollscope.networks.base import Network
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.inputs import InputLayout
from rollscope.networks.limits import require_room_for_layers
from rollscope.networks.mlp import MLP
from rollscope.networks.previous_step import PreviousStep


def build_network(
    layout: InputLayout,
    previous: PreviousStep | None,
    distribution: ActionDistribution,
    config: ModelConfig,
    seed: int,
    device: str,
) -> Network:
    """Return the network that the settings and inputs call for. Only those that need torch import it."""
    if config.module is None:
        require_room_for_layers(layout.width, distribution.input_size, config)
    reasons = {
        "model.module": config.module is not None,
        "model.recurrent": config.recurrent,
        'An image observation, unless model.inputs is "vector",': bool(layout.pictures),
    }
    if not any(reasons.values()):
        if device not in ("auto", "cpu"):
            raise ConfigError(
                f"device is {device!r}, but the default network runs in NumPy, on the CPU. "
                "Set device to 'auto', which places only torch networks, or give a model.module."
            )
        return MLP(layout.width, distribution, config, seed)
    import_extra("torch", "torch", next(reason for reason, holds in reasons.items() if holds))
    from rollscope.networks.torch.network import TorchNetwork

    return TorchNetwork(layout, previous, distribution, config, seed, device)

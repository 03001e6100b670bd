"""Networks in NumPy or PyTorch, and the optimisers that learners make for them.

An observation reaches a network in three steps. `wiring.py` decides how each field is fed, `inputs.py` arranges stored
rows in that way, and `normalizer.py` standardises them. The network is the `MLP`, unless it needs torch.
"""

from rollscope.config import ModelConfig, SACConfig
from rollscope.errors import ConfigError, import_extra
from rollscope.networks.adam import Adam
from rollscope.networks.base import Network, Optimizer
from rollscope.networks.critics import DenseCritics, TwinCritics
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.inputs import InputLayout
from rollscope.networks.limits import require_room_for_layers
from rollscope.networks.mlp import MLP
from rollscope.networks.previous_step import PreviousStep
from rollscope.networks.with_critic import TwoOptimizers, WithCritic

_DEFAULT_CRITIC_HIDDEN = (256, 256)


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

    reason = _reason_for_torch(layout, config)
    if reason is not None:
        import_extra("torch", "torch", reason)
        from rollscope.networks.torch.network import TorchNetwork

        return TorchNetwork(layout, previous, distribution, config, seed, device)

    if device not in ("auto", "cpu"):
        raise ConfigError(
            f"device is {device!r}, but the default network runs in NumPy, on the CPU. "
            "Set device to 'auto', which places only torch networks, or give a model.module."
        )
    return MLP(layout.width, distribution, config, seed)


def build_critics(
    layout: InputLayout, actions: int, settings: SACConfig, config: ModelConfig, seed: int, device: str
) -> TwinCritics:
    """Return SAC's critics for a policy with these inputs and settings. They need torch only for images.

    Without sizes or an activation of their own, they take those of the policy's built-in network.
    """
    has_own_layers = config.module is None and bool(config.hidden)
    hidden = settings.critic_hidden
    if hidden is None:
        hidden = config.hidden if has_own_layers else _DEFAULT_CRITIC_HIDDEN
    activation = settings.critic_activation or (config.activation if has_own_layers else "relu")
    require_room_for_layers(layout.width + actions, 1, config.replace(hidden=hidden, share_layers=False))
    if not layout.images:
        return DenseCritics(layout.width, actions, hidden, activation, seed)

    from rollscope.networks.torch.critics import TorchCritics

    return TorchCritics(layout, actions, hidden, activation, seed, device)


def _reason_for_torch(layout: InputLayout, config: ModelConfig) -> str | None:
    """Return what needs torch, worded for the error if torch is missing. None means that NumPy is enough."""
    if config.module is not None:
        return "model.module"
    if config.recurrent:
        return "model.recurrent"
    if layout.images:
        return 'An image observation, unless model.inputs is "vector",'
    return None


def make_optimizer(network: Network) -> Optimizer:
    """Return a new Adam for a network that `build_network` made. Only learners call this."""
    if isinstance(network, MLP):
        return Adam(network.dense.parameters, network.dense.gradient)
    if isinstance(network, WithCritic):
        return TwoOptimizers(make_optimizer(network.actor), make_optimizer(network.critic))

    from rollscope.networks.torch.network import TorchNetwork
    from rollscope.networks.torch.optimizer import TorchAdam

    assert isinstance(network, TorchNetwork)
    return TorchAdam(list(network.module.parameters()), network.device)

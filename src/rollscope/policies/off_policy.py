"""What the policies of SAC and DQN share: random actions at a rate that their learner sets."""

from collections.abc import Mapping

import numpy as np

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError
from rollscope.networks.base import Arrays
from rollscope.networks.wiring import Wiring
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import Spaces

_EPSILON = "exploration.epsilon"
_REWARD_SCALE = "normalizer.reward_scale"


class OffPolicy(NetworkPolicy):
    """A policy that is trained from a replay buffer. It keeps nothing with its rows but the action."""

    def __init__(
        self, spaces: Spaces, config: ModelConfig, seed: int = 0, device: str = "cpu", wiring: Wiring | None = None
    ) -> None:
        super().__init__(spaces, config, seed, device, wiring)
        if self.initial_state.size:
            raise ConfigError(
                "A recurrent network cannot be trained by SAC or DQN, whose replay buffer holds single steps. "
                "Use algorithm = 'ppo', or stack frames with a wrapper."
            )
        self.epsilon = 1.0
        """The chance of a random action while exploring. It travels to workers among the weights."""
        self.reward_scale = 1.0
        """What a reward is divided by for learning, and so the unit of Q-values."""

    def weights(self) -> Arrays:
        return super().weights() | {_EPSILON: np.array(self.epsilon), _REWARD_SCALE: np.array(self.reward_scale)}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        super().load_weights(weights)
        self.epsilon = float(weights[_EPSILON])
        self.reward_scale = float(weights[_REWARD_SCALE])

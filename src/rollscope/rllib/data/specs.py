"""`PolicySpec`, and the base of the settings objects that checkpoints store field by field."""

from typing import Any

from rollscope.rllib.data.unsupported import Partial


class Described:
    """A settings object of this package that is written field by field."""


class PolicySpec(Described, Partial):
    """One entry of `policies`. What is None comes from the env or from the algorithm's config."""

    def __init__(
        self, policy_class: Any = None, observation_space: Any = None, action_space: Any = None, config: Any = None
    ) -> None:
        self.policy_class = policy_class
        self.config = config
        self.observation_space = observation_space
        self.action_space = action_space

    def __getitem__(self, index: int) -> Any:
        return (self.policy_class, self.observation_space, self.action_space, self.config)[index]

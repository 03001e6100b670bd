"""The settings of the algorithms that learn from a replay buffer."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from rollscope.config.facts import Fact
from rollscope.config.section import (
    AsSeveral,
    AsWord,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Real,
    Schedule,
    Section,
    Size,
)

# A return is followed one step at a time, so a slip such as 1e6 is refused.
_MAX_N_STEPS = 1000


class OffPolicyConfig(Section):
    """What the `sac` and `dqn` sections share."""

    lr: Schedule = 1e-3
    """Adam's learning rate, or a schedule."""
    minibatch: Size = 256
    """How many transitions each update draws from the replay buffer."""
    gamma: Fraction = 0.99
    """The discount factor."""
    n_steps: Annotated[Size, Field(le=_MAX_N_STEPS)] = 3
    """How many real rewards a target sums before it bootstraps."""
    buffer_steps: Annotated[Size, Field(ge=2)] = 1_000_000
    """How many observations the replay buffer holds. Each episode takes one more than it has steps."""
    warmup_steps: Count = 1000
    """How many agent steps are sampled before the first update."""
    updates_per_step: Positive = 1.0
    """How many updates are made for each agent step. It may be under 1."""
    scale_rewards: bool = True
    """Divide rewards by the mean size of those that are not zero, as measured before the first update."""
    prioritized: bool = False
    """Draw transitions more often the larger their last error was."""
    priority_alpha: NonNegative = 0.6
    """With prioritized: the power of a transition's last error that gives its chance of being drawn."""
    priority_beta: Fraction = 0.5
    """With prioritized: how much of the bias of those draws is undone, by weights in the loss."""
    max_grad_norm: Positive | None = None
    """Clip each network's gradient to this norm."""


class SACConfig(OffPolicyConfig):
    """Soft actor-critic, for Box actions with bounds: the `sac` section.

    Example:
        rs.Config(env="Pendulum-v1", algorithm="sac", sac={"updates_per_step": 2})
    """

    critic_hidden: Annotated[tuple[Size, ...] | None, AsSeveral, Fact.SEVERAL] = None
    """The sizes of each critic's hidden layers. The default is model.hidden, or 256 256 if that is empty or unused."""
    critic_activation: Annotated[Literal["tanh", "relu"] | None, AsWord] = None
    """The critics' activation. The default is model.activation, or relu if model.hidden is empty or unused."""
    critic_lr: Schedule | None = None
    """The critics' learning rate, if it is not lr."""
    temperature_lr: Schedule | None = None
    """The temperature's learning rate, if it is not lr."""
    tau: Annotated[Positive, Field(le=1)] = 0.005
    """How far the target critics move towards the critics each time."""
    target_every: Size = 1
    """How many updates pass between two such moves."""
    temperature: Positive = 0.1
    """The weight of the entropy at the start. It is then tuned."""
    target_entropy: Real | None = None
    """The entropy that the temperature is tuned for. The default is minus the number of actions."""


class DQNConfig(OffPolicyConfig):
    """Double, dueling Q-learning, for one Discrete action: the `dqn` section.

    Example:
        rs.Config(env="CartPole-v1", algorithm="dqn", dqn={"epsilon": [[0, 1], [50_000, 0.02]]})
    """

    lr: Schedule = 3e-4
    """Adam's learning rate, or a schedule."""
    minibatch: Size = 128
    """How many transitions each update draws from the replay buffer."""
    buffer_steps: Annotated[Size, Field(ge=2)] = 100_000
    """How many observations the replay buffer holds. Each episode takes one more than it has steps."""
    updates_per_step: Positive = 0.25
    """How many updates are made for each agent step. It may be under 1."""
    epsilon: Schedule = ((0, 1.0), (10_000, 0.05))
    """The chance of a random legal action in training, or a schedule."""
    target_every: Size = 64
    """Copy the network to its target every this many updates."""
    tau: Annotated[Positive, Field(le=1)] = 1.0
    """How far the target network moves each time. With 1 it becomes a copy."""
    double: bool = True
    """Let the network pick the next action, and its target value it. Otherwise the target does both."""
    huber_limit: Positive | None = 100.0
    """The loss is the squared error up to this size, in scaled rewards, and grows linearly beyond."""
    adam_eps: Positive = 1e-8
    """Adam's epsilon."""
    max_grad_norm: Positive | None = 10.0
    """Clip the gradient to this norm."""

    @field_validator("epsilon")
    @classmethod
    def _check_is_a_chance(cls, epsilon: Schedule) -> Schedule:
        values = [value for _, value in epsilon] if isinstance(epsilon, tuple) else [epsilon]
        if max(values) > 1:
            raise ValueError(f"should be a chance from 0 to 1, not {max(values):g}")
        return epsilon

"""The settings of networks and of learning."""

from typing import Annotated, Any, Literal

from rollscope.config.facts import Fact
from rollscope.config.section import AsSeveral, AsWord, Code, Fraction, Positive, Real, Schedule, Section, Size, Weight

_Previous = Annotated[Literal["action", "reward"], AsWord]


class ModelConfig(Section):
    """The network of a learned policy."""

    hidden: Annotated[tuple[Size, ...], AsSeveral, Fact.SEVERAL, Fact.WEIGHTS] = (64, 64)
    """Layer sizes."""
    activation: Annotated[Literal["tanh", "relu"], AsWord, Fact.WEIGHTS] = "tanh"
    """tanh or relu."""
    share_layers: Annotated[bool, Fact.WEIGHTS] = False
    """Let the policy and the value use the same hidden layers."""
    recurrent: Annotated[bool, Fact.WEIGHTS] = False
    """Add an LSTM."""
    memory: Annotated[Size, Fact.WEIGHTS] = 64
    """The LSTM's size."""
    sequence_length: Size = 16
    """Steps that gradients flow back through, in a recurrent network."""
    previous: Annotated[tuple[_Previous, ...], AsSeveral, Fact.SEVERAL, Fact.WEIGHTS] = ()
    """Also show the network the agent's previous action, its reward, or both."""
    conv: Annotated[tuple[tuple[Size, Size, Size], ...] | None, Fact.WEIGHTS] = None
    """[channels, kernel, stride] for each convolution. The default suits the image's size."""
    module: Code = None
    """Your own torch module: a class, a factory or an instance."""
    module_config: Annotated[dict[str, Any], Fact.DATA] = {}
    """Keyword arguments for the module."""
    normalize_obs: Annotated[bool, Fact.WEIGHTS] = True
    """Standardise Box observations by their running mean and deviation."""
    scale_actions: Annotated[bool, Fact.WEIGHTS] = True
    """Map -1..1 onto the bounds of a Box action."""
    log_std: Real = 0.0
    """The first log deviation of Box actions."""
    state_dependent_std: Annotated[bool, Fact.WEIGHTS] = False
    """Compute that deviation from the observation."""
    action_masks: bool = True
    """Obey action_mask in observations and infos."""


class PPOConfig(Section):
    """Proximal policy optimisation."""

    lr: Schedule = 1e-3
    """Adam's learning rate, or a schedule."""
    epochs: Size = 10
    """Passes over each batch."""
    minibatch: Size = 256
    """Rows in one gradient step."""
    gamma: Fraction = 0.99
    """The discount."""
    # With the usual 0.95, about one CartPole run in twenty unlearns the task, by drifting slowly off the track.
    gae_lambda: Fraction = 0.98
    """The decay of generalised advantage estimation."""
    clip: Schedule = 0.2
    """How far a probability ratio may move from 1, or a schedule."""
    entropy: Schedule = 0.0
    """The entropy bonus, or a schedule."""
    scale_rewards: bool = True
    """Divide rewards by the running deviation of the discounted return."""
    normalize_advantages: Annotated[Literal["minibatch", "batch", "off"], AsWord] = "minibatch"
    """Standardise advantages by minibatch, by batch, or not (off)."""
    value_weight: Weight = 0.5
    """The weight of the squared value error."""
    value_clip: Positive | None = None
    """How far a value may move from its sampled estimate and still lower the loss."""
    value_loss_cap: Positive | None = None
    """A ceiling on each row's squared value error."""
    kl_penalty: Weight = 0.0
    """The weight of the KL divergence from the sampling policy."""
    kl_target: Positive | None = None
    """Adapt kl_penalty to hold the divergence near this."""
    kl_stop: Positive | None = None
    """End an update once the divergence passes this."""
    max_grad_norm: Positive | None = 0.5
    """Clip the gradient to this norm."""
    adam_eps: Positive = 1e-5
    """Adam's epsilon."""

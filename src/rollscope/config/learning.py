"""The settings of networks and of learning."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from rollscope.config.facts import Fact
from rollscope.config.section import AsSeveral, AsWord, Code, Fraction, Positive, Real, Schedule, Section, Size, Weight

_Previous = Annotated[Literal["action", "reward"], AsWord]
INPUT_KINDS = ("vector", "image", "channels_first", "channels_last", "raw", "ignore")


def _inputs(value: Any) -> Any:
    """Take one kind of input, or a table of them. Nested tables become dotted names."""
    if isinstance(value, Mapping):
        by_name = {}
        for name, each in value.items():
            inner = _inputs(each)
            if isinstance(inner, dict):
                by_name.update({f"{name}.{rest}": kind for rest, kind in inner.items()})
            elif inner is not None:
                by_name[str(name)] = inner
        return by_name
    kind = value.strip().lower() if isinstance(value, str) else value
    if kind is not None and kind not in INPUT_KINDS:
        raise ValueError(f"should be one of {', '.join(INPUT_KINDS)}, or a table of those by field, not {kind!r}")
    return kind


class ModelConfig(Section):
    """The network of a learned policy."""

    inputs: Annotated[str | dict[str, str] | None, BeforeValidator(_inputs), Fact.WEIGHTS] = None
    """How the observation, or each field by name, is fed: vector, image, raw or ignore. The default is found."""
    guess_inputs: Annotated[bool, Fact.WEIGHTS] = True
    """Find pictures of any dtype or stacking, and ids for a module. If off, only one uint8 picture is an image."""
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
    train_mode: bool = False
    """Update the module in training mode, though it samples in evaluation mode."""
    normalize_obs: Annotated[bool, Fact.WEIGHTS] = True
    """Standardise Box observations by their running mean and deviation."""
    robust_normalizer: Annotated[bool, Fact.WEIGHTS] = True
    """Make that independent of units, and safe from outliers and from features that were constant."""
    scale_actions: Annotated[bool, Fact.WEIGHTS] = True
    """Map -1..1 onto the bounds of a Box action."""
    shift_actions: Annotated[bool, Fact.WEIGHTS] = True
    """With scale_actions, start a Box action that is bounded on one side inside that bound."""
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
    """Adapt kl_penalty, from 1 if it is not set, to hold the divergence near this."""
    kl_stop: Positive | None = None
    """End an update once the divergence passes this."""
    kl_limit: Positive | None = 0.1
    """Shorten an update that moves the policy further than this, and take smaller steps for a while."""
    idle_batches: Size | None = 8
    """Rest the policy after this many batches in a row in which nothing failed and all actions earned the same."""
    max_grad_norm: Positive | None = 0.5
    """Clip the gradient to this norm."""
    adam_eps: Positive = 1e-5
    """Adam's epsilon."""

"""The settings of networks and of learning."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from rollscope.config.facts import Fact
from rollscope.config.section import (
    AsSeveral,
    AsWord,
    Code,
    Fraction,
    NonNegative,
    Positive,
    Real,
    Schedule,
    Section,
    Size,
)

INPUT_KINDS = ("vector", "image", "channels_first", "channels_last", "raw", "ignore")

_PreviousInput = Annotated[Literal["action", "reward"], AsWord]


def _read_inputs(value: object) -> str | dict[str, str] | None:
    """Take one of `INPUT_KINDS` for the whole observation, or a table of them by field."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        return _read_inputs_by_field(value)
    word = value.strip().lower() if isinstance(value, str) else value
    if word not in INPUT_KINDS:
        raise ValueError(f"should be one of {', '.join(INPUT_KINDS)}, or a table of those by field, not {word!r}")
    return str(word)


def _read_inputs_by_field(table: Mapping[object, object]) -> dict[str, str]:
    """Flatten nested tables to dotted names, so that `{"arm": {"0": "raw"}}` becomes `{"arm.0": "raw"}`."""
    by_field = {}
    for name, value in table.items():
        inputs = _read_inputs(value)
        if isinstance(inputs, dict):
            for inner_name, input_kind in inputs.items():
                by_field[f"{name}.{inner_name}"] = input_kind
        elif inputs is not None:
            by_field[str(name)] = inputs
    return by_field


def _read_critic(value: object) -> str | tuple[str, ...]:
    """Take "own" or "state", or the names of fields. A field that is called "state" must be in a list."""
    if isinstance(value, str):
        word = value.strip().lower()
        return word if word in ("own", "state") else (value.strip(),)
    if isinstance(value, list | tuple) and all(isinstance(name, str | int) for name in value):
        return tuple(str(name).strip() for name in value) or "own"
    raise ValueError("should be own, state, or a list of the observation's fields")


class ModelConfig(Section):
    """The network of a learned policy: the `model` section.

    By default it is an MLP that runs in NumPy. An image observation, `recurrent` or `module` makes it a torch network.
    Most of these settings cannot change on a resume, since saved weights depend on them.

    Example:
        rs.Config(env="CartPole-v1", model={"hidden": [256, 256], "activation": "relu"})
    """

    inputs: Annotated[str | dict[str, str] | None, BeforeValidator(_read_inputs), Fact.WEIGHTS] = None
    """How the observation, or each field by name, is fed: vector, image, raw or ignore. The default suits its space."""
    guess_inputs: Annotated[bool, Fact.WEIGHTS] = True
    """Recognise float and stacked images, and integer ids for your module. If off, only uint8 images are recognised."""
    hidden: Annotated[tuple[Size, ...], AsSeveral, Fact.SEVERAL, Fact.WEIGHTS] = (64, 64)
    """The sizes of the hidden layers. With sac or dqn the default is 256 256."""
    activation: Annotated[Literal["tanh", "relu"], AsWord, Fact.WEIGHTS] = "tanh"
    """The activation function: tanh or relu. With sac or dqn the default is relu."""
    share_layers: Annotated[bool, Fact.WEIGHTS] = False
    """Let the policy and the value use the same hidden layers. With sac or dqn the default is true."""
    critic: Annotated[str | tuple[str, ...], BeforeValidator(_read_critic), Fact.SEVERAL, Fact.WEIGHTS] = "own"
    """What PPO's value sees: own (the agent's observation), state (the env's too), or fields that only it gets."""
    recurrent: Annotated[bool, Fact.WEIGHTS] = False
    """Add an LSTM, which gives the policy a memory."""
    memory: Annotated[Size, Fact.WEIGHTS] = 64
    """The size of the LSTM's state."""
    sequence_length: Size = 16
    """How many steps gradients flow back through, in a recurrent network."""
    previous: Annotated[tuple[_PreviousInput, ...], AsSeveral, Fact.SEVERAL, Fact.WEIGHTS] = ()
    """Also show the network the agent's previous action, its reward, or both."""
    conv: Annotated[tuple[tuple[Size, Size, Size], ...] | None, Fact.WEIGHTS] = None
    """[channels, kernel, stride] for each convolution. The default suits the image's size."""
    module: Code = None
    """Your own torch module, in place of the built-in network: a class, a factory or an instance."""
    module_config: Annotated[dict[str, Any], Fact.DATA] = {}
    """Keyword arguments for the module."""
    train_mode: bool = False
    """Put the module in torch's training mode for updates. It always samples in evaluation mode."""
    precision: Annotated[Literal["float32", "bfloat16"], AsWord] = "float32"
    """What a torch network computes in: float32, or bfloat16, which is faster where the processor has it."""
    normalize_obs: Annotated[bool, Fact.WEIGHTS] = True
    """Standardise Box observations by their running mean and standard deviation."""
    robust_normalizer: Annotated[bool, Fact.WEIGHTS] = True
    """Make normalize_obs independent of units, and safe from outliers and from features that were constant."""
    scale_actions: Annotated[bool, Fact.WEIGHTS] = True
    """Map the network's -1 to 1 onto the bounds of a Box action."""
    shift_actions: Annotated[bool, Fact.WEIGHTS] = True
    """With scale_actions, start a Box action that is bounded on one side inside that bound."""
    log_std: Real = 0.0
    """The initial log standard deviation of Box actions."""
    state_dependent_std: Annotated[bool, Fact.WEIGHTS] = False
    """Compute the standard deviation of Box actions from the observation. With sac the default is true."""
    action_masks: bool = True
    """Choose only among the actions that an action_mask in the observation or the info allows."""


class PPOConfig(Section):
    """Proximal policy optimisation: the `ppo` section.

    `lr`, `clip` and `entropy` each take a number or a schedule. A schedule is a list of `[env_steps, value]` points,
    and is linear between them and constant outside them.

    Example:
        rs.Config(env="CartPole-v1", ppo={"lr": [[0, 1e-3], [1e6, 0]], "epochs": 4})
    """

    lr: Schedule = 1e-3
    """Adam's learning rate, or a schedule."""
    epochs: Size = 10
    """How many passes an update makes over its batch."""
    minibatch: Size = 256
    """The most agent steps in one minibatch."""
    gamma: Fraction = 0.99
    """The discount factor."""
    # With the usual 0.95, about one CartPole run in twenty unlearns the task, by drifting slowly off the track.
    gae_lambda: Fraction = 0.98
    """The decay of generalised advantage estimation."""
    clip: Schedule = 0.2
    """How far a probability ratio may move from 1, or a schedule."""
    entropy: Schedule = 0.0
    """The weight of the entropy bonus, or a schedule."""
    scale_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    normalize_advantages: Annotated[Literal["minibatch", "batch", "off"], AsWord] = "minibatch"
    """Standardise advantages over each minibatch, over the whole batch, or not at all (off)."""
    value_weight: NonNegative = 0.5
    """The weight of the squared value error in the loss."""
    value_clip: Positive | None = None
    """How far a value may move from its sampled estimate and still lower the loss."""
    value_loss_cap: Positive | None = None
    """A ceiling on each step's squared value error."""
    kl_penalty: NonNegative = 0.0
    """The weight of a penalty on the KL divergence from the policy that sampled the batch."""
    kl_target: Positive | None = None
    """Adapt kl_penalty to hold the KL divergence near this. The penalty starts at 1 unless it is set."""
    kl_stop: Positive | None = None
    """End an update early once a minibatch's KL divergence passes this."""
    kl_limit: Positive | None = 0.1
    """Pull back an update whose KL divergence passes this, and take smaller steps for a while."""
    idle_batches: Size | None = 8
    """Count advantages as zero after this many batches in a row in which nothing failed and all actions paid alike."""
    max_grad_norm: Positive | None = 0.5
    """Clip the gradient to this norm."""
    adam_eps: Positive = 1e-5
    """Adam's epsilon."""

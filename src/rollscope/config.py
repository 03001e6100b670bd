"""The settings: one validated tree, with the same names in Python, TOML and flags."""

import itertools
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from rollscope.errors import ConfigError, brief, suggest
from rollscope.references import Missing
from rollscope.seeds import EVALUATION_SEEDS


def _number(value: Any) -> Any:
    """Take numbers as people type them: in quotes, with underscores, or as 1e5 where a count is meant."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for kind in (int, float):
            try:
                return kind(value)
            except ValueError:
                continue
    return value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _several(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple | set | range) else [value]


def _code(value: Any) -> Any:
    if value is None or callable(value) or isinstance(value, str | Missing):
        return value
    raise ValueError("should be a function, a class, or a string such as 'file.py:name'")


def _schedule(value: Any) -> Any:
    try:
        if isinstance(value, list | tuple):
            points = tuple((float(_number(step)), float(_number(rate))) for step, rate in value)
        else:
            points = ((0.0, float(_number(value))),)
    except (TypeError, ValueError):
        raise ValueError("should be a number, or [env_steps, value] pairs such as [[0, 1e-3], [1e6, 0]]") from None
    if not points or any(not 0 <= number < float("inf") for point in points for number in point):
        raise ValueError("should hold finite numbers that are not negative")
    if any(a[0] >= b[0] for a, b in itertools.pairwise(points)):
        raise ValueError("should have its env steps in rising order")
    return points if isinstance(value, list | tuple) else points[0][1]


def _info_keys(value: Any) -> Any:
    return value if isinstance(value, Mapping) else dict.fromkeys(_several(value), "mean")


_Number, _Word, _Several = BeforeValidator(_number), BeforeValidator(_word), BeforeValidator(_several)
Count = Annotated[int, Field(ge=0), _Number]
Size = Annotated[int, Field(ge=1), _Number]
Real = Annotated[float, Field(allow_inf_nan=False), _Number]
Positive = Annotated[Real, Field(gt=0)]
Weight = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Code = Annotated[Any, BeforeValidator(_code)]
Schedule = Annotated[float | tuple[tuple[float, float], ...], BeforeValidator(_schedule)]
Direction = Annotated[Literal["max", "min"], _Word]
Reduce = Annotated[Literal["mean", "sum", "min", "max", "last"], _Word]


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


class Section(BaseModel):
    """Frozen settings that refuse unknown names and report every fault at once."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise ConfigError("\n".join(_explain(type(self), fault) for fault in error.errors())) from None

    # Without this mark pydantic calls __init__ for nested sections, and their faults lose their paths.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some settings changed. A dict given for a section changes only the keys it holds."""
        settings = {name: getattr(self, name) for name in self.model_fields_set}
        for name, value in changes.items():
            current = getattr(self, name) if name in type(self).model_fields else None
            if isinstance(current, Section) and isinstance(value, Mapping):
                value = {**{key: getattr(current, key) for key in current.model_fields_set}, **value}
            settings[name] = value
        return type(self)(**settings)


def setting_names(section: type[Section]) -> list[str]:
    """Return the dotted name of every section and setting."""
    names = []
    for name, field in section.model_fields.items():
        names.append(name)
        if isinstance(field.default_factory, type) and issubclass(field.default_factory, Section):
            names += [f"{name}.{inner}" for inner in setting_names(field.default_factory)]
    return names


def _explain(section: type[Section], fault: Mapping[str, Any]) -> str:
    path = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        names, (parent, _, leaf) = setting_names(section), path.rpartition(".")
        moved = [name for name in names if name.rpartition(".")[2] == leaf.lower()]
        beside = [name for name in names if name.rpartition(".")[0] == parent]
        hint = suggest(path, moved) if len(moved) > 1 else f"Did you mean {moved[0]!r}?" if moved else ""
        return f"There is no setting {path!r}. {hint or suggest(path, beside)}"
    if fault["type"] == "missing":
        return f"The setting {path!r} is required."
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "model_type":
        message = "is a section, and takes a table or dict of settings"
    if isinstance(fault["input"], Mapping) and fault["type"] == "value_error":
        return f"{path}: {message}" if path else message
    return f"{path} {message}; it is {brief(fault['input'])}."


class RolloutConfig(Section):
    """How experience is sampled."""

    envs: Size = 16
    """Env copies in all."""
    batch_steps: Size = 2048
    """Env steps an iteration, in all."""
    fragment_steps: Size | None = None
    """Cut each env's share of a batch every this many steps, which bounds how far advantages look ahead."""
    whole_episodes: bool = False
    """Sample on until every open episode has ended."""
    max_episode_steps: Size | None = None
    """Truncate episodes at this length."""
    reseed: bool = True
    """Give each episode its own seed, so that it can be replayed. False seeds only the first reset."""
    workers: Count = 0
    """Worker processes. 0 samples in this process."""
    backend: Annotated[Literal["local", "ray"], _Word] = "local"
    """Where workers run: local or ray."""
    ray_address: str | None = None
    """The Ray cluster to join, unless Ray is already initialised."""
    resources: dict[str, Weight] = {}
    """Ray resources for each worker, such as CPU and GPU. The default is one CPU."""
    remote_envs: bool = False
    """Run each env copy in its own process, and step whichever are ready."""
    timeout_s: Positive | None = None
    """The limit on one env call."""
    max_restarts: Count = 0
    """How many failed envs and workers a run may rebuild."""

    @model_validator(mode="after")
    def _workers_have_work(self) -> Self:
        if self.workers > self.envs:
            raise ValueError(f"{self.workers} workers need an env each, but envs is {self.envs}. Raise rollout.envs.")
        return self


class ModelConfig(Section):
    """The network of a learned policy."""

    hidden: Annotated[tuple[Size, ...], _Several] = (64, 64)
    """Layer sizes."""
    activation: Annotated[Literal["tanh", "relu"], _Word] = "tanh"
    """tanh or relu."""
    share_layers: bool = False
    """Let the policy and the value use the same hidden layers."""
    recurrent: bool = False
    """Add an LSTM."""
    memory: Size = 64
    """The LSTM's size."""
    sequence_length: Size = 16
    """Steps that gradients flow back through, in a recurrent network."""
    conv: tuple[tuple[Size, Size, Size], ...] | None = None
    """[channels, kernel, stride] for each convolution. The default suits the image's size."""
    module: Code = None
    """Your own torch module: a class, a factory or an instance."""
    module_config: dict[str, Any] = {}
    """Keyword arguments for the module."""
    normalize_obs: bool = True
    """Standardise Box observations by their running mean and deviation."""
    scale_actions: bool = True
    """Map -1..1 onto the bounds of a Box action."""
    log_std: Real = 0.0
    """The first log deviation of Box actions."""
    state_dependent_std: bool = False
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
    gae_lambda: Fraction = 0.95
    """The decay of generalised advantage estimation."""
    clip: Schedule = 0.2
    """How far a probability ratio may move from 1, or a schedule."""
    entropy: Schedule = 0.0
    """The entropy bonus, or a schedule."""
    scale_rewards: bool = True
    """Divide rewards by the running deviation of the discounted return."""
    normalize_advantages: Annotated[Literal["minibatch", "batch", "off"], _Word] = "minibatch"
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


class StopConfig(Section):
    """When `fit` ends: at the first limit reached."""

    env_steps: Size | None = None
    """Lifetime env steps."""
    iterations: Size | None = None
    """Lifetime iterations."""
    seconds: Positive | None = None
    """Lifetime seconds of training."""
    metric: str | None = None
    """A result key to watch."""
    at: Real | None = None
    """The value of that key which ends the run."""
    mode: Direction = "max"
    """max stops at or above it, min at or below."""

    @model_validator(mode="after")
    def _metric_has_mark(self) -> Self:
        if (self.metric is None) != (self.at is None):
            raise ValueError("set stop.metric and stop.at together.")
        return self


class MetricsConfig(Section):
    """What is logged without a callback."""

    info_keys: Annotated[dict[str, Reduce], BeforeValidator(_info_keys)] = {}
    """Keys of info to average over each episode, or a table of key to mean, sum, min, max or last."""
    max_agents: Count = 32
    """How many agents get result keys of their own."""


class EvaluationConfig(Section):
    """Scoring on fixed seeds, alone or against baselines."""

    every: Count = 0
    """Evaluate every N iterations. 0 evaluates only on demand."""
    episodes: Count = 10
    """Episodes in one evaluation."""
    seed: Annotated[Count, Field(lt=EVALUATION_SEEDS // 2)] = 0
    """The first episode's seed; the rest count up from it."""
    sample: bool = False
    """Sample actions instead of acting greedily."""
    max_steps: Size = 10_000
    """Cut an episode off at this length."""
    env_config: dict[str, Any] = {}
    """Changes to env_config for evaluation."""
    baselines: dict[str, Any] = {}
    """Name to "random", a function of the observation, or a run or checkpoint."""
    baseline_agents: Any = None
    """The agents that a baseline plays: a list, or a function of the agent. The default is all that learn."""
    lower_is_better: Annotated[tuple[str, ...], _Several] = ()
    """Metrics for which the lower value wins."""
    function: Code = None
    """A function of the trainer that returns a dict of your own metrics."""


class VideoConfig(Section):
    """Recording episodes."""

    every: Count = 0
    """Record every N iterations. 0 records nothing."""
    episodes: Size = 1
    """Episodes to record each time."""
    source: Annotated[Literal["evaluation", "training"], _Word] = "evaluation"
    """evaluation or training."""
    workers: Annotated[tuple[Count, ...] | None, _Several] = None
    """Record training episodes only on these workers."""
    envs: Annotated[tuple[Count, ...] | None, _Several] = None
    """Record training episodes only in these envs."""
    scale: Annotated[Real, Field(gt=0, le=8)] = 1.0
    """Resize frames by this factor."""
    fps: Annotated[Real, Field(ge=0.1, le=240)] | None = None
    """Frames a second. The default is the env's render_fps, or 30."""
    format: Annotated[Literal["mp4", "webm"], _Word] = "mp4"
    """mp4 (H.264) or webm (VP9)."""


class ReplayConfig(Section):
    """Which episodes can be rendered afterwards."""

    keep: Annotated[Literal["extremes", "all", "none"], _Word] = "extremes"
    """extremes (each iteration's best and worst, and all evaluation episodes), all or none."""


class StepLogConfig(Section):
    """Every step of some episodes, as JSON lines."""

    every: Count = 0
    """Log every Nth episode. 0 logs none."""
    outputs: bool = False
    """Add the network's outputs to each row."""


class CheckpointConfig(Section):
    """Saving."""

    every: Count = 10
    """Save every N iterations. 0 turns that off."""
    keep: Size = 3
    """How many to keep: the best by best_by, plus the latest; without best_by, the latest."""
    best_by: str | None = None
    """The result key that ranks checkpoints."""
    mode: Direction = "max"
    """Whether the max or the min of that key is best."""
    at_end: bool = True
    """Save when training ends."""


class Learned(Section):
    """A policy that is trained. `model` and `ppo` hold its changes to those sections."""

    model: dict[str, Any] | ModelConfig = {}
    ppo: dict[str, Any] | PPOConfig = {}
    observation_space: Any = None
    action_space: Any = None


class Scripted(Section):
    """A fixed policy: a function of the observation that may also name `agent`, `info` and `episode`."""

    function: Code

    def __init__(self, function: Any = None, **settings: Any) -> None:
        super().__init__(function=function, **settings)


class Frozen(Section):
    """A trained policy from a run or checkpoint, which acts but does not learn."""

    path: Path
    policy: str | None = None
    sample: bool = False

    def __init__(self, path: Any = None, **settings: Any) -> None:
        super().__init__(path=path, **settings)


def _policy(value: Any) -> Any:
    """Tell a table's kind of policy by its keys, as TOML has no classes."""
    if isinstance(value, Mapping):
        return (Scripted if "function" in value else Frozen if "path" in value else Learned)(**value)
    if isinstance(value, Learned | Scripted | Frozen):
        return value
    raise ValueError("should be rs.Learned(), rs.Scripted(function) or rs.Frozen(path)")


def _env(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip()
    if callable(value) or isinstance(value, Missing) or hasattr(value, "entry_point"):
        return value
    raise ValueError("should be an id, a class or a function that makes an env, since several copies are made")


class Config(Section):
    """Everything about a run. A section takes a dict or its own class."""

    env: Annotated[Any, BeforeValidator(_env)]
    """A registered id, a class, a factory, module:name or file.py:name."""
    env_config: dict[str, Any] = {}
    """Keyword arguments for the env."""
    agent_groups: dict[str, tuple[Hashable, ...]] = {}
    """Name to the agents that act as one."""
    algorithm: Annotated[Literal["ppo"], _Word] = "ppo"
    """The learning algorithm."""
    seed: Count = 0
    """Decides the first weights, every episode's seed and all sampling."""
    run_dir: Path | None = None
    """The run folder. The default is a new one under runs/."""
    callbacks: Annotated[tuple[Any, ...], _Several] = ()
    """Callbacks, which run in this order."""
    loggers: Annotated[tuple[Any, ...], _Several] = ()
    """Further places that results go to."""
    device: Annotated[str, _Word, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """Where torch networks run: auto, cpu, cuda or mps."""
    progress: bool = True
    """Show progress in the terminal."""
    policies: dict[str, Annotated[Any, BeforeValidator(_policy)]] = {}
    """Policy id to Learned, Scripted or Frozen. By default agents with equal spaces share one learned policy."""
    policy_for: Code = None
    """A function of the agent and the episode that returns a policy id."""
    rollout: RolloutConfig = Field(default_factory=RolloutConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    ppo: PPOConfig = Field(default_factory=PPOConfig)
    stop: StopConfig = Field(default_factory=StopConfig)
    metrics: MetricsConfig = Field(default_factory=MetricsConfig)
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    video: VideoConfig = Field(default_factory=VideoConfig)
    replay: ReplayConfig = Field(default_factory=ReplayConfig)
    step_log: StepLogConfig = Field(default_factory=StepLogConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)

    @model_validator(mode="after")
    def _policies_are_usable(self) -> Self:
        if self.policy_for is not None and not self.policies:
            raise ValueError("policy_for needs policies to pick from, such as policies={'a': rs.Learned()}.")
        for policy in self.policies:
            self.model_for(policy)
            self.ppo_for(policy)
        return self

    def evaluation_env_config(self, evaluation: EvaluationConfig) -> dict[str, Any]:
        """Return `env_config` with an evaluation's changes."""
        return merge(self.env_config, evaluation.env_config)

    def model_for(self, policy: str) -> ModelConfig:
        """Return the `model` section with one policy's changes."""
        return self.model.replace(**self._changes(policy, "model"))

    def ppo_for(self, policy: str) -> PPOConfig:
        """Return the `ppo` section with one policy's changes."""
        return self.ppo.replace(**self._changes(policy, "ppo"))

    def _changes(self, policy: str, section: str) -> dict[str, Any]:
        changes = getattr(self.policies.get(policy), section, {})
        if isinstance(changes, Section):
            return {name: getattr(changes, name) for name in changes.model_fields_set}
        return changes

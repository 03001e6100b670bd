"""`Config` and its sections."""

import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rollscope.config.facts import Entries, Fact
from rollscope.config.learning import ModelConfig, PPOConfig
from rollscope.config.section import (
    AsSeveral,
    AsWord,
    Code,
    Count,
    Direction,
    Positive,
    Real,
    Reduce,
    Section,
    Size,
    Weight,
    merge,
    reduction_by_key,
)
from rollscope.utils.imports import Missing
from rollscope.utils.seeding import EVALUATION_SEEDS

# Far above what any run uses, so that a slip such as 1e9 is refused before it fills the memory.
MAX_ENVS = 100_000
MAX_EPISODES = 1_000_000


class RolloutConfig(Section):
    """How experience is sampled."""

    envs: Annotated[Size, Field(le=MAX_ENVS), Fact.TRAINING] = 16
    """Env copies in all."""
    batch_steps: Annotated[Size, Fact.TRAINING] = 2048
    """Steps an iteration, in all."""
    batch_unit: Annotated[Literal["env_steps", "agent_steps"], AsWord, Fact.TRAINING] = "env_steps"
    """What batch_steps and fragment_steps count: env_steps or agent_steps."""
    fragment_steps: Annotated[Size | None, Fact.TRAINING] = None
    """Cut each env's share of a batch every this many steps, which bounds how far advantages look ahead."""
    whole_episodes: Annotated[bool, Fact.TRAINING] = False
    """Sample on until every open episode has ended."""
    max_episode_steps: Annotated[Size | None, Fact.TASK] = None
    """Truncate episodes at this length."""
    reseed: Annotated[bool, Fact.TRAINING] = True
    """Give each episode its own seed, so that it can be replayed. False seeds only the first reset."""
    workers: Count = 0
    """Worker processes. 0 samples in this process."""
    backend: Annotated[Literal["local", "ray"], AsWord] = "local"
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


class StopConfig(Section):
    """When `fit` ends: at the first limit reached."""

    env_steps: Annotated[Size | None, Fact.LIMIT] = None
    """Lifetime env steps."""
    iterations: Annotated[Size | None, Fact.LIMIT] = None
    """Lifetime iterations."""
    seconds: Annotated[Positive | None, Fact.LIMIT] = None
    """Lifetime seconds of training."""
    metric: Annotated[str | None, Fact.LIMIT] = None
    """A result key to watch."""
    at: Annotated[Real | None, Fact.LIMIT] = None
    """The value of that key which ends the run."""
    patience: Annotated[Size | None, Fact.LIMIT] = None
    """Stop after this many values of that key without a better one."""
    mode: Direction | None = None
    """Whether the max or the min of that key is best. The default is max, unless evaluation.lower_is_better has it."""

    @model_validator(mode="after")
    def _metric_has_mark(self) -> Self:
        if (self.metric is None) != (self.at is None and self.patience is None):
            raise ValueError("set stop.metric together with stop.at, stop.patience or both.")
        return self


class MetricsConfig(Section):
    """What is logged without a callback."""

    info_keys: Annotated[dict[str, Reduce], BeforeValidator(reduction_by_key), Fact.SEVERAL] = {}
    """Keys of info to average over each episode, or a table of key to mean, sum, min, max or last."""
    max_agents: Count = 32
    """How many agents get result keys of their own."""


def _suites(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    for name in value:
        if not re.fullmatch(r"[\w.-]+", str(name)) or name in ("return", "length", "vs", "policy", "agent"):
            raise ValueError(
                f"cannot have a suite named {name!r}. Use letters, digits, _ . and -, and no metric's name."
            )
    # None removes a suite from a saved run.
    return {name: changes for name, changes in value.items() if changes is not None}


class EvaluationConfig(Section):
    """Scoring on fixed seeds, alone or against baselines."""

    every: Annotated[Count, Fact.TRAINING] = 0
    """Evaluate every N iterations. 0 evaluates only on demand."""
    episodes: Annotated[Count, Field(le=MAX_EPISODES), Fact.SCORING] = 10
    """Episodes in one evaluation."""
    seed: Annotated[Count, Field(lt=EVALUATION_SEEDS - MAX_EPISODES), Fact.SCORING] = 0
    """The first episode's seed; the rest count up from it."""
    sample: Annotated[bool, Fact.SCORING] = False
    """Sample actions instead of acting greedily."""
    max_steps: Annotated[Size, Fact.SCORING] = 10_000
    """Cut an episode off at this length."""
    env_config: Annotated[dict[str, Any], Fact.DATA, Fact.SCORING] = {}
    """Changes to env_config for evaluation."""
    suites: Annotated[dict[str, dict[str, Any]], BeforeValidator(_suites), Fact.DATA] = {}
    """Name to further changes to env_config. Each is scored too, under eval/<name>/."""
    envs: Annotated[Literal["separate", "training"], AsWord, Fact.SCORING] = "separate"
    """Where episodes are played: in separate envs, or in the training ones, if only one copy can exist."""
    baselines: Annotated[dict[str, Any], Fact.CODE, Fact.PATH, Fact.COMPARISON] = {}
    """Name to "random", a function of the observation, or a run or checkpoint."""
    baseline_agents: Annotated[Any, Fact.CODE, Fact.IDS, Fact.SEVERAL, Fact.COMPARISON] = None
    """The agents that a baseline plays: a list, or a function of the agent. The default is all that learn."""
    lower_is_better: Annotated[tuple[str, ...], AsSeveral, Fact.SEVERAL] = ()
    """Metrics for which the lower value wins."""
    higher_is_better: Annotated[tuple[str, ...], AsSeveral, Fact.SEVERAL] = ()
    """Your own metrics for which the higher value wins. One that is in neither list gets no verdict."""
    function: Annotated[Code, Fact.SCORING] = None
    """A function of the trainer that returns a dict of your own metrics."""

    @model_validator(mode="after")
    def _can_be_followed(self) -> Self:
        if self.envs == "training" and (self.env_config or self.suites):
            raise ValueError("a training env cannot take another env_config or suites. Leave envs at 'separate'.")
        if both := set(self.lower_is_better) & set(self.higher_is_better):
            raise ValueError(f"{min(both)!r} is in both lower_is_better and higher_is_better.")
        return self


class VideoConfig(Section):
    """Recording episodes."""

    every: Annotated[Count, Fact.TRAINING] = 0
    """Record every N iterations. 0 records nothing."""
    episodes: Annotated[Size, Field(le=MAX_EPISODES)] = 1
    """Episodes to record each time."""
    source: Annotated[Literal["evaluation", "training"], AsWord, Fact.TRAINING] = "evaluation"
    """evaluation or training."""
    workers: Annotated[tuple[Count, ...] | None, AsSeveral, Fact.SEVERAL] = None
    """Record training episodes only on these workers."""
    envs: Annotated[tuple[Count, ...] | None, AsSeveral, Fact.SEVERAL] = None
    """Record training episodes only in these envs."""
    scale: Annotated[Real, Field(gt=0, le=8)] = 1.0
    """Resize frames by this factor."""
    fps: Annotated[Real, Field(ge=0.1, le=240)] | None = None
    """Frames a second. The default is the env's render_fps, or 30."""
    format: Annotated[Literal["mp4", "webm"], AsWord] = "mp4"
    """mp4 (H.264) or webm (VP9)."""


class ReplayConfig(Section):
    """Which episodes can be rendered afterwards."""

    keep: Annotated[Literal["extremes", "all", "none"], AsWord] = "extremes"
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
    seconds: Weight = 300.0
    """The longest time between checkpoints. 0 turns that off."""
    keep: Size = 3
    """How many to keep: the best by best_by, plus the latest; without best_by, the latest."""
    best_by: str | None = None
    """The result key that ranks checkpoints."""
    mode: Direction | None = None
    """Whether the max or the min of that key is best. The default is max, unless evaluation.lower_is_better has it."""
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

    function: Annotated[Code, Fact.TASK]

    def __init__(self, function: Any = None, **settings: Any) -> None:
        super().__init__(function=function, **settings)


class Frozen(Section):
    """A trained policy from a run or checkpoint, which acts but does not learn."""

    path: Annotated[Path, Fact.PATH, Fact.TASK]
    policy: Annotated[str | None, Fact.TASK] = None
    sample: Annotated[bool, Fact.TASK] = False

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

    env: Annotated[Any, BeforeValidator(_env), Fact.CODE, Fact.TASK]
    """A registered id, a class, a factory, module:name or file.py:name."""
    env_config: Annotated[dict[str, Any], Fact.DATA, Fact.TASK] = {}
    """Keyword arguments for the env."""
    preset: Annotated[Literal["atari"] | None, AsWord, Fact.TASK] = None
    """The usual preprocessing of a family of envs: atari."""
    wrappers: Annotated[tuple[Any, ...], AsSeveral, Fact.SEVERAL, Fact.PLUGINS, Fact.TASK] = ()
    """Wrappers round the env, innermost first: each a class, module:name, or a table with class and its arguments."""
    agent_groups: Annotated[dict[str, tuple[Hashable, ...]], Fact.IDS, Fact.TASK] = {}
    """Name to the agents that act as one."""
    algorithm: Annotated[Literal["ppo"], AsWord, Fact.TRAINING] = "ppo"
    """The learning algorithm."""
    seed: Count = 0
    """Decides the first weights, every episode's seed and all sampling."""
    run_dir: Annotated[Path | None, Fact.PATH, Fact.TRAINING] = None
    """The run folder. The default is a new one under runs/."""
    init_from: Annotated[Path | None, Fact.PATH, Fact.TRAINING] = None
    """A run or checkpoint whose weights and normalisers start this run. Counters and optimisers start afresh."""
    trust_code: Annotated[bool, Fact.UNRECORDED] = False
    """Let other runs' weights run code that lies outside your project and installed packages."""
    callbacks: Annotated[tuple[Any, ...], AsSeveral, Fact.SEVERAL, Fact.PLUGINS] = ()
    """Callbacks, which run in this order."""
    loggers: Annotated[tuple[Any, ...], AsSeveral, Fact.SEVERAL, Fact.PLUGINS, Fact.TRAINING] = ()
    """Further places that results go to."""
    device: Annotated[str, AsWord, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """Where torch networks run: auto, cpu, cuda or mps."""
    progress: bool = True
    """Show progress in the terminal."""
    policies: Annotated[dict[str, Annotated[Any, BeforeValidator(_policy)]], Entries((Learned, Scripted, Frozen))] = {}
    """Policy id to Learned, Scripted or Frozen. By default agents with equal spaces share one learned policy."""
    policy_for: Annotated[Code, Fact.TASK] = None
    """A function of the agent and the episode that returns a policy id."""
    rollout: RolloutConfig = Field(default_factory=RolloutConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    ppo: Annotated[PPOConfig, Fact.TRAINING] = Field(default_factory=PPOConfig)
    stop: Annotated[StopConfig, Fact.TRAINING] = Field(default_factory=StopConfig)
    metrics: MetricsConfig = Field(default_factory=MetricsConfig)
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    video: VideoConfig = Field(default_factory=VideoConfig)
    replay: Annotated[ReplayConfig, Fact.TRAINING] = Field(default_factory=ReplayConfig)
    step_log: Annotated[StepLogConfig, Fact.TRAINING] = Field(default_factory=StepLogConfig)
    checkpoint: Annotated[CheckpointConfig, Fact.TRAINING] = Field(default_factory=CheckpointConfig)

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

"""`Config` and its sections. Those for the network and for PPO are in `learning`."""

import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from rollscope.config.facts import Entries, Fact
from rollscope.config.imitation import ImitateConfig
from rollscope.config.learning import ModelConfig, PPOConfig
from rollscope.config.off_policy import DQNConfig, SACConfig
from rollscope.config.section import (
    AsSeveral,
    AsWord,
    Code,
    Count,
    Direction,
    NonNegative,
    Positive,
    Real,
    Reduction,
    Section,
    Size,
    given_settings,
    merge,
    read_reductions,
)
from rollscope.config.self_play import SelfPlayConfig
from rollscope.utils.imports import Missing
from rollscope.utils.seeding import EVALUATION_SEEDS

# Far above what any run uses, so that a slip such as 1e9 is refused before it fills the memory.
MAX_ENVS = 100_000
MAX_EPISODES = 1_000_000

# A suite's results go under `eval/<name>/`, where these names are taken.
_RESERVED_SUITE_NAMES = ("return", "length", "vs", "match", "policy", "agent")


# Each algorithm has a section of its name, in `Config` and in `Learned`.
AlgorithmName = Literal["ppo", "sac", "dqn"]
ALGORITHM_NAMES: tuple[AlgorithmName, ...] = get_args(AlgorithmName)


class RolloutConfig(Section):
    """How experience is sampled: the `rollout` section.

    `envs` and `batch_steps` are totals, which the workers share out between them.

    Example:
        rs.Config(env="CartPole-v1", rollout={"envs": 32, "batch_steps": 4096, "workers": 4})
    """

    envs: Annotated[Size, Field(le=MAX_ENVS), Fact.TRAINING] = 16
    """How many copies of the env run, over all workers. With sac or dqn the default is one for each worker."""
    batch_steps: Annotated[Size, Fact.TRAINING] = 2048
    """How many steps each iteration samples, over all envs. With sac or dqn the default is 128."""
    batch_unit: Annotated[Literal["env_steps", "agent_steps"], AsWord, Fact.TRAINING] = "env_steps"
    """What batch_steps and fragment_steps count: env_steps or agent_steps."""
    fragment_steps: Annotated[Size | None, Fact.TRAINING] = None
    """Cut each env's share of a batch every this many steps, which bounds how far advantages look ahead."""
    whole_episodes: Annotated[bool, Fact.TRAINING] = False
    """After batch_steps, keep sampling until every open episode has ended."""
    max_episode_steps: Annotated[Size | None, Fact.TASK] = None
    """Truncate episodes at this length."""
    reseed: Annotated[bool, Fact.TRAINING] = True
    """Give each episode its own seed, so that it can be replayed. False seeds only the first reset."""
    workers: Count = 0
    """How many worker processes sample. With 0, the trainer's own process does."""
    overlap: Annotated[bool, Fact.TRAINING] = False
    """Have workers sample the next batch while the trainer learns from this one. With no workers, it starts one."""
    backend: Annotated[Literal["local", "ray"], AsWord] = "local"
    """Where workers run: local or ray."""
    ray_address: Annotated[str | None, Fact.INCIDENTAL] = None
    """The Ray cluster to join, unless Ray is already initialised."""
    resources: dict[str, NonNegative] = {}
    """Ray resources for each worker, such as CPU and GPU. The default is one CPU."""
    remote_envs: bool = False
    """Run each env copy in its own process, and step whichever are ready."""
    timeout_s: Positive | None = None
    """The most seconds that one call to an env may take. On Windows it needs workers or remote_envs."""
    max_restarts: Count = 0
    """How many failed envs and workers a run may rebuild."""


class StopConfig(Section):
    """When `Trainer.fit` ends: the `stop` section.

    The first limit that is reached ends the run, and with none it goes on until it is interrupted. Steps, iterations
    and seconds count over the run's whole life, so they include the time before a resume.

    Example:
        rs.Config(env="CartPole-v1", stop={"env_steps": 200_000, "metric": "train/return/recent", "at": 475})
    """

    env_steps: Annotated[Size | None, Fact.LIMIT] = None
    """Stop at this many env steps in the run's lifetime."""
    iterations: Annotated[Size | None, Fact.LIMIT] = None
    """Stop at this many iterations in the run's lifetime."""
    seconds: Annotated[Positive | None, Fact.LIMIT] = None
    """Stop at this many seconds of training in the run's lifetime."""
    metric: Annotated[str | None, Fact.LIMIT] = None
    """The result key that stop.at and stop.patience watch."""
    at: Annotated[Real | None, Fact.LIMIT] = None
    """Stop once the metric is at least this good."""
    patience: Annotated[Size | None, Fact.LIMIT] = None
    """Stop after this many values of the metric without a better one."""
    mode: Direction | None = None
    """Whether the metric's max or min is best. The default is max, unless it is in evaluation.lower_is_better."""

    @model_validator(mode="after")
    def _check_metric_has_a_limit(self) -> Self:
        has_metric = self.metric is not None
        has_limit_on_metric = self.at is not None or self.patience is not None
        if has_metric != has_limit_on_metric:
            raise ValueError("set stop.metric together with stop.at, stop.patience or both.")
        return self


class MetricsConfig(Section):
    """What is logged without a callback: the `metrics` section.

    Example:
        rs.Config(env=MyEnv, metrics={"info_keys": {"speed": "mean", "crashes": "sum"}})
    """

    info_keys: Annotated[dict[str, Reduction], BeforeValidator(read_reductions), Fact.SEVERAL] = {}
    """Keys of info to average over each episode, or a table of key to mean, sum, min, max or last."""
    max_agents: Count = 32
    """How many agents get result keys of their own."""


def _read_suites(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    for name in value:
        if name in _RESERVED_SUITE_NAMES or not re.fullmatch(r"[\w.-]+", str(name)):
            raise ValueError(
                f"cannot have a suite named {name!r}. Use letters, digits, _ . and -, and no metric's name."
            )
    # None removes a suite from a saved run.
    return {name: changes for name, changes in value.items() if changes is not None}


class EvaluationConfig(Section):
    """Scoring the policy on fixed seeds, alone or against baselines: the `evaluation` section.

    The scores are the result keys under `eval/`. Each baseline plays the same seeds as the policy.

    Example:
        rs.Config(env="CartPole-v1", evaluation={"every": 10, "episodes": 20, "baselines": {"random": "random"}})
    """

    every: Annotated[Count, Fact.TRAINING] = 0
    """Evaluate every N iterations. 0 evaluates only on demand."""
    episodes: Annotated[Count, Field(le=MAX_EPISODES), Fact.SCORING] = 10
    """How many episodes one evaluation plays."""
    seed: Annotated[Count, Field(lt=EVALUATION_SEEDS - MAX_EPISODES), Fact.SCORING] = 0
    """The first episode's seed; the rest count up from it."""
    sample: Annotated[bool, Fact.SCORING] = False
    """Sample actions instead of acting greedily."""
    max_steps: Annotated[Size, Fact.SCORING] = 10_000
    """Cut an episode off at this length."""
    env_config: Annotated[dict[str, Any], Fact.DATA, Fact.SCORING] = {}
    """Changes to env_config for evaluation."""
    suites: Annotated[dict[str, dict[str, Any]], BeforeValidator(_read_suites), Fact.DATA] = {}
    """Variants of the env to score too, under eval/<name>/: a table from name to further changes to env_config."""
    envs: Annotated[Literal["separate", "training"], AsWord, Fact.SCORING] = "separate"
    """Where episodes are played: in separate envs, or in the training ones, if only one copy can exist."""
    baselines: Annotated[dict[str, Any], Fact.CODE, Fact.PATH, Fact.COMPARISON] = {}
    """What to compare with: a table from name to "random", a function of the observation, or a run or checkpoint."""
    baseline_agents: Annotated[Any, Fact.CODE, Fact.IDS, Fact.SEVERAL, Fact.COMPARISON] = None
    """The agents that a baseline plays: a list, or a function of the agent. The default is all that learn."""
    opponents: Annotated[dict[str, Any], Fact.CODE, Fact.PATH, Fact.COMPARISON] = {}
    """Whom to play against in a game, from each seat in turn: a table like that of baselines."""
    seats: Annotated[tuple[Any, ...], AsSeveral, Fact.SEVERAL, Fact.COMPARISON] = ()
    """The agents or teams whose seats the policy takes in a match. The default is all."""
    opening_moves: Annotated[Count, Fact.COMPARISON] = 0
    """Begin each game of a match with this many random steps, so that players who never vary meet in many games."""
    lower_is_better: Annotated[tuple[str, ...], AsSeveral, Fact.SEVERAL] = ()
    """Metrics for which the lower value wins."""
    higher_is_better: Annotated[tuple[str, ...], AsSeveral, Fact.SEVERAL] = ()
    """Your own metrics for which the higher value wins. One that is in neither list gets no verdict."""
    function: Annotated[Code, Fact.SCORING] = None
    """A function of the trainer that returns a dict of your own metrics."""

    @model_validator(mode="after")
    def _check_for_conflicts(self) -> Self:
        if self.envs == "training" and (self.env_config or self.suites):
            raise ValueError("a training env cannot take another env_config or suites. Leave envs at 'separate'.")
        in_both = set(self.lower_is_better) & set(self.higher_is_better)
        if in_both:
            raise ValueError(f"{min(in_both)!r} is in both lower_is_better and higher_is_better.")
        return self


class VideoConfig(Section):
    """Recording episodes to the run's `videos/` folder: the `video` section.

    Example:
        rs.Config(env="CartPole-v1", video={"every": 10, "episodes": 2})
    """

    every: Annotated[Count, Fact.TRAINING] = 0
    """Record every N iterations. 0 records nothing."""
    episodes: Annotated[Size, Field(le=MAX_EPISODES)] = 1
    """How many episodes to record each time."""
    source: Annotated[Literal["evaluation", "training"], AsWord, Fact.TRAINING] = "evaluation"
    """What is recorded: evaluation or training."""
    workers: Annotated[tuple[Count, ...] | None, AsSeveral, Fact.SEVERAL] = None
    """Record training episodes only on these workers."""
    envs: Annotated[tuple[Count, ...] | None, AsSeveral, Fact.SEVERAL] = None
    """Record training episodes only in these envs."""
    scale: Annotated[Real, Field(gt=0, le=8)] = 1.0
    """Resize frames by this factor."""
    fps: Annotated[Real, Field(ge=0.1, le=240)] | None = None
    """Frames a second. The default is the env's render_fps, or 30."""
    format: Annotated[Literal["mp4", "webm"], AsWord] = "mp4"
    """The file format: mp4 (H.264) or webm (VP9)."""


class ReplayConfig(Section):
    """Which episodes keep their seed and actions, so that `rs.replay` can play them again: the `replay` section.

    Example:
        rs.Config(env="CartPole-v1", replay={"keep": "all"})
    """

    keep: Annotated[Literal["extremes", "all", "none"], AsWord] = "extremes"
    """What can be replayed: extremes (each iteration's best and worst, and all evaluation episodes), all or none."""


class StepLogConfig(Section):
    """Logging every step of some episodes to the run's `steps.jsonl`: the `step_log` section.

    Example:
        rs.Config(env="CartPole-v1", step_log={"every": 100})
    """

    every: Count = 0
    """Log every Nth episode. 0 logs none."""
    outputs: bool = False
    """Add the network's outputs to each row."""


class CheckpointConfig(Section):
    """When checkpoints are written, and which are kept: the `checkpoint` section.

    One is also written whenever its score would be among the best.

    Example:
        rs.Config(env="CartPole-v1", evaluation={"every": 5}, checkpoint={"best_by": "eval/return/mean", "keep": 1})
    """

    every: Annotated[Count, Fact.INCIDENTAL] = 10
    """Save every N iterations. 0 turns that off. With sac or dqn the default is 200."""
    seconds: Annotated[NonNegative, Fact.INCIDENTAL] = 300.0
    """The longest time between checkpoints, in seconds. 0 turns that off."""
    keep: Annotated[Size, Fact.INCIDENTAL] = 3
    """How many to keep: the best by best_by, plus the latest; without best_by, the latest."""
    best_by: str | None = None
    """The result key that ranks checkpoints."""
    mode: Direction | None = None
    """Whether the max or min of best_by is best. The default is max, unless it is in evaluation.lower_is_better."""
    at_end: Annotated[bool, Fact.INCIDENTAL] = True
    """Save when training ends."""


class Learned(Section):
    """A policy that is trained, as an entry of `policies`.

    Example:
        policies={"worker": rs.Learned(ppo={"lr": 5e-4})}
    """

    algorithm: Annotated[AlgorithmName | None, AsWord] = None
    """This policy's algorithm, if it is not the run's."""
    model: dict[str, Any] | ModelConfig = {}
    """This policy's changes to the run's `model` section."""
    ppo: dict[str, Any] | PPOConfig = {}
    """This policy's changes to the run's `ppo` section."""
    sac: dict[str, Any] | SACConfig = {}
    """This policy's changes to the run's `sac` section."""
    dqn: dict[str, Any] | DQNConfig = {}
    """This policy's changes to the run's `dqn` section."""
    observation_space: Any = None
    """With `action_space`, builds the policy at the start. Otherwise it is built when its first agent appears."""
    action_space: Any = None
    """See `observation_space`."""


class Scripted(Section):
    """A fixed policy that is a function, as an entry of `policies`.

    Example:
        policies={"idler": rs.Scripted(lambda obs: 0)}
    """

    function: Annotated[Code, Fact.TASK]
    """Takes the observation and returns an action. It also gets `agent`, `info` and `episode` if it names them."""

    def __init__(self, function: Any = None, **settings: Any) -> None:
        super().__init__(function=function, **settings)


class Frozen(Section):
    """A trained policy that acts but does not learn, as an entry of `policies`.

    Example:
        policies={"opponent": rs.Frozen("runs/old")}
    """

    path: Annotated[Path, Fact.PATH, Fact.TASK]
    """A checkpoint, or a run, which stands for its best checkpoint."""
    policy: Annotated[str | None, Fact.TASK] = None
    """The id of the policy to take, if the checkpoint holds several."""
    sample: Annotated[bool, Fact.TASK] = False
    """Sample actions instead of acting greedily."""

    def __init__(self, path: Any = None, **settings: Any) -> None:
        super().__init__(path=path, **settings)


def read_policy(value: object) -> Learned | Scripted | Frozen:
    """Take a policy, or a table of its settings. TOML has no classes, so the table's keys tell which it is."""
    if isinstance(value, Learned | Scripted | Frozen):
        return value
    if not isinstance(value, Mapping):
        raise ValueError("should be rs.Learned(), rs.Scripted(function) or rs.Frozen(path)")
    if "function" in value:
        return Scripted(**value)
    if "path" in value:
        return Frozen(**value)
    return Learned(**value)


def _read_env(value: object) -> object:
    if isinstance(value, str):
        return value.strip()
    # A Gymnasium `EnvSpec` has an entry point.
    if callable(value) or isinstance(value, Missing) or hasattr(value, "entry_point"):
        return value
    raise ValueError("should be an id, a class or a function that makes an env, since several copies are made")


_PolicyEntry = Annotated[Any, BeforeValidator(read_policy)]


class Config(Section):
    """Every setting of a run. Only `env` is required.

    A section, such as `ppo`, takes a dict or an instance of its own class. The names are the same in TOML files and
    in flags, and `rollscope train --help` lists them all with their defaults. A config cannot be changed once it is
    made: `replace` returns a changed copy.

    Example:
        config = rs.Config(env="CartPole-v1", ppo={"lr": 3e-4}, stop={"env_steps": 100_000})
        longer = config.replace(stop={"env_steps": 500_000})

    Raises:
        ConfigError: If a name is unknown or a value is not valid. The message lists every fault.
    """

    env: Annotated[Any, BeforeValidator(_read_env), Fact.CODE, Fact.TASK]
    """The env: a registered id, a class, a factory, module:name or file.py:name."""
    env_config: Annotated[dict[str, Any], Fact.DATA, Fact.TASK] = {}
    """Keyword arguments for the env."""
    preset: Annotated[Literal["atari"] | None, AsWord, Fact.TASK] = None
    """The usual preprocessing of a family of envs: atari."""
    wrappers: Annotated[tuple[Any, ...], AsSeveral, Fact.SEVERAL, Fact.PLUGINS, Fact.TASK] = ()
    """Wrappers round the env, innermost first: each a class, module:name, or a table with class and its arguments."""
    agent_groups: Annotated[dict[str, tuple[Hashable, ...]], Fact.IDS, Fact.TASK] = {}
    """Agents that act as one: a table from a group's name to its agents."""
    teams: Annotated[dict[str, tuple[Hashable, ...]], Fact.IDS, Fact.COMPARISON] = {}
    """Agents that win and lose together, in matches and self-play: a table from a team's name to ids such as red_*."""
    algorithm: Annotated[AlgorithmName, AsWord, Fact.TRAINING] = "ppo"
    """The learning algorithm: ppo, sac (for Box actions) or dqn (for a Discrete one)."""
    seed: Annotated[Count, Fact.INCIDENTAL] = 0
    """Decides the first weights, every episode's seed and all sampling."""
    run_dir: Annotated[Path | None, Fact.PATH, Fact.TRAINING, Fact.INCIDENTAL] = None
    """The run folder. The default is a new one under runs/."""
    init_from: Annotated[Path | None, Fact.PATH, Fact.TRAINING] = None
    """A run or checkpoint whose weights and normalisers start this run. Counters and optimisers start afresh."""
    trust_code: Annotated[bool, Fact.UNRECORDED] = False
    """Let other runs' weights run code that lies outside your project and installed packages."""
    callbacks: Annotated[tuple[Any, ...], AsSeveral, Fact.SEVERAL, Fact.PLUGINS] = ()
    """Callbacks, which run in this order."""
    loggers: Annotated[tuple[Any, ...], AsSeveral, Fact.SEVERAL, Fact.PLUGINS, Fact.TRAINING, Fact.INCIDENTAL] = ()
    """Further places that each result goes to, such as wandb."""
    device: Annotated[str, AsWord, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """Where torch networks run: auto, cpu, cuda or mps."""
    progress: Annotated[bool, Fact.INCIDENTAL] = True
    """Show progress in the terminal."""
    policies: Annotated[dict[str, _PolicyEntry], Entries((Learned, Scripted, Frozen))] = {}
    """A table from id to Learned, Scripted or Frozen. By default agents with equal spaces share one learned policy."""
    policy_for: Annotated[Code, Fact.TASK] = None
    """A function of the agent and the episode that returns a policy id."""
    rollout: RolloutConfig = Field(default_factory=RolloutConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    ppo: Annotated[PPOConfig, Fact.TRAINING] = Field(default_factory=PPOConfig)
    sac: Annotated[SACConfig, Fact.TRAINING] = Field(default_factory=SACConfig)
    dqn: Annotated[DQNConfig, Fact.TRAINING] = Field(default_factory=DQNConfig)
    imitate: Annotated[ImitateConfig, Fact.TRAINING] = Field(default_factory=ImitateConfig)
    self_play: Annotated[SelfPlayConfig, Fact.TRAINING] = Field(default_factory=SelfPlayConfig)
    stop: Annotated[StopConfig, Fact.TRAINING] = Field(default_factory=StopConfig)
    metrics: Annotated[MetricsConfig, Fact.INCIDENTAL] = Field(default_factory=MetricsConfig)
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    video: Annotated[VideoConfig, Fact.INCIDENTAL] = Field(default_factory=VideoConfig)
    replay: Annotated[ReplayConfig, Fact.TRAINING, Fact.INCIDENTAL] = Field(default_factory=ReplayConfig)
    step_log: Annotated[StepLogConfig, Fact.TRAINING, Fact.INCIDENTAL] = Field(default_factory=StepLogConfig)
    checkpoint: Annotated[CheckpointConfig, Fact.TRAINING] = Field(default_factory=CheckpointConfig)

    @model_validator(mode="after")
    def _check_each_worker_has_an_env(self) -> Self:
        rollout = self.rollout
        in_use = self.algorithms_in_use()
        gets_an_env_each = "envs" not in rollout.model_fields_set and bool(in_use) and "ppo" not in in_use
        if rollout.workers > rollout.envs and not gets_an_env_each:
            raise ValueError(
                f"{rollout.workers} workers need an env each, but rollout.envs is {rollout.envs}. Raise rollout.envs."
            )
        return self

    @model_validator(mode="after")
    def _check_policies(self) -> Self:
        if self.policy_for is not None and not self.policies:
            raise ValueError("policy_for needs policies to pick from, such as policies={'a': rs.Learned()}.")
        # Applying each policy's changes raises now, and not in mid-run, if one is not valid.
        for policy in self.policies:
            self.model_for(policy)
            self.ppo_for(policy)
            self.sac_for(policy)
            self.dqn_for(policy)
        return self

    @model_validator(mode="after")
    def _check_only_ppo_has_a_central_critic(self) -> Self:
        learned = [name for name, spec in self.policies.items() if isinstance(spec, Learned)]
        for policy in learned if self.policies else [""]:
            if self.model_for(policy).critic != "own" and self.algorithm_of(policy) != "ppo":
                raise ValueError(f"model.critic is for ppo, and not for {self.algorithm_of(policy)}. Leave it out.")
        return self

    @model_validator(mode="after")
    def _refuse_settings_of_other_algorithms(self) -> Self:
        in_use = self.algorithms_in_use() or {self.algorithm}
        for algorithm in ALGORITHM_NAMES:
            section = getattr(self, algorithm)
            changed = [name for name, value in section if value != type(section).model_fields[name].default]
            if changed and algorithm not in in_use:
                raise ValueError(
                    f"{algorithm}.{changed[0]} is set, but no policy is trained by {algorithm}. Set algorithm = "
                    f"{algorithm!r}, or use the {' or '.join(sorted(in_use))} section."
                )
            for policy, spec in self.policies.items():
                if isinstance(spec, Learned) and getattr(spec, algorithm) and self.algorithm_of(policy) != algorithm:
                    raise ValueError(
                        f"The policy {policy!r} has {algorithm} settings, but is trained by "
                        f"{self.algorithm_of(policy)}. Give it algorithm = {algorithm!r}, or leave them out."
                    )
        return self

    def algorithm_of(self, policy: str) -> str:
        """Return the name of the algorithm that trains the policy with this id."""
        spec = self.policies.get(policy)
        return spec.algorithm if isinstance(spec, Learned) and spec.algorithm else self.algorithm

    def algorithms_in_use(self) -> set[str]:
        """Return the names of the algorithms that train some policy."""
        if not self.policies:
            return {self.algorithm}
        return {self.algorithm_of(name) for name, spec in self.policies.items() if isinstance(spec, Learned)}

    def evaluation_env_config(self, evaluation: EvaluationConfig) -> dict[str, Any]:
        """Return the keyword arguments for an evaluation's envs: `env_config`, with `evaluation.env_config` applied."""
        return merge(self.env_config, evaluation.env_config)

    def model_for(self, policy: str) -> ModelConfig:
        """Return the `model` section for the policy with this id: the run's, with that policy's own changes."""
        spec = self.policies.get(policy)
        changes = _as_changes(spec.model) if isinstance(spec, Learned) else {}
        return self.model.replace(**changes)

    def ppo_for(self, policy: str) -> PPOConfig:
        """Return the `ppo` section for the policy with this id: the run's, with that policy's own changes."""
        spec = self.policies.get(policy)
        changes = _as_changes(spec.ppo) if isinstance(spec, Learned) else {}
        return self.ppo.replace(**changes)

    def sac_for(self, policy: str) -> SACConfig:
        """Return the `sac` section for the policy with this id: the run's, with that policy's own changes."""
        spec = self.policies.get(policy)
        changes = _as_changes(spec.sac) if isinstance(spec, Learned) else {}
        return self.sac.replace(**changes)

    def dqn_for(self, policy: str) -> DQNConfig:
        """Return the `dqn` section for the policy with this id: the run's, with that policy's own changes."""
        spec = self.policies.get(policy)
        changes = _as_changes(spec.dqn) if isinstance(spec, Learned) else {}
        return self.dqn.replace(**changes)


def _as_changes(settings: dict[str, Any] | Section) -> dict[str, Any]:
    return given_settings(settings) if isinstance(settings, Section) else settings

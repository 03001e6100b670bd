"""The worker: one class, wherever it runs."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rollscope.callbacks import builtin
from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import EnvHooks
from rollscope.config import Config
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools import open_pool
from rollscope.envs.pools.base import EnvRequest, Pool
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import ConfigError
from rollscope.learners import batch_editors, new_policy
from rollscope.metrics.collector import MetricCollector
from rollscope.policies.network import PolicySnapshot
from rollscope.policies.run_policies import RunPolicies
from rollscope.rollout.loop import Rollout
from rollscope.rollout.running_env import EnvProgress
from rollscope.rollout.sampler import EpisodeName, Fault, RolloutOptions, RolloutResult, Sampler
from rollscope.spaces import Spaces
from rollscope.utils import seeding
from rollscope.video.media import Metrics
from rollscope.video.recorder import VideoRecorder
from rollscope.workers.callback_sync import CallbackReceiver, Key, Updates
from rollscope.workers.evaluation_envs import EvaluationEnvs, Suite
from rollscope.workers.paired_episodes import Baseline, PairedEpisode, PairedResult
from rollscope.workers.probing import EnvTraits, Pairing


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker is built from. In the trainer's process it gets the user's own callbacks."""

    config: Config
    worker_index: int
    env_indices: Sequence[int]
    callbacks: Sequence[Callback] = ()
    # Whether the callbacks are copies, whose attributes follow as updates.
    mirrored: bool = False
    # Gymnasium's registry in the trainer's process, for envs that other processes make.
    registry: Sequence[bytes] = ()
    # The envs that may be asked for a video.
    filmed_envs: frozenset[int] = frozenset()
    # Episodes are numbered from `first_episode`, and each env starts as if it had opened `opened` of them.
    first_episode: int = 0
    opened: int = 0
    restarts: int = 0
    # Where envs and the global generators had come to in an earlier worker, if this one goes on from there.
    progress: Mapping[int, EnvProgress] = field(default_factory=dict)
    global_state: seeding.GlobalState | None = None


@dataclass(frozen=True)
class WorkerUpdate:
    """What goes down before every call."""

    snapshots: Mapping[str, PolicySnapshot] = field(default_factory=dict)
    callback_updates: Updates = field(default_factory=dict)
    restarts_left: int = 0


@dataclass
class WorkerReply:
    """What comes up after every call."""

    value: Any
    # The spaces of policies that this worker has built and the trainer has not sent.
    new_policies: dict[str, Spaces]
    masks_in_info: set[str]
    changed_attributes: set[Key]
    # The most episodes that any of its envs has opened, and a number above all that they have used.
    opened: int
    next_episode: int
    envs: int
    is_vector: bool
    # Only after sampling: where each env has come to, and the generators of a worker that has a process of its own.
    progress: Mapping[int, EnvProgress] = field(default_factory=dict)
    global_state: seeding.GlobalState | None = None


def share_of_steps(config: Config, iteration: int, env_index: int) -> int:
    """Return one env's steps in an iteration. A remainder goes to the envs in turn."""
    each, extra = divmod(config.rollout.batch_steps, config.rollout.envs)
    return each + ((env_index - (iteration - 1) * extra) % config.rollout.envs < extra)


class Worker:
    """Owns some training envs, and plays evaluation episodes."""

    def __init__(self, setup: WorkerSpec, board: str | None = None) -> None:
        self.setup, config = setup, setup.config
        self._copies = CallbackReceiver(setup.callbacks) if setup.mirrored else None
        self.callbacks = list(setup.callbacks)
        self._all_callbacks = [*builtin.before_users(config), *self.callbacks, *builtin.after_users(config)]
        self.roster = RunPolicies(
            config, "cpu" if self._copies else config.device, functools.partial(new_policy, config)
        )
        self.metrics = Metrics(config.video)
        self._guard = CallTimeout(config.rollout.timeout_s, board)
        self._camera = VideoRecorder(config.video, self._guard, deliver=True)
        self.pool: Pool | None = None
        self._rollout: Sampler | None = None
        self._sent: set[str] = set()
        self._restarts_left, self._stride = 0, config.rollout.envs
        self._evaluation = EvaluationEnvs(
            config, setup.worker_index, self._guard, self._all_callbacks, setup.registry, self._lend_training_env
        )
        self._seed_offset = seeding.derive(config.seed, "episodes")

    def call(self, sync: WorkerUpdate, request: Callable[["Worker"], Any]) -> WorkerReply:
        """Catch up with the trainer, and run one of the methods below."""
        self.roster.load(sync.snapshots)
        self._sent.update(sync.snapshots)
        self._restarts_left = sync.restarts_left
        if self._copies:
            self._copies.apply(sync.callback_updates)
        with self._guard.stalls.watching():
            value = request(self)
        progress = self._rollout.progress() if self._rollout else {}
        opened = max((env.opened for env in progress.values()), default=0)
        unsent = {name: each for name, each in self.roster.policies.items() if name not in self._sent}
        return WorkerReply(
            value,
            {name: policy.spaces for name, policy in unsent.items() if self.roster.learns(name)},
            self._rollout.policies_masked_by_info() if self._rollout else set(),
            self._copies.changed() if self._copies else set(),
            opened,
            self.setup.first_episode + opened * self._stride,
            len(progress),
            is_vector=self.pool is not None and self.pool.pacing == "lockstep",
            progress=progress if getattr(request, "func", None) is Worker.sample else {},
            global_state=seeding.global_state()
            if getattr(request, "func", None) is Worker.sample and self.setup.worker_index
            else None,
        )

    def start(self) -> None:
        """Make the training envs."""
        setup, config = self.setup, self.setup.config
        if not setup.env_indices:
            return
        # In the trainer's process the global generators are the trainer's to look after.
        globals_seed = seeding.derive(config.seed, "globals", setup.worker_index, setup.first_episode, setup.opened)
        if setup.worker_index:
            seeding.seed_globals(globals_seed)
        lends_env = config.evaluation.envs == "training"
        # The first env may then be asked for a video of an evaluation.
        rendered = setup.filmed_envs | ({setup.env_indices[0]} if lends_env and config.video.every else set())
        orders = [
            EnvRequest(
                Context(setup.worker_index, index, False, setup.restarts, self._first_seed(index)),
                render=index in rendered,
            )
            for index in setup.env_indices
        ]
        factory = EnvFactory.for_run(config, config.env_config, setup.registry)
        pool = self.pool = open_pool(factory, self._guard, orders, remote=config.rollout.remote_envs)
        if lends_env:
            self._require_lendable(pool)
        if pool.pacing == "lockstep":
            self._stride = len(pool.orders) * max(config.rollout.workers, 1)
        filming = [self._camera] if setup.filmed_envs.intersection(setup.env_indices) else []
        hooks = EnvHooks([*self._all_callbacks, *filming])
        self._rollout = Rollout(pool, self.roster, hooks, self.metrics, self._rules())
        self.roster.declare(pool.adapters[0])
        if setup.global_state is not None:
            seeding.set_global_state(setup.global_state)
        elif setup.worker_index and setup.progress:
            seeding.seed_globals(seeding.derive(globals_seed, sum(each.opened for each in setup.progress.values())))

    def _progress_of(self, env_index: int) -> EnvProgress:
        return self.setup.progress.get(env_index) or EnvProgress(self.setup.opened)

    def _first_seed(self, env_index: int) -> int:
        return self._name_episode(env_index, self._progress_of(env_index).opened).seed

    def _rules(self) -> RolloutOptions:
        config = self.setup.config
        return RolloutOptions(
            name_episode=self._name_episode,
            seed=seeding.derive(config.seed, self.setup.first_episode),
            learns=self.roster.learns,
            editors=batch_editors(config),
            progress_of=self._progress_of,
            reseed=config.rollout.reseed,
            whole_episodes=config.rollout.whole_episodes,
            count_agent_steps=config.rollout.batch_unit == "agent_steps",
            max_episode_steps=config.rollout.max_episode_steps or math.inf,
            keep_replays=config.replay.keep,
        )

    def _name_episode(self, env_index: int, opened: int) -> EpisodeName:
        number = self.setup.first_episode + opened * self._stride + env_index
        return EpisodeName(f"train-{number}", seeding.training_seed(self._seed_offset, number))

    def renumber(self, first_episode: int) -> None:
        """Number new episodes from here on."""
        self.setup = replace(self.setup, first_episode=first_episode)

    def sample(self, iteration: int, videos: Mapping[int, int]) -> tuple[RolloutResult, MetricCollector]:
        """Sample this worker's share of a batch. `videos` says how many new episodes to film, by env."""
        assert self._rollout is not None
        config = self.setup.config
        for index, env_index in zip(self.setup.env_indices, self._rollout.progress(), strict=False):
            if index in videos:
                self._camera.wanted[env_index] = videos[index]
        steps = [share_of_steps(config, iteration, index) for index in self.setup.env_indices]
        size, parts = config.rollout.fragment_steps or max(*steps, 1), list[RolloutResult]()
        while not parts or any(steps):
            restarts_left = self._restarts_left - sum(len(part.faults) for part in parts)
            fragment = [min(each, size) for each in steps]
            part = self._rollout.sample(iteration, fragment, restarts_left)
            for record in part.records:
                record.finished_at += size * len(parts)
            parts.append(part)
            overruns = part.overruns
            steps = [max(left - size - overrun, 0) for left, overrun in zip(steps, overruns, strict=True)]
        return RolloutResult.joined(parts), self.metrics.collector.drain()

    def probe(self, suite: Suite, spare_index: int) -> tuple[EnvTraits, int]:
        """Find out how the env can be evaluated."""
        return self._evaluation.probe(suite, spare_index, self._restarts_left, has_training_envs=self.pool is not None)

    def find_pairing(self, suite: Suite, traits: EnvTraits, try_seed: bool) -> tuple[Pairing, int]:
        """Find out how evaluation episodes can be paired."""
        return self._evaluation.find_pairing(suite, traits, self._restarts_left, try_seed)

    def play(
        self,
        suite: Suite,
        traits: EnvTraits,
        matches: Sequence[PairedEpisode],
        baselines: Mapping[str, Baseline],
        pairing: Pairing,
    ) -> tuple[list[PairedResult | list[Fault]], int]:
        """Play evaluation matches."""
        return self._evaluation.play(suite, traits, matches, baselines, pairing, self.roster, self._restarts_left)

    def _lend_training_env(self) -> Pool | None:
        if self._rollout is None or self.pool is None:
            return None
        self._require_lendable(self.pool)
        self._rollout.give_up_episodes(1, seed_next=True)
        return self.pool

    @staticmethod
    def _require_lendable(pool: Pool) -> None:
        if pool.pacing == "lockstep" or pool.adapters[0].reports_lives:
            raise ConfigError(
                f"evaluation.envs = 'training' plays single episodes in one training env, which a "
                f"{pool.adapters[0].kind} cannot do. Leave it at 'separate'."
            )

    def for_each_env(self, function: Callable[[Any], Any]) -> list[Any]:
        """Call a function on each training env."""
        return [adapter.apply(function) for adapter in self.pool.adapters] if self.pool else []

    def apply(self, function: Callable[["Worker"], Any]) -> Any:
        """Call a function on this worker."""
        return function(self)

    def close(self) -> None:
        """Close the envs."""
        self._camera.close()
        try:
            self._evaluation.close()
        finally:
            if self.pool:
                self.pool.close()

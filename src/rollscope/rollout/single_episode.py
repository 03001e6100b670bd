"""Playing one episode, with no learning. Evaluation, replay and `check` all use this."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import EnvHooks
from rollscope.config import Config
from rollscope.envs.adapters.base import Adapter, Context
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools import open_pool
from rollscope.envs.pools.base import EnvRequest, Pool
from rollscope.envs.pools.local import LocalPool
from rollscope.envs.teams import Teams
from rollscope.envs.timeouts import CallTimeout
from rollscope.episode import Episode, state_of
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.fixed import RandomPolicy
from rollscope.policies.mapping import PolicyMapper, SamePolicyForAll
from rollscope.policies.teacher import RandomOpening
from rollscope.rollout.action_log import ActionLog
from rollscope.rollout.env_clones import cloning_after_reset
from rollscope.rollout.loop import RolloutLoop
from rollscope.rollout.sampler import EpisodeName, Fault, RolloutOptions
from rollscope.spaces import signature
from rollscope.utils import seeding
from rollscope.video.hook_metrics import Metrics
from rollscope.video.recorder import Clip, VideoRecorder

# A long episode is played in batches of this many steps, so that its rows do not pile up.
_BATCH_STEPS = 1000


@dataclass(frozen=True)
class EpisodeRequest:
    """One episode to be played. Its seed is `context.seed`."""

    id: str
    context: Context
    max_steps: int
    iteration: int = 0
    baseline: str | None = None
    """The name of the baseline that plays it, if one does."""
    record_video: bool = False
    expect_end: bool = True
    """Whether to warn if `max_steps` is reached. Probes expect to reach it."""
    globals_seed: int | None = None
    """The seed of the global generators, if it is not the episode's own."""
    launch_seed: int | None = None
    """The `context.seed` of an env that is made for this episode, if it is not the episode's own."""
    opening_moves: int = 0
    """How many of its first steps are random, whoever plays."""


@dataclass
class EpisodeResult:
    """How one episode went."""

    record: EpisodeRecord
    action_log: ActionLog | None
    """None if the episode was too long to log."""
    metrics: MetricCollector
    """What hooks logged to `metrics` during the episode."""
    start_hash: str = ""
    """A hash of the first observations."""
    clip: Clip | None = None
    faults: list[Fault] = field(default_factory=list)
    was_cut_off: bool = False
    agents_are_alike: bool = True
    """Whether all its agents had the same spaces."""
    constructor_used_global_rng: bool = False
    """Whether the env was made for this episode, and drew from a global generator while it was made."""

    @property
    def checksums(self) -> list[int] | None:
        """A checksum of each life's observations, if the episode was logged."""
        return None if self.action_log is None else self.action_log.checksums

    def same_as(self, other: "EpisodeResult") -> bool:
        """Say whether two episodes had exactly the same observations and return."""
        return self.checksums == other.checksums and self.record.total_reward == other.record.total_reward


class EpisodeFailed(Exception):
    """The env failed twice on one seed. The run may go on without that episode."""

    def __init__(self, faults: list[Fault]) -> None:
        self.faults = faults


@dataclass
class KeptEnv:
    """Holds an env that stays open from one episode to the next."""

    render: bool
    """Whether the env is to be made so that it can render."""
    pool: Pool | None = None
    """None until an episode needs the env."""
    is_lent: bool = False
    """Whether it is a training env, which its worker closes."""

    def close(self) -> None:
        """Close the env. The next episode makes a new one."""
        if self.pool is None or self.is_lent:
            return
        pool = self.pool
        self.pool = None
        pool.close()


@dataclass
class StepCounter:
    """Counts env steps. A player shares its counter with every player that is derived from it."""

    count: int = 0


class _OpenEnv(NamedTuple):
    pool: Pool
    is_new: bool


@dataclass
class EpisodePlayer:
    """Plays episodes one at a time, so that the global generators can be seeded for each."""

    config: Config
    factory: EnvFactory
    timeout: CallTimeout
    callbacks: Sequence[Callback] = ()
    restarts_left: int = 0
    kept_env: KeptEnv | None = None
    """Without this, each episode gets a new env."""
    env_steps: StepCounter = field(default_factory=StepCounter)
    clones: list[Adapter] = field(default_factory=list)
    """The copies of the env from the latest call to `play` that asked for any."""

    def has_env(self) -> bool:
        """Say whether an env is open between episodes."""
        return self.kept_env is not None and self.kept_env.pool is not None

    def close_env(self) -> None:
        """Close the env that is kept, if there is one."""
        if self.kept_env is not None:
            self.kept_env.close()

    def without_episode_hooks(self) -> "EpisodePlayer":
        """Return a player for episodes that the user should not see. Its envs still go through `on_env_created`."""
        return replace(self, callbacks=[_EnvSetupOnly(self.callbacks)], clones=[])

    def play_at_random(
        self, request: EpisodeRequest, *, make_clones: int = 0, in_clone: Adapter | None = None
    ) -> EpisodeResult:
        """Play an episode as `play` does, with every agent acting at random. The seed decides the actions."""
        mapper = SamePolicyForAll(lambda spaces: RandomPolicy(spaces, self.config.model))
        return self.play(request, mapper, make_clones=make_clones, in_clone=in_clone)

    def play(
        self, request: EpisodeRequest, mapper: PolicyMapper, *, make_clones: int = 0, in_clone: Adapter | None = None
    ) -> EpisodeResult:
        """Play an episode.

        Args:
            request: The episode to play.
            mapper: Gives each agent its policy.
            make_clones: How many copies of the env to make just after its reset. They are left in `clones`.
            in_clone: One such copy, to play in. It is closed afterwards.

        Raises:
            EpisodeFailed: If the env failed in both attempts, and the run has restarts to spare.
        """
        recorder = VideoRecorder(self.config.video, self.timeout, deliver=False)
        start_hasher = _StartHasher()
        metrics = Metrics(self.config.video)
        callbacks = [start_hasher, *self.callbacks]
        if request.record_video:
            callbacks.append(recorder)
        hooks = EnvHooks(callbacks)
        if in_clone is not None:
            # The original went through that hook before it was copied.
            hooks.env_created = ()

        globals_seed = request.context.seed if request.globals_seed is None else request.globals_seed
        with seeding.seeded_globals(globals_seed), self.timeout.stalls.watching(), contextlib.ExitStack() as cleanup:
            cleanup.callback(recorder.close)
            globals_before = seeding.fingerprint()
            env = cleanup.enter_context(self._open_env(request, make_clones, in_clone))
            used_global_rng = env.is_new and seeding.fingerprint() != globals_before
            cloner = cleanup.enter_context(cloning_after_reset(env.pool, make_clones))
            if request.record_video:
                # A kept env has the index that it was made with, which need not be the request's.
                recorder.wanted[env.pool.requests[0].context.env_index] = 1
            options = self._rollout_options(request)
            rollout = RolloutLoop(env.pool, mapper, hooks, metrics, options, env_count=1, envs_are_new=env.is_new)
            result = self._play_to_end(request, rollout, metrics)

        if make_clones:
            self.clones = [] if cloner is None else cloner.clones
        if recorder.finished:
            result.clip = recorder.finished[0]
            result.clip.video.finish()
        result.start_hash = start_hasher.start_hash
        result.constructor_used_global_rng = used_global_rng
        return result

    @contextlib.contextmanager
    def _open_env(self, request: EpisodeRequest, make_clones: int, in_clone: Adapter | None) -> Iterator[_OpenEnv]:
        """Yield the env for an episode. Afterwards it is closed, unless it is the kept one and nothing has failed."""
        holder = self.kept_env
        if holder is None or in_clone is not None:
            holder = KeptEnv(render=request.record_video)
        is_remote = self.config.rollout.remote_envs
        if is_remote and make_clones:
            # Only an env in this process can be copied.
            is_remote = False
            if not isinstance(holder.pool, LocalPool):
                holder.close()

        is_new = holder.pool is None
        if holder.pool is None:
            holder.pool = self._new_pool(request, in_clone, render=holder.render, remote=is_remote)
        try:
            yield _OpenEnv(holder.pool, is_new)
        except BaseException:
            # A simulator that has failed often fails to close too, which must not hide the first error.
            with contextlib.suppress(Exception):
                holder.close()
            raise
        if holder is not self.kept_env:
            holder.close()

    def _new_pool(self, request: EpisodeRequest, clone: Adapter | None, *, render: bool, remote: bool) -> Pool:
        context = request.context
        if request.launch_seed is not None:
            context = replace(context, seed=request.launch_seed)
        env_requests = [EnvRequest(context, render)]
        if clone is not None:
            return LocalPool(self.factory, self.timeout, env_requests, [clone])
        return open_pool(self.factory, self.timeout, env_requests, remote=remote)

    def _rollout_options(self, request: EpisodeRequest) -> RolloutOptions:
        run_limit = self.config.rollout.max_episode_steps or request.max_steps
        options = RolloutOptions(
            teams=Teams(self.config.teams),
            name_episode=lambda env_index, opened: EpisodeName(request.id, request.context.seed),
            seed=request.context.seed,
            evaluation=True,
            baseline=request.baseline,
            max_episode_steps=min(request.max_steps, run_limit),
            max_episodes=1,
            max_attempts=2,
        )
        if request.opening_moves:
            return replace(options, teacher_for=lambda name, policy: RandomOpening(policy, request.opening_moves))
        return options

    def _play_to_end(self, request: EpisodeRequest, rollout: RolloutLoop, metrics: Metrics) -> EpisodeResult:
        faults: list[Fault] = []
        while not rollout.finished_episodes:
            if not rollout.can_go_on():
                raise EpisodeFailed(faults)
            sampled = rollout.sample(request.iteration, [_BATCH_STEPS], self.restarts_left)
            faults += sampled.faults
            self.env_steps.count += sampled.env_steps
            self.restarts_left -= len(sampled.faults)

        record = sampled.records[0]
        was_cut_off = request.expect_end and rollout.reached_step_limit and record.length >= request.max_steps
        if was_cut_off:
            metrics.warn(
                f"An evaluation episode was cut off at evaluation.max_steps ({request.max_steps:,}), and its return so "
                "far is counted. Give the env a time limit, or raise that setting."
            )
        action_log = sampled.action_logs.get(record.id)
        result = EpisodeResult(record, action_log, metrics.collector, faults=faults, was_cut_off=was_cut_off)
        policies = rollout.policies()
        result.agents_are_alike = len(policies) < 2 or len({signature(policy.spaces) for policy in policies}) == 1
        return result


class _EnvSetupOnly(Callback):
    """Runs the `on_env_created` of some callbacks, and none of their other hooks."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._hooks = EnvHooks(callbacks).env_created

    def on_env_created(self, env: Any, context: Context, metrics: Metrics) -> None:
        for hook in self._hooks:
            hook(env, context, metrics)


class _StartHasher(Callback):
    """Hashes an episode's first observations, by which two episodes are told to have started alike."""

    keep_history = False
    start_hash = ""

    def on_episode_start(self, episode: Episode) -> None:
        # Agents' ids are left out, since some envs never repeat one.
        observations = sorted(_numbers_as_bytes(obs) for _, obs, _, _, _ in state_of(episode).events)
        self.start_hash = hashlib.sha1(b"".join(observations)).hexdigest()


def _numbers_as_bytes(value: Any) -> bytes:
    """Return the bytes of all numbers in a nested observation. Anything else in it is left out."""
    if isinstance(value, Mapping):
        return b"".join(_numbers_as_bytes(value[key]) for key in sorted(value, key=repr))
    if isinstance(value, tuple | list):
        return b"".join(_numbers_as_bytes(item) for item in value)
    array = np.asarray(value)
    return array.tobytes() if array.dtype.kind in "biuf" else b""

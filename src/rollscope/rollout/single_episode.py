"""Playing one episode, with no learning. Evaluation, replay and `check` all come here."""

import contextlib
import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import EnvHooks
from rollscope.config import Config
from rollscope.envs.adapters.base import Adapter, AdapterWrapper, Context, Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools import open_pool
from rollscope.envs.pools.base import EnvRequest, Pool
from rollscope.envs.pools.local import LocalPool
from rollscope.envs.timeouts import CallTimeout
from rollscope.episode import Episode, state_of
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.fixed import RandomPolicy
from rollscope.policies.mapping import PolicyMapper, SamePolicyForAll
from rollscope.rollout.action_log import ActionLog
from rollscope.rollout.loop import Rollout
from rollscope.rollout.sampler import EpisodeName, Fault, RolloutOptions
from rollscope.utils import seeding
from rollscope.video.media import Metrics
from rollscope.video.recorder import Clip, VideoRecorder

# A long episode is cut this often, so that its rows do not pile up.
_CUT_STEPS = 1000


@dataclass(frozen=True)
class EpisodeRequest:
    """One episode to be played."""

    id: str
    context: Context
    max_steps: int
    iteration: int = 0
    baseline: str | None = None
    film: bool = False
    # Warn if `max_steps` is reached. Probes expect to reach it.
    expect_end: bool = True
    # For the global generators, if not the episode's own seed.
    globals_seed: int | None = None
    # The `context.seed` of an env that is made for this game, if not the episode's own seed.
    launch_seed: int | None = None


@dataclass
class EpisodeResult:
    """How it went. `start` is a hash of the first observations."""

    record: EpisodeRecord
    recording: ActionLog | None
    metrics: MetricCollector
    start: str
    take: Clip | None = None
    faults: list[Fault] = field(default_factory=list)
    was_cut_off: bool = False
    # Whether the env was made for this play, and its constructor drew from a global generator.
    drew_when_made: bool = False

    def same_as(self, other: "EpisodeResult") -> bool:
        """Say whether two plays saw and earned exactly the same."""
        seen = [each.recording and each.recording.checksums for each in (self, other)]
        return seen[0] == seen[1] and self.record.total_reward == other.record.total_reward


class EpisodeFailed(Exception):
    """The env failed twice on one seed, and the run may survive that."""

    def __init__(self, faults: list[Fault]) -> None:
        self.faults = faults


def _fingerprint(value: Any) -> bytes:
    if isinstance(value, Mapping):
        return b"".join(_fingerprint(value[key]) for key in sorted(value, key=repr))
    if isinstance(value, tuple | list):
        return b"".join(map(_fingerprint, value))
    array = np.asarray(value)
    return array.tobytes() if array.dtype.kind in "biuf" else b""


class _Start(Callback):
    keep_history = False
    digest = ""

    def on_episode_start(self, episode: Episode) -> None:
        # Ids are left out, since some envs never repeat one.
        self.digest = hashlib.sha1(
            b"".join(sorted(_fingerprint(event[1]) for event in state_of(episode).events))
        ).hexdigest()


class CloneAfterReset(AdapterWrapper):
    """Deep-copies an env just after its reset, for envs whose seed does not decide the episode."""

    def __init__(self, inner: Adapter, copies: int) -> None:
        super().__init__(inner)
        self._copies = copies
        self.twins: list[Adapter] = []

    def reset(self, seed: int | None) -> Step:
        step = super().reset(seed)
        try:
            self.twins = [_ClonedEnv(*copy.deepcopy((self.inner, step))) for _ in range(self._copies)]
        except Exception:
            # The caller finds no twins, and reports the comparison as unpaired.
            self.twins = []
        return step


class _ClonedEnv(AdapterWrapper):
    """A copy that is already at the start of its episode."""

    def __init__(self, inner: Adapter, first: Step) -> None:
        super().__init__(inner)
        self._first, self._globals = first, seeding.global_state()

    def reset(self, seed: int | None) -> Step:
        seeding.set_global_state(self._globals)
        return self._first


@contextlib.contextmanager
def _forking(pool: Pool, copies: int) -> Iterator[CloneAfterReset | None]:
    """Have a pool's env copied after its reset during a block, if copies are wanted and it is in this process."""
    if not copies or not isinstance(pool, LocalPool):
        yield None
        return
    fork = pool.adapters[0] = CloneAfterReset(pool.adapters[0], copies)
    try:
        yield fork
    finally:
        if pool.adapters[:1] == [fork]:
            pool.adapters[0] = fork.inner


@dataclass
class KeptEnv:
    """An env that stays open from one episode to the next."""

    render: bool
    pool: Pool | None = None
    is_lent: bool = False
    """Whether it is a training env, which is not ours to close."""

    def close(self) -> None:
        """Close the env. The next episode makes a new one."""
        if self.pool is not None and not self.is_lent:
            pool, self.pool = self.pool, None
            pool.close()


@dataclass
class StepCount:
    """Env steps taken, by a stage and by all that are derived from it."""

    count: int = 0


@dataclass
class EpisodePlayer:
    """Where single episodes are played. They run one at a time, so the global generators can be seeded for each."""

    config: Config
    factory: EnvFactory
    guard: CallTimeout
    callbacks: Sequence[Callback] = ()
    restarts_left: int = 0
    kept: KeptEnv | None = None
    """Without this, each episode gets a new env."""
    steps: StepCount = field(default_factory=StepCount)
    twins: list[Adapter] = field(default_factory=list)
    """The copies that the last call to `play` made."""

    def has_env(self) -> bool:
        """Say whether an env is open between episodes."""
        return self.kept is not None and self.kept.pool is not None

    def close_env(self) -> None:
        """Close the env that is kept, if there is one."""
        if self.kept is not None:
            self.kept.close()

    def random_casting(self) -> PolicyMapper:
        """Return a casting in which every agent acts at random."""
        return SamePolicyForAll(lambda spaces: RandomPolicy(spaces, self.config.model))

    def without_episode_hooks(self) -> "EpisodePlayer":
        """Return a stage whose envs still go through `on_env_created`, for episodes that the user should not see."""
        hooks = EnvHooks(self.callbacks).env_created

        class Setup(Callback):
            def on_env_created(self, env: Any, context: Context, metrics: Metrics) -> None:
                for hook in hooks:
                    hook(env, context, metrics)

        return replace(self, callbacks=[Setup()], twins=[])

    def play(
        self, game: EpisodeRequest, casting: PolicyMapper, *, copies: int = 0, twin: Adapter | None = None
    ) -> EpisodeResult:
        """Play an episode, leaving `copies` of its start in `twins`; or play in one such twin."""
        camera = VideoRecorder(self.config.video, self.guard, deliver=False)
        start, metrics = _Start(), Metrics(self.config.video)
        hooks = EnvHooks([start, *self.callbacks, *([camera] if game.film else [])])
        if twin is not None:
            hooks.env_created = ()
        globals_seed = game.context.seed if game.globals_seed is None else game.globals_seed
        with seeding.borrowed_globals(globals_seed), self.guard.stalls.watching(), contextlib.ExitStack() as cleanup:
            cleanup.callback(camera.close)
            before = seeding.fingerprint()
            pool, is_new = cleanup.enter_context(self._env(game, copies, twin))
            drew_when_made = is_new and seeding.fingerprint() != before
            fork = cleanup.enter_context(_forking(pool, copies))
            camera.wanted[pool.orders[0].context.env_index] = int(game.film)
            rollout = Rollout(pool, casting, hooks, metrics, self._rules(game), env_count=1, envs_are_new=is_new)
            outcome = self._run(game, rollout, metrics)
        if copies:
            self.twins = fork.twins if fork else []
        take = camera.finished[0] if camera.finished else None
        if take is not None:
            take.video.finish()
        return replace(outcome, start=start.digest, take=take, drew_when_made=drew_when_made)

    @contextlib.contextmanager
    def _env(self, game: EpisodeRequest, copies: int, twin: Adapter | None) -> Iterator[tuple[Pool, bool]]:
        """Give the pool that a game is played in, and whether it is new."""
        kept = self.kept if self.kept is not None and twin is None else KeptEnv(render=game.film)
        # Only an env in this process can be copied.
        is_remote = self.config.rollout.remote_envs and not copies
        if copies and self.config.rollout.remote_envs and not isinstance(kept.pool, LocalPool):
            kept.close()
        is_new = kept.pool is None
        if kept.pool is None:
            context = game.context if game.launch_seed is None else replace(game.context, seed=game.launch_seed)
            order = EnvRequest(context, kept.render)
            if twin is not None:
                kept.pool = LocalPool(self.factory, self.guard, [order], [twin])
            else:
                kept.pool = open_pool(self.factory, self.guard, [order], remote=is_remote)
        try:
            yield kept.pool, is_new
        except BaseException:
            # A simulator that has failed often fails to close too, which must not hide the first error.
            with contextlib.suppress(Exception):
                kept.close()
            raise
        if kept is not self.kept:
            kept.close()

    def _rules(self, game: EpisodeRequest) -> RolloutOptions:
        return RolloutOptions(
            name_episode=lambda env_index, opened: EpisodeName(game.id, game.context.seed),
            seed=game.context.seed,
            evaluation=True,
            baseline=game.baseline,
            max_episode_steps=min(game.max_steps, self.config.rollout.max_episode_steps or game.max_steps),
            max_episodes=1,
            max_attempts=2,
        )

    def _run(self, game: EpisodeRequest, rollout: Rollout, metrics: Metrics) -> EpisodeResult:
        faults: list[Fault] = []
        while not rollout.finished_episodes:
            sample = rollout.sample(game.iteration, [_CUT_STEPS], self.restarts_left)
            faults += sample.faults
            self.steps.count += sample.env_steps
            self.restarts_left -= len(sample.faults)
            if not (rollout.finished_episodes or rollout.can_go_on()):
                raise EpisodeFailed(faults)
        record = sample.records[0]
        was_cut_off = game.expect_end and rollout.reached_step_limit and record.length >= game.max_steps
        if was_cut_off:
            metrics.warn(
                f"An evaluation episode was cut off at evaluation.max_steps ({game.max_steps:,}), and its return so "
                "far is counted. Give the env a time limit, or raise that setting."
            )
        return EpisodeResult(
            record, sample.action_logs.get(record.id), metrics.collector, "", faults=faults, was_cut_off=was_cut_off
        )

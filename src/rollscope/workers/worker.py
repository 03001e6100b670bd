"""The worker: one class, wherever it runs."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from rollscope.callbacks import builtin
from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import EnvHooks
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools import open_pool
from rollscope.envs.pools.base import EnvRequest, Pool
from rollscope.envs.pools.vector import VectorPool
from rollscope.envs.teams import Teams
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import ConfigError
from rollscope.learners import batch_editors, new_policy
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.run_policies import PolicyFactory, RunPolicies
from rollscope.policies.self_play import SelfPlayMapper
from rollscope.rollout.global_state import StateReader
from rollscope.rollout.loop import RolloutLoop
from rollscope.rollout.running_env import EnvProgress
from rollscope.rollout.sampler import EpisodeName, RolloutOptions, RolloutResult, Sampler
from rollscope.rollout.vector.choice import why_not_whole_arrays
from rollscope.rollout.vector.loop import VectorLoop
from rollscope.utils import seeding
from rollscope.video.hook_metrics import Metrics
from rollscope.video.recorder import VideoRecorder
from rollscope.workers.callback_sync.receiver import CallbackReceiver
from rollscope.workers.demonstrating import DemonstrationRound, Demonstrator
from rollscope.workers.evaluation_envs import EvaluationEnvs, Suite
from rollscope.workers.evaluation_mapper import Baseline
from rollscope.workers.extension import find_extension
from rollscope.workers.matches import Match, SeedGames
from rollscope.workers.messages import NewPolicy, WorkerReply, WorkerSample, WorkerSpec, WorkerUpdate
from rollscope.workers.paired_episodes import PairedEpisode, ResultOrFaults
from rollscope.workers.probing import EnvTraits, Pairing
from rollscope.workers.shares import steps_of_env

T = TypeVar("T")
# Any function of a worker. Usually a method with its arguments bound: `partial(Worker.renumber, first_episode=9)`.
WorkerCall = Callable[["Worker"], T]


class Worker:
    """Owns some training envs, and plays evaluation episodes. The trainer reaches it only through `call`."""

    def __init__(self, spec: WorkerSpec, heartbeat_path: str | None = None) -> None:
        """Get ready, and make no env yet.

        Args:
            spec: The settings, the callbacks, and which worker this is.
            heartbeat_path: A file in which to note each env call, so that another process can name one that hangs.
        """
        config = spec.config
        self.spec = spec
        self.config = config
        self.device = "cpu" if spec.has_own_process else config.device
        self.make_policy: PolicyFactory = new_policy
        self.metrics = Metrics(config.video)
        """What hooks log to while sampling."""
        self.pool: Pool | None = None
        """The training envs, once `start` has made them."""

        self._callbacks = [*builtin.before_users(config), *spec.callbacks, *builtin.after_users(config)]
        self._callback_receiver = CallbackReceiver(spec.callbacks) if spec.has_own_process else None
        self._extension = find_extension(spec.callbacks)
        self._timeout = CallTimeout(config.rollout.timeout_s, heartbeat_path)
        self._recorder = VideoRecorder(config.video, self._timeout, deliver=True)
        self._training_callbacks: Sequence[Callback] = ()
        self._sampler: Sampler | None = None
        self._sampler_note = ""
        self._demonstrator: Demonstrator | None = None
        self._evaluation_envs = EvaluationEnvs(
            config, spec.worker_index, self._timeout, self._callbacks, spec.registry, self._lend_training_env
        )
        self._policies_from_trainer: set[str] = set()
        self._restarts_left = 0
        # The envs of all workers. Each env's episode numbers go up by this much, so no two envs share one.
        self._total_envs = config.rollout.envs
        self._seed_offset = seeding.derive(config.seed, "episodes")

    @functools.cached_property
    def run_policies(self) -> RunPolicies:
        """The worker's policies. They are made in the first call, since an extension has no attributes before."""
        return self._extension.make_policies(self)

    @functools.cached_property
    def _self_play(self) -> SelfPlayMapper:
        return SelfPlayMapper(self.run_policies, self.config)

    # Every call.

    def call(self, update: WorkerUpdate, request: WorkerCall[T]) -> WorkerReply[T]:
        """Take what has changed in the trainer, and then run `request(self)`."""
        if self._callback_receiver:
            self._callback_receiver.apply(update.callback_updates)
        self._update_policies(update)
        self._restarts_left = update.restarts_left
        self._extension.before_call(self)
        with self._timeout.stalls.watching():
            answer = request(self)
        return self._reply(answer)

    def _update_policies(self, update: WorkerUpdate) -> None:
        gone = set(update.dropped)
        if update.policy_changes is not None:
            gone |= self.run_policies.follow(update.policy_changes)
        self.run_policies.forget(gone)
        if isinstance(self._sampler, VectorLoop) and (gone or (update.policy_changes and update.policy_changes.added)):
            self._leave_whole_arrays(self._sampler)
        if self._sampler is not None and (gone or update.policy_changes is not None):
            self._sampler.forget_policies(gone)
        self.run_policies.load(update.snapshots)
        self._policies_from_trainer = (self._policies_from_trainer - gone) | update.snapshots.keys()
        self._self_play.draw = update.pool_draw

    def _reply(self, answer: T) -> WorkerReply[T]:
        progress = self._sampler.progress() if self._sampler else {}
        episodes_opened = max((env.opened for env in progress.values()), default=0)
        return WorkerReply(
            answer=answer,
            new_policies=self._policies_unknown_to_trainer(),
            masks_in_info=self._sampler.policies_masked_by_info() if self._sampler else set(),
            changed_attributes=self._callback_receiver.changed() if self._callback_receiver else set(),
            episodes_opened=episodes_opened,
            next_episode=self.spec.first_episode + episodes_opened * self._total_envs,
            env_count=len(progress),
            is_vector=self.pool is not None and self.pool.pacing == "lockstep",
            sampler_note=self._sampler_note,
        )

    def _policies_unknown_to_trainer(self) -> dict[str, NewPolicy]:
        new_policies = {}
        for name, policy in self.run_policies.policies.items():
            state_space = policy.state_codec.space if policy.state_codec else None
            awaits_state = policy.reads_state and state_space is None
            if name not in self._policies_from_trainer and self.run_policies.learns(name) and not awaits_state:
                new_policies[name] = NewPolicy(policy.spaces, state_space)
        return new_policies

    # Starting and ending.

    def start(self) -> None:
        """Make the training envs, and the policies whose spaces they declare."""
        spec = self.spec
        if not spec.env_indices:
            return
        seed = seeding.derive(self.config.seed, "globals", spec.worker_index, spec.first_episode, spec.episodes_opened)
        # In the trainer's process the global generators are the trainer's to look after.
        if spec.has_own_process:
            seeding.seed_globals(seed)

        pool = self._open_pool()
        self.pool = pool
        if self.config.evaluation.envs == "training":
            _require_lendable(pool)
        if pool.pacing == "lockstep":
            # A vector env decides for itself how many envs it has, and each worker has one.
            self._total_envs = len(pool.requests) * max(self.config.rollout.workers, 1)

        callbacks = list(self._callbacks)
        if spec.recorded_envs.intersection(spec.env_indices):
            callbacks.append(self._recorder)
        self._training_callbacks = callbacks
        self._sampler = self._choose_sampler(pool)
        Teams(self.config.teams).check(pool.adapters[0])
        self.declare_policies()

        if spec.global_state is not None:
            seeding.set_global_state(spec.global_state)
        elif spec.has_own_process and spec.progress:
            # The run goes on, but has no saved state for this worker. A new seed keeps it from repeating its draws.
            episodes_so_far = sum(env.opened for env in spec.progress.values())
            seeding.seed_globals(seeding.derive(seed, episodes_so_far))

    def declare_policies(self) -> None:
        """Build the learned policies whose spaces the training envs declare, unless they are built."""
        if self.pool is None:
            return
        adapter = self.pool.adapters[0]
        self.run_policies.declare(adapter)
        policies = self.run_policies.policies
        readers = [policy for name, policy in policies.items() if policy.reads_state and self.run_policies.learns(name)]
        if readers and self.pool.pacing == "lockstep":
            raise ConfigError('model.critic = "state" cannot read the state of a vector env. Pass a single env.')
        if readers and (state := StateReader.before_reset(adapter)):
            for policy in readers:
                policy.see_state(state.space)

    def _open_pool(self) -> Pool:
        spec = self.spec
        config = self.config
        rendered_envs = set(spec.recorded_envs)
        if config.evaluation.envs == "training" and config.video.every:
            # Evaluation borrows the first env, and may ask it for a video.
            rendered_envs.add(spec.env_indices[0])
        requests = []
        for env_index in spec.env_indices:
            first_seed = self._name_episode(env_index, self._progress_at_start(env_index).opened).seed
            context = Context(spec.worker_index, env_index, evaluation=False, restarts=spec.restarts, seed=first_seed)
            requests.append(EnvRequest(context, render=env_index in rendered_envs))
        factory = EnvFactory.for_run(config, config.env_config, spec.registry)
        return open_pool(factory, self._timeout, requests, remote=config.rollout.remote_envs)

    def _choose_sampler(self, pool: Pool) -> Sampler:
        """Return the fastest loop that can play the training envs. The rest of the worker knows only a `Sampler`."""
        callbacks = self._training_callbacks
        options = self.rollout_options()
        if not isinstance(pool, VectorPool):
            return self._general_loop(pool, callbacks, options, envs_are_new=True)
        need = why_not_whole_arrays(self.run_policies.config, callbacks, len(pool.requests))
        if need is not None:
            self._sampler_note = f"one copy of the vector env at a time, which is slower, for the sake of {need}"
            return self._general_loop(pool, callbacks, options, envs_are_new=True)
        self._sampler_note = "whole arrays of the vector env, since nothing needs single steps"
        info_keys = self.config.metrics.info_keys
        return VectorLoop(pool, self.run_policies, EnvHooks(callbacks), self.metrics, options, info_keys)

    def _leave_whole_arrays(self, sampler: VectorLoop) -> None:
        """Go on with the general loop, which can follow policies that come and go. The episodes in play are dropped."""
        assert isinstance(self.pool, VectorPool)
        self.pool.forget_episodes()
        options = replace(self.rollout_options(), progress_of=sampler.progress().__getitem__)
        self._sampler = self._general_loop(self.pool, self._training_callbacks, options, envs_are_new=False)

    def _general_loop(
        self, pool: Pool, callbacks: Sequence[Callback], options: RolloutOptions, *, envs_are_new: bool
    ) -> Sampler:
        mapper = self._self_play if self.config.self_play.every else self.run_policies
        return RolloutLoop(pool, mapper, EnvHooks(callbacks), self.metrics, options, envs_are_new=envs_are_new)

    def rollout_options(self) -> RolloutOptions:
        """Return the options with which the training envs are played."""
        config = self.config
        return RolloutOptions(
            name_episode=self._name_episode,
            seed=seeding.derive(config.seed, self.spec.first_episode),
            learns=self.run_policies.learns,
            editors=batch_editors(lambda: self.run_policies.config),
            teams=Teams(config.teams),
            progress_of=self._progress_at_start,
            reseed=config.rollout.reseed,
            whole_episodes=config.rollout.whole_episodes,
            count_agent_steps=config.rollout.batch_unit == "agent_steps",
            max_episode_steps=config.rollout.max_episode_steps or math.inf,
            keep_replays=config.replay.keep,
            history_in_memory=self._extension.history_in_memory,
        )

    def _progress_at_start(self, env_index: int) -> EnvProgress:
        return self.spec.progress.get(env_index, EnvProgress(opened=self.spec.episodes_opened))

    def _name_episode(self, env_index: int, episodes_opened: int) -> EpisodeName:
        number = self.spec.first_episode + episodes_opened * self._total_envs + env_index
        return EpisodeName(f"train-{number}", seeding.training_seed(self._seed_offset, number))

    def renumber(self, first_episode: int) -> None:
        """Number new episodes from here on."""
        self.spec = replace(self.spec, first_episode=first_episode)

    def close(self) -> None:
        """Close the envs."""
        self._recorder.close()
        with contextlib.closing(self._timeout):
            try:
                self._evaluation_envs.close()
            finally:
                if self.pool:
                    self.pool.close()

    # Training.

    def sample(self, iteration: int, videos: Mapping[int, int]) -> WorkerSample:
        """Sample this worker's share of a batch.

        Args:
            iteration: The iteration that the batch is for.
            videos: By env index: how many new episodes to record.
        """
        sampler = self._sampler
        assert sampler is not None
        self._demonstrator = None
        # The envs inside a vector env have other indices than those that the settings count.
        for index_in_settings, env_index in zip(
            self.spec.env_indices, sampler.progress() if videos else (), strict=False
        ):
            if index_in_settings in videos:
                self._recorder.wanted[env_index] = videos[index_in_settings]
        result = self._sample_in_fragments(sampler, iteration)
        return WorkerSample(
            worker_index=self.spec.worker_index,
            result=result,
            metrics=self.metrics.collector.drain(),
            progress=sampler.progress(),
            global_state=seeding.global_state() if self.spec.has_own_process else None,
        )

    def _sample_in_fragments(self, sampler: Sampler, iteration: int) -> RolloutResult:
        """Take each env's steps, at most `rollout.fragment_steps` at a time."""
        steps_left = [steps_of_env(self.config, iteration, env_index) for env_index in self.spec.env_indices]
        fragment_steps = self.config.rollout.fragment_steps or max(*steps_left, 1)
        restarts_left = self._restarts_left
        fragments: list[RolloutResult] = []
        while not fragments or any(steps_left):
            fragment = sampler.sample(iteration, [min(left, fragment_steps) for left in steps_left], restarts_left)
            for record in fragment.records:
                record.finished_at += fragment_steps * len(fragments)
            fragments.append(fragment)
            restarts_left -= len(fragment.faults)
            for index, overrun in enumerate(fragment.overruns):
                steps_left[index] = max(steps_left[index] - fragment_steps - overrun, 0)
        return RolloutResult.joined(fragments)

    # Other uses of the training envs, between two batches.

    def for_each_env(self, function: Callable[[Any], T]) -> list[T]:
        """Call a function on each training env, and return what it returned."""
        if self.pool is None:
            return []
        return [adapter.apply(function) for adapter in self.pool.adapters]

    def demonstrate(self, round: DemonstrationRound) -> RolloutResult:
        """Take this worker's share of a round of `imitate`. Hooks run as in training, and what they log is dropped."""
        if self._demonstrator is None:
            new_sampler = functools.partial(self.extra_sampler, self._callbacks)
            options = self.rollout_options()
            self._demonstrator = Demonstrator(self.config, options, new_sampler, round.number, self._total_envs)
        logged_before = self.metrics.collector.drain()
        try:
            return self._demonstrator.play(round, self.spec.env_indices, self._restarts_left)
        finally:
            self.metrics.collector.drain()
            self.metrics.collector.merge(logged_before)

    def give_up_episodes(self) -> None:
        """Drop the training episodes in play, unreported. The next batch begins with a reset of every env."""
        if self._sampler is not None:
            self._sampler.give_up_episodes(seed_next=False)

    def extra_sampler(self, callbacks: Sequence[Callback], options: RolloutOptions) -> Sampler:
        """Give up the training episodes, and return a second sampler of the training envs.

        It acts with `run_policies`. Nothing that it samples is trained on, and what its hooks log goes to `metrics`.
        Use it only until this worker next samples a batch.

        Args:
            callbacks: The only ones whose hooks it runs. The envs are not new, so `on_env_created` is not called.
            options: How to play. Start from `rollout_options()`.
        """
        if self.pool is None:
            raise ConfigError(f"Worker {self.spec.worker_index} has no training envs.")
        self.give_up_episodes()
        return self._general_loop(self.pool, callbacks, options, envs_are_new=False)

    def _lend_training_env(self) -> Pool | None:
        """Free the first training env for an evaluation, and return its pool. None if there are no training envs."""
        if self._sampler is None or self.pool is None:
            return None
        _require_lendable(self.pool)
        self._sampler.give_up_episodes(1, seed_next=True)
        return self.pool

    # Evaluation. Each method returns its answer, and the env steps that it took.

    def probe(self, suite: Suite, spare_index: int) -> tuple[EnvTraits, int]:
        """Find out how the env can be evaluated."""
        has_training_envs = self.pool is not None
        return self._evaluation_envs.probe(suite, spare_index, self._restarts_left, has_training_envs=has_training_envs)

    def find_pairing(self, suite: Suite, traits: EnvTraits, try_seed: bool) -> tuple[Pairing, int]:
        """Find out how evaluation episodes can be paired."""
        return self._evaluation_envs.find_pairing(suite, traits, self._restarts_left, try_seed)

    def play(
        self,
        suite: Suite,
        traits: EnvTraits,
        episodes: Sequence[PairedEpisode],
        baselines: Mapping[str, Baseline],
        pairing: Pairing,
    ) -> tuple[list[ResultOrFaults], int]:
        """Play evaluation episodes, each with the trained policies and with every baseline."""
        return self._evaluation_envs.play(
            suite, traits, episodes, baselines, pairing, self.run_policies, self._restarts_left
        )

    def play_match(
        self, suite: Suite, traits: EnvTraits, episodes: Sequence[PairedEpisode], match: Match
    ) -> tuple[list[SeedGames], int]:
        """Play some seeds of a match, from each seat."""
        return self._evaluation_envs.play_match(suite, traits, episodes, match, self.run_policies, self._restarts_left)

    def play_at_random(self, suite: Suite, traits: EnvTraits, seed: int) -> tuple[list[EpisodeRecord], int]:
        """Play an episode in which every agent acts at random."""
        return self._evaluation_envs.play_at_random(suite, traits, seed)


def _require_lendable(pool: Pool) -> None:
    adapter = pool.adapters[0]
    if pool.pacing == "lockstep" or adapter.reports_lives:
        raise ConfigError(
            f"evaluation.envs = 'training' plays single episodes in one training env, which a "
            f"{adapter.kind} cannot do. Leave it at 'separate'."
        )

"""The envs in which one worker evaluates."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import EnvHooks
from rollscope.config import Config, EvaluationConfig
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory, locate_source
from rollscope.envs.pools.base import Pool, came_from_constructor
from rollscope.envs.timeouts import CallTimeout
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.run_policies import RunPolicies
from rollscope.rollout.single_episode import EpisodePlayer, EpisodeRequest, KeptEnv
from rollscope.workers.evaluation_mapper import Baseline
from rollscope.workers.matches import Match, MatchPlayer, SeedGames
from rollscope.workers.paired_episodes import PairedEpisode, PairedPlayer, ResultOrFaults
from rollscope.workers.probing import EnvTraits, Pairing, find_pairing, probe


@dataclass(frozen=True)
class Suite:
    """One `env_config` to evaluate with, as a worker is told of it."""

    name: str
    """Empty for the main suite."""
    number: int
    """0 for the main suite, and from 1 for those in the run's settings. Suites of one number share a kept env."""
    settings: EvaluationConfig
    first_env_index: int
    """Its envs are numbered from here."""
    render: bool
    stays_open: bool
    """Whether its env is going to be needed by another evaluation."""


class _MadeWith(NamedTuple):
    """What must be the same for an open env to be used again."""

    first_env_index: int
    render: bool
    env_config: str


class _SuiteEnv(NamedTuple):
    made_with: _MadeWith
    kept_env: KeptEnv


class EvaluationEnvs:
    """Plays a worker's evaluation episodes and probes, and keeps at most one env open for each suite."""

    def __init__(
        self,
        config: Config,
        worker_index: int,
        timeout: CallTimeout,
        callbacks: Sequence[Callback],
        registry: Sequence[bytes],
        lend_training_env: Callable[[], Pool | None],
    ) -> None:
        """Get ready to evaluate. No env is made until one is needed.

        Args:
            config: The run's settings.
            worker_index: The worker that these envs belong to.
            timeout: The time limit for each call to an env.
            callbacks: Those whose hooks run beside the envs.
            registry: Gymnasium's registry in the trainer's process, packed.
            lend_training_env: Returns the worker's training envs, if it has any, for `evaluation.envs = "training"`.
        """
        self._config = config
        self._worker_index = worker_index
        self._timeout = timeout
        self._callbacks = callbacks
        self._registry = registry
        self._lend_training_env = lend_training_env
        self._envs_by_suite_number: dict[int, _SuiteEnv] = {}

    def probe(
        self, suite: Suite, spare_index: int, restarts_left: int, has_training_envs: bool
    ) -> tuple[EnvTraits, int]:
        """Find out how the env can be evaluated. Returns its traits, and the env steps that this took."""
        if self._is_started_by_hand(suite):
            # One copy plays everything, and has taken its only seed when it was started.
            return EnvTraits("in_order", repeats=False), 0
        if getattr(locate_source(self._config.env), "one_per_worker", False) is True:
            # Each copy is a whole program, which takes its seed at launch.
            return EnvTraits("never", repeats=True), 0
        player = self._player(suite, restarts_left)
        beside_training = has_training_envs and not self._config.rollout.remote_envs
        try:
            traits = probe(player, self._first_context(suite), spare_index, beside_training=beside_training)
        except Exception as error:
            if has_training_envs and came_from_constructor(error):
                error.add_note("If only one copy of the env can exist, set evaluation.envs = 'training'.")
            raise
        if not self._can_keep_env(traits):
            self._close_env(suite.number)
        return traits, player.env_steps.count

    def find_pairing(self, suite: Suite, traits: EnvTraits, restarts_left: int, try_seed: bool) -> tuple[Pairing, int]:
        """Find out how episodes can be paired. Returns the pairing, and the env steps that this took."""
        if self._is_started_by_hand(suite):
            return "none", 0
        player = self._player(suite, restarts_left)
        if traits.reuse == "never":
            player = replace(player, kept_env=None)
        try:
            pairing = find_pairing(player, self._first_context(suite), try_seed)
        finally:
            if not self._can_keep_env(traits):
                self._close_env(suite.number)
        return pairing, player.env_steps.count

    def play(
        self,
        suite: Suite,
        traits: EnvTraits,
        episodes: Sequence[PairedEpisode],
        baselines: Mapping[str, Baseline],
        pairing: Pairing,
        policies: RunPolicies,
        restarts_left: int,
    ) -> tuple[list[ResultOrFaults], int]:
        """Play episodes with the policies and each baseline. Returns what came of each, and the env steps of all."""
        with self._playing(suite, traits, restarts_left) as player:
            paired_player = PairedPlayer(player, policies, suite.settings, baselines, self._worker_index)
            needs_new_envs = traits.reuse == "in_order" and not self._is_started_by_hand(suite)
            results = paired_player.play(episodes, pairing, new_env_for_each_baseline=needs_new_envs)
        return results, player.env_steps.count

    def play_match(
        self,
        suite: Suite,
        traits: EnvTraits,
        episodes: Sequence[PairedEpisode],
        match: Match,
        policies: RunPolicies,
        restarts_left: int,
    ) -> tuple[list[SeedGames], int]:
        """Play some seeds of a match. Returns the games on each, and the env steps of all."""
        with self._playing(suite, traits, restarts_left) as player:
            played = MatchPlayer(player, policies, suite.settings, match, self._worker_index).play(episodes)
        return played, player.env_steps.count

    def play_at_random(self, suite: Suite, traits: EnvTraits, seed: int) -> tuple[list[EpisodeRecord], int]:
        """Play an episode that no hook sees. Returns its record, if the env takes random play, and its steps."""
        if self._is_started_by_hand(suite):
            return [], 0
        context = replace(self._first_context(suite), seed=seed)
        request = EpisodeRequest("probe", context, suite.settings.max_steps, expect_end=False)
        records = []
        with self._playing(suite, traits, restarts_left=0) as player, contextlib.suppress(Exception):
            records.append(player.without_episode_hooks().play_at_random(request).record)
        return records, player.env_steps.count

    @contextlib.contextmanager
    def _playing(self, suite: Suite, traits: EnvTraits, restarts_left: int) -> Iterator[EpisodePlayer]:
        """Yield a player with the env that suits a suite, and afterwards close that env unless it is to be kept."""
        player = self._player(suite, restarts_left)
        training_pool = self._lend_training_env() if suite.settings.envs == "training" else None
        if training_pool is not None:
            player.kept_env = KeptEnv(render=suite.render, pool=training_pool, is_lent=True)
        elif traits.reuse == "never":
            player.kept_env = None
        yield player
        if not (suite.stays_open and self._can_keep_env(traits)):
            self._close_env(suite.number)

    def close(self) -> None:
        """Close every env, even if closing one of them fails."""
        with contextlib.ExitStack() as cleanup:
            for suite_env in self._envs_by_suite_number.values():
                cleanup.callback(suite_env.kept_env.close)

    def _player(self, suite: Suite, restarts_left: int) -> EpisodePlayer:
        """Return a player with the suite's kept env. One that was made with other settings is closed first."""
        env_config = self._config.evaluation_env_config(suite.settings)
        made_with = _MadeWith(suite.first_env_index, suite.render, repr(suite.settings.env_config))
        suite_env = self._envs_by_suite_number.get(suite.number)
        if suite_env is None or suite_env.made_with != made_with:
            self._close_env(suite.number)
            suite_env = _SuiteEnv(made_with, KeptEnv(render=suite.render))
            self._envs_by_suite_number[suite.number] = suite_env
        factory = EnvFactory.for_run(self._config, env_config, self._registry)
        return EpisodePlayer(self._config, factory, self._timeout, self._callbacks, restarts_left, suite_env.kept_env)

    def _is_started_by_hand(self, suite: Suite) -> bool:
        return EnvFactory.for_run(self._config, self._config.evaluation_env_config(suite.settings)).is_started_by_hand()

    def _first_context(self, suite: Suite) -> Context:
        return Context(self._worker_index, suite.first_env_index, evaluation=True, seed=suite.settings.seed)

    def _can_keep_env(self, traits: EnvTraits) -> bool:
        """Say whether an env that has been played in is as good as a new one."""
        # A hook that sets envs up may apply a curriculum's level, so each evaluation then needs a new env.
        return traits.reuse == "always" and not EnvHooks(self._callbacks).env_created

    def _close_env(self, suite_number: int) -> None:
        if suite_number in self._envs_by_suite_number:
            self._envs_by_suite_number[suite_number].kept_env.close()

"""The envs in which one worker evaluates."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import EnvHooks
from rollscope.config import Config, EvaluationConfig
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory, locate
from rollscope.envs.pools.base import Pool, was_in_making
from rollscope.envs.timeouts import CallTimeout
from rollscope.policies.run_policies import RunPolicies
from rollscope.rollout.sampler import Fault
from rollscope.rollout.single_episode import EpisodePlayer, KeptEnv
from rollscope.workers.paired_episodes import Baseline, PairedEpisode, PairedPlayer, PairedResult
from rollscope.workers.probing import EnvTraits, Pairing, find_pairing, probe


@dataclass(frozen=True)
class Suite:
    """One `env_config` to evaluate with, as a worker is told of it."""

    name: str
    place: int
    """Suites with the same place take turns with one kept env."""
    settings: EvaluationConfig
    first_env_index: int
    """Its envs are numbered from here."""
    render: bool
    stays_open: bool
    """Whether its env is going to be needed by another evaluation."""


class EvaluationEnvs:
    """Keeps at most one env open for each suite."""

    def __init__(
        self,
        config: Config,
        worker_index: int,
        guard: CallTimeout,
        callbacks: Sequence[Callback],
        registry: Sequence[bytes],
        lend_training_env: Callable[[], Pool | None],
    ) -> None:
        self._config = config
        self._worker_index = worker_index
        self._guard = guard
        self._callbacks = callbacks
        self._registry = registry
        self._lend_training_env = lend_training_env
        # By a suite's place: what its env was made with, and the env.
        self._kept: dict[int, tuple[object, KeptEnv]] = {}

    def _stage(self, suite: Suite, restarts_left: int) -> EpisodePlayer:
        arguments = self._config.evaluation_env_config(suite.settings)
        made_with = suite.first_env_index, suite.render, repr(suite.settings.env_config)
        if suite.place not in self._kept or self._kept[suite.place][0] != made_with:
            self._close(suite.place)
            self._kept[suite.place] = made_with, KeptEnv(render=suite.render)
        factory = EnvFactory.for_run(self._config, arguments, self._registry)
        return EpisodePlayer(
            self._config, factory, self._guard, self._callbacks, restarts_left, self._kept[suite.place][1]
        )

    def _context(self, suite: Suite) -> Context:
        return Context(self._worker_index, suite.first_env_index, evaluation=True, seed=suite.settings.seed)

    def probe(
        self, suite: Suite, spare_index: int, restarts_left: int, has_training_envs: bool
    ) -> tuple[EnvTraits, int]:
        """Find out how the env can be evaluated. Returns that, and the env steps that it took."""
        if getattr(locate(self._config.env), "one_per_worker", False) is True:
            # Each copy is a whole program, which takes its seed at launch.
            return EnvTraits("never", repeats=True), 0
        stage = self._stage(suite, restarts_left)
        beside_training = has_training_envs and not self._config.rollout.remote_envs
        try:
            traits = probe(stage, self._context(suite), spare_index, beside_training=beside_training)
        except Exception as error:
            if has_training_envs and was_in_making(error):
                error.add_note("If only one copy of the env can exist, set evaluation.envs = 'training'.")
            raise
        if self._has_setup_hooks():
            self._close(suite.place)
        return traits, stage.steps.count

    def find_pairing(self, suite: Suite, traits: EnvTraits, restarts_left: int, try_seed: bool) -> tuple[Pairing, int]:
        """Find out how episodes can be paired. Returns that, and the env steps that it took."""
        stage = self._stage(suite, restarts_left)
        try:
            probed = replace(stage, kept=None) if traits.reuse == "never" else stage
            pairing = find_pairing(probed, self._context(suite), try_seed)
        finally:
            if traits.reuse != "always" or self._has_setup_hooks():
                self._close(suite.place)
        return pairing, stage.steps.count

    def play(
        self,
        suite: Suite,
        traits: EnvTraits,
        matches: Sequence[PairedEpisode],
        baselines: Mapping[str, Baseline],
        pairing: Pairing,
        roster: RunPolicies,
        restarts_left: int,
    ) -> tuple[list[PairedResult | list[Fault]], int]:
        """Play matches. Returns each one's result, or its faults if it broke, and the env steps that all took."""
        stage = self._stage(suite, restarts_left)
        if suite.settings.envs == "training" and (lent := self._lend_training_env()) is not None:
            stage.kept = KeptEnv(render=suite.render, pool=lent, is_lent=True)
        elif traits.reuse == "never":
            stage.kept = None
        referee = PairedPlayer(stage, roster, suite.settings, baselines, self._worker_index)
        results = referee.play(matches, pairing, new_env_for_each_player=traits.reuse == "in_order")
        if not suite.stays_open or traits.reuse != "always" or self._has_setup_hooks():
            self._close(suite.place)
        return results, stage.steps.count

    def _has_setup_hooks(self) -> bool:
        """Say whether a hook sets envs up. It may apply a curriculum's level, so each evaluation needs a new env."""
        return bool(EnvHooks(self._callbacks).env_created)

    def _close(self, place: int) -> None:
        if place in self._kept:
            self._kept[place][1].close()

    def close(self) -> None:
        """Close every env."""
        with contextlib.ExitStack() as stack:
            for place in self._kept:
                stack.callback(self._close, place)

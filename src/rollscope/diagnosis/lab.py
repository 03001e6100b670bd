"""Playing the episodes of experiments, in one env at a time and within a budget of env steps."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rollscope.callbacks.base import Callback
from rollscope.config import Config
from rollscope.diagnosis.comparisons import MAX_PAIRS
from rollscope.diagnosis.players import ExperimentMapper, LifeTrace, ObservationPool, PlayStyle, Subject
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory
from rollscope.envs.timeouts import CallTimeout
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.run_policies import RunPolicies
from rollscope.rollout.single_episode import EpisodePlayer, EpisodeRequest, KeptEnv
from rollscope.spaces import ActionCodec
from rollscope.utils.seeding import unseen_seed


@dataclass(frozen=True)
class PlayedEpisode:
    """One episode of an experiment."""

    score: float | None
    """The subject's return, or None if it had no part in the episode."""
    length: int
    was_cut_off: bool
    lives: list[LifeTrace]
    """The subject's."""
    side_returns: list[float]
    """In a multi-agent env: the return of each team that the subject played."""
    checksums: list[int] | None
    """Of the observations of every life, and not only the subject's."""
    actions: ActionCodec | None
    """The subject's, unless it had several kinds of action or took none."""


class Lab:
    """Plays episode number `index` on the same seed in every style, and remembers what it has played."""

    def __init__(
        self, config: Config, policies: RunPolicies, callbacks: Sequence[Callback], *, budget: int, horizon: int
    ) -> None:
        """Get ready. The env is made for the first episode.

        Args:
            config: The run's settings.
            policies: The run's policies.
            callbacks: Those whose hooks run beside the env.
            budget: The most env steps that all episodes together may take.
            horizon: The length at which an episode is cut off.
        """
        self.config = config
        self.policies = policies
        self.budget = budget
        self.horizon = horizon
        self.pools: defaultdict[Subject, ObservationPool] = defaultdict(ObservationPool)
        """What each subject has seen in sampled play."""
        self._trials: defaultdict[tuple[Subject, PlayStyle], list[PlayedEpisode]] = defaultdict(list)
        self._first_seed = unseen_seed(config.seed, MAX_PAIRS)
        self._is_in_evaluation_env = False
        factory = EnvFactory.for_run(config, config.env_config)
        timeout = CallTimeout(config.rollout.timeout_s)
        self._player = EpisodePlayer(config, factory, timeout, callbacks, kept_env=KeptEnv(render=False))

    @property
    def env_steps(self) -> int:
        """How many have been taken."""
        return self._player.env_steps.count

    def played(self, subject: Subject, style: PlayStyle) -> list[PlayedEpisode]:
        """Return the episodes that have been played in a style."""
        return list(self._trials[subject, style])

    def trials(self, subject: Subject, *styles: PlayStyle, allowance: float) -> Iterator[tuple[PlayedEpisode, ...]]:
        """Yield an episode in each style, seed after seed. Those that have been played before cost nothing.

        No new seed is begun once `allowance` env steps have been spent here. The budget is never passed.
        """
        limit = self.env_steps + allowance
        for index in range(MAX_PAIRS):
            lacking = [style for style in styles if len(self._trials[subject, style]) <= index]
            if lacking and self.env_steps >= limit:
                return
            for style in lacking:
                trial = self.play(subject, style, index)
                if trial is None:
                    return
                self._trials[subject, style].append(trial)
            yield tuple(self._trials[subject, style][index] for style in styles)

    def scores(
        self, subject: Subject, first: PlayStyle, second: PlayStyle, *, allowance: float, seeds: int = MAX_PAIRS
    ) -> Iterator[tuple[float, float]]:
        """Yield the subject's scores in two styles, as `trials` does, on at most this many seeds."""
        for one, other in itertools.islice(self.trials(subject, first, second, allowance=allowance), seeds):
            if one.score is not None and other.score is not None:
                yield one.score, other.score

    def play(self, subject: Subject, style: PlayStyle, index: int) -> PlayedEpisode | None:
        """Play an episode anew. Returns None if the budget ran out before its end."""
        horizon = style.horizon or self.horizon
        max_steps = min(horizon, self.budget - self.env_steps)
        if max_steps < 1:
            return None
        self._choose_env(style.in_evaluation_env)
        seed = self._first_seed + index
        # The index follows those of the training envs, which may still be running.
        context = Context(env_index=self.config.rollout.envs, evaluation=True, seed=seed)
        baseline = "random" if style.at_random else None
        request = EpisodeRequest(f"diagnose-{index}", context, max_steps, baseline=baseline, expect_end=False)
        mapper = ExperimentMapper(self.policies, subject, style, seed, self.pools[subject])
        result = self._player.play(request, mapper)

        record = result.record
        was_cut_off = record.length >= max_steps and not record.terminated
        if was_cut_off and max_steps < horizon:
            return None
        acting = mapper.acting
        lives = mapper.finished_traces()
        return PlayedEpisode(
            score=_score(record, list(acting)) if lives else None,
            length=record.length,
            was_cut_off=was_cut_off,
            lives=lives,
            side_returns=[side.mean_return for side in record.sides if not acting.keys().isdisjoint(side.policies)],
            checksums=result.checksums,
            actions=next(iter(acting.values())).actions if len(acting) == 1 else None,
        )

    def _choose_env(self, in_evaluation_env: bool) -> None:
        if in_evaluation_env == self._is_in_evaluation_env:
            return
        config = self.config
        env_config = config.evaluation_env_config(config.evaluation) if in_evaluation_env else config.env_config
        self._player.close_env()
        self._player.factory = EnvFactory.for_run(config, env_config)
        self._is_in_evaluation_env = in_evaluation_env

    def close(self) -> None:
        """Close the env. A simulator that fails to close must not cost the findings."""
        with contextlib.suppress(Exception):
            self._player.close_env()


def _score(record: EpisodeRecord, names: Sequence[str]) -> float:
    """Return what the lives of some policies earned together. A scene's score is the mean, as in evaluation."""
    if not record.lives:
        return record.total_reward
    returns = [life_return for policy, life_return in record.lives if policy in names]
    is_scene = not record.returns
    return sum(returns) / max(len(returns), 1) if is_scene else sum(returns)

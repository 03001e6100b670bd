"""Having the workers play a suite's episodes, in whatever way its env allows."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

from rollscope.evaluation.baselines import BaselineCache, task_key
from rollscope.evaluation.zero_sum import ZeroSumEvidence
from rollscope.workers.evaluation_envs import Suite
from rollscope.workers.evaluation_mapper import Baseline
from rollscope.workers.group import WorkerGroup
from rollscope.workers.matches import Match, SeedGames
from rollscope.workers.paired_episodes import PairedEpisode, PairedResult, ResultOrFaults
from rollscope.workers.probing import EnvTraits, Pairing
from rollscope.workers.worker import Worker

T = TypeVar("T")

# The most episodes of random play that are spent on finding out whether returns sum to zero.
_ZERO_SUM_EPISODES = 10


class SuiteOutcome(NamedTuple):
    """What came of playing one suite."""

    results: list[PairedResult]
    """In the order of their seeds."""
    dropped: int
    """How many episodes have no result, because the env failed twice."""
    pairing: Pairing


@dataclass
class _EnvKnowledge:
    """What is known of the env under one `env_config`."""

    traits: EnvTraits
    pairing: Pairing | None = None
    """None until a baseline needs it."""
    start_hashes: dict[int, str] = field(default_factory=dict)
    """By seed, the hash of the first observations that the episode had when it was first played."""
    is_zero_sum: bool | None = None
    """None until a baseline needs it."""

    def starts_have_changed(self, results: Sequence[PairedResult]) -> bool:
        """Note how each seed started, and say whether one started otherwise in the past, or for a baseline."""
        have_changed = False
        for paired in results:
            seed = paired.trained.record.seed or 0
            first_hash = self.start_hashes.setdefault(seed, paired.trained.start_hash)
            if any(result.start_hash != first_hash for result in paired.all_results()):
                have_changed = True
        return have_changed


class EpisodeDispatcher:
    """Probes the env, shares episodes among the workers, and plays them again if the probe proves wrong."""

    def __init__(self, group: WorkerGroup, run_baselines: Mapping[str, Baseline], *, has_env_hooks: bool) -> None:
        """Get ready to play.

        Args:
            group: The workers.
            run_baselines: The baselines in the run's settings. Only their results are kept between evaluations.
            has_env_hooks: Whether a hook runs beside the envs. It may change the env, or what is logged, from one
                evaluation to the next.
        """
        self.env_steps = 0
        """All that have been taken, the baselines' and the probes' included."""
        self._group = group
        self._run_baselines = run_baselines
        self._has_env_hooks = has_env_hooks
        self._knowledge_by_env: dict[str, _EnvKnowledge] = {}
        self._cache_by_task: defaultdict[str, BaselineCache] = defaultdict(BaselineCache)

    def play(
        self, suite: Suite, episodes: Sequence[PairedEpisode], baselines: Mapping[str, Baseline], spare_index: int
    ) -> SuiteOutcome:
        """Play a suite's episodes. `spare_index` is an env index that a probe may use."""
        env = self._knowledge_of(suite, spare_index)
        if baselines and env.pairing is None:
            if env.traits.repeats and env.traits.reuse != "never":
                # The probe has already seen a seed give the same episode twice.
                env.pairing = "seed"
            else:
                env.pairing = self._find_pairing(suite, env.traits, try_seed=env.traits.repeats)
        results = self._play_once(suite, env, episodes, baselines)

        should_start_alike = env.traits == EnvTraits("always", repeats=True) and not self._has_env_hooks
        if should_start_alike and env.starts_have_changed(results):
            # The env does remember earlier episodes, though not within the probe's few.
            env.traits = EnvTraits("in_order", repeats=True)
            results = self._play_once(suite, env, episodes, baselines)

        all_are_paired = all(result.starts_alike(name) for result in results for name in baselines)
        if env.pairing == "seed" and not all_are_paired and suite.settings.envs != "training":
            env.pairing = self._find_pairing(suite, env.traits, try_seed=False)
            results = self._play_once(suite, env, episodes, baselines)
        return SuiteOutcome(results, dropped=len(episodes) - len(results), pairing=env.pairing or "seed")

    def play_match(
        self, suite: Suite, episodes: Sequence[PairedEpisode], match: Match, spare_index: int
    ) -> list[SeedGames]:
        """Play as many of these seeds as give `suite.settings.episodes` games, and return them in order."""
        env = self._knowledge_of(suite, spare_index)
        play = partial(Worker.play_match, suite=suite, traits=env.traits, match=match)
        answers = self._deal(suite, env, episodes, play)
        for seed in answers:
            for fault in seed.faults:
                self._group.count_restart(fault)

        wanted: list[SeedGames] = []
        games = 0
        for seed in answers:
            if games >= suite.settings.episodes:
                break
            wanted.append(seed)
            games += len(seed.games)
        if env.traits.reuse == "in_order":
            # A new env would give its first episode, so only that one can be replayed.
            for game in [game for seed in wanted for game in seed.games][1:]:
                game.result.action_log = None
        return wanted

    def is_known_as_zero_sum(self, suite: Suite) -> bool:
        """Say whether an earlier evaluation has found that the returns of a suite's env sum to zero."""
        env = self._knowledge_by_env.get(_env_key(suite))
        return env is not None and bool(env.is_zero_sum)

    def is_zero_sum(self, suite: Suite, results: Sequence[PairedResult]) -> bool:
        """Say whether the returns of a suite's env sum to zero, given episodes that have just been played in it."""
        env = self._knowledge_by_env[_env_key(suite)]
        if env.is_zero_sum is not None or not results:
            return bool(env.is_zero_sum)
        evidence = ZeroSumEvidence()
        evidence.add(paired.trained.record for paired in results)
        # The trained policies may have played one game again and again.
        evidence.decided = min(evidence.decided, 1)
        is_multi_agent = any(paired.trained.record.sides for paired in results)
        if suite.settings.envs == "training":
            evidence.add(result.record for paired in results for result in paired.baselines.values())
        elif is_multi_agent:
            for seed in range(suite.settings.seed, suite.settings.seed + _ZERO_SUM_EPISODES):
                if evidence.is_ruled_out or evidence.is_certain:
                    break
                play = partial(Worker.play_at_random, suite=suite, traits=env.traits, seed=seed)
                evidence.add(self._ask_first_worker(play))
        env.is_zero_sum = evidence.decided > 0 and not evidence.is_ruled_out
        return env.is_zero_sum

    def _knowledge_of(self, suite: Suite, spare_index: int) -> _EnvKnowledge:
        """Return what is known of a suite's env, and probe it first if it is new."""
        key = _env_key(suite)
        if key not in self._knowledge_by_env:
            if suite.settings.envs == "training":
                # An env of which only one can exist may be a robot, and is not given random actions.
                knowledge = _EnvKnowledge(EnvTraits("always", repeats=False), pairing="seed")
            else:
                traits = self._ask_first_worker(partial(Worker.probe, suite=suite, spare_index=spare_index))
                knowledge = _EnvKnowledge(traits)
            self._knowledge_by_env[key] = knowledge
        return self._knowledge_by_env[key]

    def _find_pairing(self, suite: Suite, traits: EnvTraits, *, try_seed: bool) -> Pairing:
        return self._ask_first_worker(partial(Worker.find_pairing, suite=suite, traits=traits, try_seed=try_seed))

    def _ask_first_worker(self, call: Callable[[Worker], tuple[T, int]]) -> T:
        """Return a worker's answer, and count the env steps that it reports with it."""
        answer, env_steps = self._group.call([call])[0]
        self.env_steps += env_steps
        return answer

    def _play_once(
        self, suite: Suite, env: _EnvKnowledge, episodes: Sequence[PairedEpisode], baselines: Mapping[str, Baseline]
    ) -> list[PairedResult]:
        """Return the results of the episodes that did not fail, with the cached baselines filled in."""
        cache = self._cache_by_task[task_key(suite.settings)]
        cacheable = [name for name in self._repeatable(env, baselines) if cache.check_baseline(name, baselines[name])]
        episodes = [replace(episode, cached_baselines=cache.cached(episode, cacheable)) for episode in episodes]
        answers = self._share_among_workers(suite, env, episodes, baselines)

        results = []
        for index, (episode, answer) in enumerate(zip(episodes, answers, strict=True)):
            faults = answer.faults() if isinstance(answer, PairedResult) else answer
            for fault in faults:
                self._group.count_restart(fault)
            if not isinstance(answer, PairedResult):
                continue
            cache.fill_in(episode, answer)
            cache.remember(episode, answer, cacheable)
            if env.traits.reuse == "in_order" and index > 0:
                # A new env would give its first episode, so only that one can be replayed.
                answer.can_be_replayed = False
            results.append(answer)
        return results

    def _repeatable(self, env: _EnvKnowledge, baselines: Mapping[str, Baseline]) -> list[str]:
        """Return the run's own baselines, if the same actions on a seed give the same result in every evaluation."""
        seed_decides_episode = env.traits.repeats and env.traits.reuse != "in_order" and env.pairing == "seed"
        if not seed_decides_episode or self._has_env_hooks:
            return []
        own = self._run_baselines
        return [name for name, baseline in baselines.items() if baseline is own.get(name)]

    def _share_among_workers(
        self, suite: Suite, env: _EnvKnowledge, episodes: Sequence[PairedEpisode], baselines: Mapping[str, Baseline]
    ) -> list[ResultOrFaults]:
        """Have the workers play the episodes, and return their answers in the episodes' order."""
        pairing: Pairing = "seed"
        if baselines and env.pairing is not None:
            pairing = env.pairing
        play = partial(Worker.play, suite=suite, traits=env.traits, baselines=baselines, pairing=pairing)
        return self._deal(suite, env, episodes, play)

    def _deal(
        self,
        suite: Suite,
        env: _EnvKnowledge,
        episodes: Sequence[PairedEpisode],
        play: Callable[..., tuple[list[T], int]],
    ) -> list[T]:
        """Deal episodes out to the workers in turn. Returns their answers in order, which may end early."""
        worker_count = 1 if env.traits.reuse == "in_order" else min(len(self._group), len(episodes))
        calls = []
        for worker in range(worker_count):
            share = episodes[worker::worker_count]
            if env.traits.reuse != "never":
                # The worker plays its whole share in one env.
                share = [replace(episode, env_index=suite.first_env_index + worker) for episode in share]
            calls.append(partial(play, episodes=share))

        answers_by_worker = []
        for answers, env_steps in self._group.call(calls):
            answers_by_worker.append(answers)
            self.env_steps += env_steps
        in_order = itertools.chain.from_iterable(itertools.zip_longest(*answers_by_worker))
        return [answer for answer in in_order if answer is not None]


def _env_key(suite: Suite) -> str:
    return repr((suite.settings.env_config, suite.settings.envs))

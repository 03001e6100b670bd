"""Sharing an evaluation among workers, and turning its matches into result keys."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import ENV_SIDE, overrides
from rollscope.config import Config, EvaluationConfig
from rollscope.config.section import merge
from rollscope.errors import ConfigError
from rollscope.evaluation import comparison
from rollscope.evaluation.baselines import PlayedEpisodes, is_fixed, load_baseline
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import EpisodeRecord, Result
from rollscope.metrics.summary import AgentNames, summarize
from rollscope.rollout.action_log import ActionLog
from rollscope.workers.evaluation_envs import Suite
from rollscope.workers.group import WorkerGroup
from rollscope.workers.paired_episodes import Baseline, PairedEpisode, PairedResult
from rollscope.workers.probing import EnvTraits, Pairing
from rollscope.workers.worker import Worker


class Played(NamedTuple):
    """The episodes of one suite, for the run's logs."""

    records: list[EpisodeRecord]
    recordings: dict[str, ActionLog]
    env_config: Mapping[str, Any]


T = TypeVar("T")


@dataclass
class Evaluation:
    """An evaluation's keys, and what is still to be saved or shown."""

    result: Result = field(default_factory=Result)
    metrics: MetricCollector = field(default_factory=MetricCollector)
    played: list[Played] = field(default_factory=list)


@dataclass
class _Findings:
    """What is known of the env under one `env_config`."""

    traits: EnvTraits
    pairing: Pairing | None = None
    # By seed, a hash of the episode's first observations.
    starts: dict[int, str] = field(default_factory=dict)


class Evaluator:
    """Plays the same seeds every time."""

    def __init__(self, group: WorkerGroup, config: Config, callbacks: Sequence[Callback], *, repeatedly: bool) -> None:
        """With `repeatedly`, envs stay open for the next evaluation."""
        self._group = group
        self._config = config
        self._repeatedly = repeatedly
        self.agent_names = AgentNames(config.metrics.max_agents)
        self.env_steps = 0
        """All that evaluations and their videos have taken, the baselines' and the probes' included."""
        # Read once, so that a baseline stays the same while its own run goes on.
        specs = config.evaluation.baselines
        self._baselines = {name: load_baseline(name, spec, config.trust_code) for name, spec in specs.items()}
        # An episode hook may change the env, or what is logged, from one evaluation to the next.
        self._has_hooks = any(overrides(callback, event) for callback in callbacks for event in ENV_SIDE)
        self._played_before = PlayedEpisodes()
        self._findings: dict[str, _Findings] = {}
        # How many evaluations each iteration has had, which keeps their episodes' ids apart.
        self._rounds: dict[int, int] = {}
        # Each suite's envs get a range of indices of this length.
        self._span = max(config.evaluation.episodes, len(group))

    def count_rounds(self, iteration: int, rounds: int) -> None:
        """Take an iteration to have been evaluated this often, unless more is known."""
        self._rounds[iteration] = max(self._rounds.get(iteration, 0), rounds)

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        return {"agent_names": list(self.agent_names.known), "env_steps": self.env_steps}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `state` returned."""
        self.agent_names = AgentNames(self._config.metrics.max_agents, state["agent_names"])
        self.env_steps = state["env_steps"]

    @property
    def unused_env_index(self) -> int:
        """An index above those of all training and evaluation envs."""
        return self._group.envs + self._span * (1 + len(self._config.evaluation.suites)) + 1

    def run(self, settings: EvaluationConfig, iteration: int, videos: int) -> Evaluation:
        """Play `settings.episodes` matches, and as many in each suite. The first `videos` are filmed."""
        own = self._config.evaluation.baselines
        baselines = {
            name: self._baselines[name] if spec is own.get(name) else load_baseline(name, spec, self._config.trust_code)
            for name, spec in settings.baselines.items()
        }
        count = self._rounds.get(iteration, 0)
        self._rounds[iteration] = count + 1
        stem = f"eval-{iteration}.{count}" if count else f"eval-{iteration}"
        self._group.start()
        evaluation = Evaluation()
        for suite in self._suites(settings, videos) if settings.episodes else ():
            prefix = f"{stem}-{suite.name}" if suite.name else stem
            matches = [
                PairedEpisode(
                    f"{prefix}-{k}",
                    settings.seed + k,
                    suite.first_env_index + k,
                    iteration,
                    suite.render and k < videos,
                )
                for k in range(settings.episodes)
            ]
            self._score(suite, matches, baselines, evaluation)
        return evaluation

    def _suites(self, settings: EvaluationConfig, videos: int) -> list[Suite]:
        """Return the main suite, which has no name, and then the named ones."""
        scheduled = self._config.evaluation
        suites = []
        for name, changes in {"": {}, **settings.suites}.items():
            env_config = merge(settings.env_config, changes)
            lean = settings.replace(function=None, baselines={}, suites={}, env_config=env_config)
            # A suite that is asked for only this once takes the main one's place for a moment.
            place = list(scheduled.suites).index(name) + 1 if name in scheduled.suites else 0
            stays_open = self._repeatedly and (not name or place > 0)
            first_index = self._group.envs + place * self._span
            suites.append(Suite(name, place, lean, first_index, bool(videos) and not name, stays_open))
        return suites

    def _ask(self, call: Callable[[Worker], tuple[T, int]]) -> T:
        """Call the first worker, and count the env steps that it reports with its answer."""
        answer, steps = self._group.call([call])[0]
        self.env_steps += steps
        return answer

    def _findings_for(self, suite: Suite) -> _Findings:
        key = repr((suite.settings.env_config, suite.settings.envs))
        if key not in self._findings:
            # An env of which only one can exist may be a robot, and is not given random actions.
            is_lone = suite.settings.envs == "training"
            traits = (
                EnvTraits("always", repeats=False)
                if is_lone
                else self._ask(partial(Worker.probe, suite=suite, spare_index=self.unused_env_index - 1))
            )
            self._findings[key] = _Findings(traits, "seed" if is_lone else None)
        return self._findings[key]

    def _play_paired(
        self, suite: Suite, matches: Sequence[PairedEpisode], baselines: Mapping[str, Baseline]
    ) -> tuple[list[PairedResult], Pairing]:
        found = self._findings_for(suite)
        if baselines and found.pairing is None:
            is_known = found.traits.repeats and found.traits.reuse != "never"
            found.pairing = (
                "seed"
                if is_known
                else self._ask(
                    partial(Worker.find_pairing, suite=suite, traits=found.traits, try_seed=found.traits.repeats)
                )
            )
        played = self._play(suite, found, matches, baselines)
        if found.traits == EnvTraits("always", repeats=True) and not self._has_hooks and _starts_moved(found, played):
            # The env does remember earlier episodes, though not within the probe's few.
            found.traits = EnvTraits("in_order", repeats=True)
            played = self._play(suite, found, matches, baselines)
        is_unpaired = not all(_same_start(match, name) for match in played for name in baselines)
        if found.pairing == "seed" and is_unpaired and suite.settings.envs != "training":
            found.pairing = self._ask(partial(Worker.find_pairing, suite=suite, traits=found.traits, try_seed=False))
            played = self._play(suite, found, matches, baselines)
        return played, found.pairing or "seed"

    def _play(
        self, suite: Suite, found: _Findings, matches: Sequence[PairedEpisode], baselines: Mapping[str, Baseline]
    ) -> list[PairedResult]:
        settings, traits = suite.settings, found.traits
        task = repr((settings.env_config, settings.max_steps, settings.sample, settings.baseline_agents))
        repeats = traits.repeats and traits.reuse != "in_order" and found.pairing == "seed" and not self._has_hooks
        fixed = [
            name for name, each in baselines.items() if repeats and each is self._baselines.get(name) and is_fixed(each)
        ]
        workers = 1 if traits.reuse == "in_order" else min(len(self._group), len(matches))
        matches = [replace(match, known=self._played_before.known(task, match, fixed)) for match in matches]
        if traits.reuse != "never":
            matches = [replace(match, env_index=suite.first_env_index + k % workers) for k, match in enumerate(matches)]
        pairing = found.pairing if baselines else "seed"
        shares = self._group.call(
            [
                partial(
                    Worker.play,
                    suite=suite,
                    traits=traits,
                    matches=matches[worker::workers],
                    baselines=baselines,
                    pairing=pairing,
                )
                for worker in range(workers)
            ]
        )
        self.env_steps += sum(steps for _, steps in shares)
        played = []
        for index, match in enumerate(matches):
            answer = shares[index % workers][0][index // workers]
            faults = answer.faults() if isinstance(answer, PairedResult) else answer
            for fault in faults:
                self._group.count(fault)
            if isinstance(answer, PairedResult):
                self._played_before.fill_and_remember(task, match, answer, fixed)
                if traits.reuse == "in_order" and index:
                    # A new env would give its first episode, so only that one can be replayed.
                    answer.can_be_replayed = False
                played.append(answer)
        return played

    def _score(
        self, suite: Suite, matches: Sequence[PairedEpisode], baselines: Mapping[str, Baseline], evaluation: Evaluation
    ) -> None:
        played, pairing = self._play_paired(suite, matches, baselines)
        section = f"eval/{suite.name}" if suite.name else "eval"
        outcomes = [match.trained for match in played]
        metrics, notes = MetricCollector(), evaluation.metrics
        counted = outcomes[:1] if outcomes and comparison.are_one_episode(outcomes) else outcomes
        for index, match in enumerate(played):
            if index < len(counted):
                metrics.merge(match.trained.metrics)
            notes.media += match.trained.metrics.media
            for outcome in (match.trained, *match.baselines.values()):
                notes.warnings |= outcome.metrics.warnings
            match.trained.record.suite = suite.name
        result = summarize(section, [each.record for each in counted], metrics, self.agent_names)
        result.episodes = [each.record for each in outcomes]
        result.attachments = _attachments(played)
        result[f"{section}/dropped"] = len(matches) - len(played)
        result[f"{section}/cut_off"] = sum(each.was_cut_off for each in outcomes)
        if len(played) < len(matches):
            notes.warn("An evaluation left out the episodes in which the env failed twice, so it ranks no checkpoint.")
        for name in baselines if played else ():
            result.baseline_episodes[name] = [match.baselines[name].record for match in played]
            keys = self._compare(name, played, pairing, suite.settings, notes)
            result.update({f"{section}/vs/{name}/{key}": value for key, value in keys.items()})
        notes.warnings |= metrics.warnings
        if played and not suite.name:
            everyone = [each for match in played for each in (match.trained, *match.baselines.values())]
            logged = {name for each in everyone for name in comparison.scores_of(each, self.agent_names)}
            comparison.check_directions(suite.settings, logged, notes if baselines else None)
        self._add(suite, result, played, evaluation)

    def _add(self, suite: Suite, result: Result, played: Sequence[PairedResult], evaluation: Evaluation) -> None:
        recordings = {
            match.trained.record.id: match.trained.recording
            for match in played
            if match.trained.recording and match.can_be_replayed
        }
        env_config = self._config.evaluation_env_config(suite.settings)
        evaluation.played.append(Played(result.episodes, recordings, env_config))
        if not suite.name:
            evaluation.result = result
            return
        if clashes := result.keys() & evaluation.result.keys():
            raise ConfigError(f"The suite {suite.name!r} and a metric both give the key {min(clashes)}. Rename one.")
        evaluation.result.update(result)
        evaluation.result.histograms |= result.histograms
        for name, values in result.attachments.items():
            evaluation.result.attachments.setdefault(name, []).extend(values)

    def _compare(
        self,
        name: str,
        played: Sequence[PairedResult],
        pairing: Pairing,
        settings: EvaluationConfig,
        notes: MetricCollector,
    ) -> dict[str, float]:
        if not any(name in match.played_someone for match in played):
            raise ConfigError(
                f"The baseline {name!r} played no agent, so there is nothing to compare. It plays the agents that a "
                "learned policy would, or those in evaluation.baseline_agents."
            )
        is_paired = pairing != "none" and all(_same_start(match, name) for match in played)
        if not is_paired:
            notes.warn(
                f"The comparison with {name!r} is unpaired: the env gives different episodes for the same seed, and a "
                "deep copy of it does not behave the same. Draw all its randomness from the seed given to reset()."
            )
        pairs = [(match.trained, match.baselines[name]) for match in played]
        return comparison.compare(pairs, is_paired, settings, self.agent_names)


def _attachments(played: Sequence[PairedResult]) -> dict[str, list[Any]]:
    attachments: dict[str, list[Any]] = {}
    for match in played:
        for name, values in match.trained.metrics.attachments.items():
            attachments.setdefault(name, []).extend(values)
    return attachments


def _starts_moved(found: _Findings, played: Sequence[PairedResult]) -> bool:
    """Say whether a seed has started another episode than it did in an earlier evaluation, or for a baseline."""
    moved = False
    for match in played:
        earlier = found.starts.setdefault(match.trained.record.seed or 0, match.trained.start)
        moved |= any(each.start != earlier for each in (match.trained, *match.baselines.values()))
    return moved


def _same_start(match: PairedResult, baseline: str) -> bool:
    return match.trained.start == match.baselines[baseline].start

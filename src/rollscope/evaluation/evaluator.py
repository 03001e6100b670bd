"""Sharing an evaluation among workers, and turning its matches into result keys."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.config import Config, EvaluationConfig, Frozen, Scripted
from rollscope.episode import STAND_IN
from rollscope.errors import ConfigError, brief, suggest
from rollscope.evaluation import intervals
from rollscope.metrics import REDUCERS, MetricPool
from rollscope.playing import Outcome
from rollscope.references import resolve
from rollscope.results import Result
from rollscope.rollout.tapes import Recording
from rollscope.storage.finding import find
from rollscope.summary import OTHER_AGENTS, AgentNames, summarize
from rollscope.workers.group import WorkerGroup
from rollscope.workers.matches import TRAINED, Baseline, Match, MatchResult, Pairing


def load_baseline(name: str, spec: Any, trust_code: bool) -> Baseline:
    """Check a baseline, and read its weights if it has any."""
    if not name or name == TRAINED or "/" in name:
        raise ConfigError(
            f"A baseline cannot be named {name!r}. Choose a name without a slash, other than {TRAINED!r}."
        )
    if isinstance(spec, Mapping):
        spec = Scripted(**spec) if "function" in spec else Frozen(**spec)
    if isinstance(spec, Scripted):
        spec = spec.function
    if isinstance(spec, str) and spec.strip().lower() == "random":
        return "random"
    if callable(spec) or (isinstance(spec, str) and not Path(spec).exists() and ":" in spec[2:]):
        resolve(spec)
        return spec
    if not isinstance(spec, Frozen | str | os.PathLike) or (isinstance(spec, str) and not Path(spec).exists()):
        raise ConfigError(
            f"The baseline {name!r} is {brief(spec, 200)}, which is not 'random', a function, file.py:name, "
            f"or a run or checkpoint that exists. To resume without it, add --evaluation.baselines.{name} none."
        )
    frozen = spec if isinstance(spec, Frozen) else Frozen(spec)
    source = find(frozen.path, frozen.policy)
    names = source.learned_ids if frozen.policy is None else [source.pick(frozen.policy)]
    return {each: source.snapshot(each, trust_code=trust_code) for each in names}


@dataclass
class Evaluation:
    """An evaluation's keys, and what is still to be saved or shown."""

    result: Result
    metrics: MetricPool
    recordings: dict[str, Recording]


class Evaluator:
    """Plays the same seeds every time, each in fresh envs."""

    def __init__(self, group: WorkerGroup, config: Config) -> None:
        self._group, self._config = group, config
        settings = self._settings = config.evaluation
        self.agent_names = AgentNames(config.metrics.max_agents)
        # Read once, so that a baseline stays the same while its own run goes on.
        self._baselines = {
            name: load_baseline(name, spec, config.trust_code) for name, spec in settings.baselines.items()
        }
        self._pairings: dict[str, Pairing] = {}
        # How many evaluations the latest iteration has had, which keeps their episodes' ids apart.
        self.rounds: dict[int, int] = {}

    def count_rounds(self, iteration: int, rounds: int) -> None:
        """Take an iteration to have been evaluated this often, unless more is known."""
        self.rounds[iteration] = max(self.rounds.get(iteration, 0), rounds)

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        return {"agent_names": list(self.agent_names.known)}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `state` returned."""
        self.agent_names = AgentNames(self._config.metrics.max_agents, state["agent_names"])

    def run(self, settings: EvaluationConfig, iteration: int, videos: int) -> Evaluation:
        """Play `settings.episodes` matches, and film the first `videos`."""
        baselines = {
            name: self._baselines[name]
            if spec is self._settings.baselines.get(name)
            else load_baseline(name, spec, self._config.trust_code)
            for name, spec in settings.baselines.items()
        }
        count = self.rounds.get(iteration, 0)
        self.rounds = {iteration: count + 1}
        self._group.start()
        prefix, first_env = f"eval-{iteration}{f'.{count}' if count else ''}", self._group.envs
        matches = [
            Match(f"{prefix}-{k}", settings.seed + k, first_env + k, iteration, film=k < videos)
            for k in range(settings.episodes)
        ]
        played, pairing = self._play_paired(matches, settings, baselines) if matches else ([], "seed")
        metrics = MetricPool()
        if len(played) < len(matches):
            metrics.warn("An evaluation left out the episodes in which the env failed twice. See eval/return/count.")
        for match in played:
            metrics._merge(match.trained.metrics)
            for outcome in match.baselines.values():
                metrics._notices |= outcome.metrics._notices
        result = summarize("eval", [match.trained.record for match in played], metrics, self.agent_names)
        for name in baselines if played else ():
            result.baseline_episodes[name] = [match.baselines[name].record for match in played]
            result.update(self._compare(name, played, pairing, settings, metrics))
        recordings = {each.trained.record.id: each.trained.recording for each in played if each.trained.recording}
        return Evaluation(result, metrics, recordings)

    def _play_paired(
        self, matches: Sequence[Match], settings: EvaluationConfig, baselines: Mapping[str, Baseline]
    ) -> tuple[list[MatchResult], Pairing]:
        lean, key = settings.replace(function=None, baselines={}), repr(settings.env_config)
        if baselines and key not in self._pairings:
            self._pairings[key] = self._group.call([("probe", lean, self._group.envs)])[0]
        pairing = self._pairings[key] if baselines else "seed"
        played = self._play(matches, lean, baselines, pairing)
        if pairing == "seed" and not all(_same_start(match, name) for match in played for name in baselines):
            # The probe's few episodes agreed by chance.
            self._pairings[key] = pairing = self._group.call([("probe", lean, self._group.envs, False)])[0]
            played = self._play(matches, lean, baselines, pairing)
        return played, pairing

    def _play(self, matches: Sequence[Match], *how: Any) -> list[MatchResult]:
        workers = min(len(self._group), len(matches))
        shares = self._group.call([("play", matches[worker::workers], *how) for worker in range(workers)])
        played = []
        for index in range(len(matches)):
            answer = shares[index % workers][index // workers]
            if isinstance(answer, MatchResult):
                played.append(answer)
                answer = [fault for each in (answer.trained, *answer.baselines.values()) for fault in each.faults]
            for fault in answer:
                self._group.count(fault)
        return played

    def _scores(self, outcome: Outcome) -> dict[str, float]:
        record = outcome.record
        pooled = {name: outcome.metrics._finite(name, values) for name, values in outcome.metrics._values.items()}
        scores = {"return": record.total_reward, "length": float(record.length)}
        reductions = {name: REDUCERS[outcome.metrics._reduce.get(name) or "mean"] for name in pooled}
        scores |= {name: reductions[name](values) for name, values in pooled.items() if values} | record.metrics
        by_policy: dict[str, list[float]] = {}
        for policy, value in record.lives:
            by_policy.setdefault(f"policy/{policy.removeprefix(STAND_IN)}/return", []).append(value)
        scores |= {name: REDUCERS["mean"](values) for name, values in by_policy.items()}
        named = {self.agent_names(agent): value for agent, value in record.returns.items()}
        return scores | {f"agent/{name}/return": value for name, value in named.items() if name != OTHER_AGENTS}

    def _compare(
        self, name: str, played: Sequence[MatchResult], pairing: Pairing, settings: EvaluationConfig, notes: MetricPool
    ) -> dict[str, float]:
        is_paired = pairing != "none" and all(_same_start(match, name) for match in played)
        if not is_paired:
            notes.warn(
                f"The comparison with {name!r} is unpaired: the env gives different episodes for the same seed, and a "
                "deep copy of it does not behave the same. Draw all its randomness from the seed given to reset()."
            )
        if len(played) > 1 and all(match.trained.same_as(played[0].trained) for match in played):
            notes.warn(
                f"All {len(played)} evaluation episodes were the same, so the intervals describe one episode. Each is "
                "played in a fresh env: for them to differ, the env must use the seed given to reset()."
            )
        sides = [(match.trained, match.baselines[name]) for match in played]
        # A player that never crashes logs no crash, and has a sum of 0.
        zeros = dict.fromkeys(
            sorted({metric for both in sides for each in both for metric in _sums(each.metrics)}), 0.0
        )
        pairs = [(_or(self._scores(ours), zeros), _or(self._scores(theirs), zeros)) for ours, theirs in sides]
        names = dict.fromkeys(metric for ours, _ in pairs for metric in ours)
        for unknown in set(settings.lower_is_better) - names.keys():
            notes.warn(
                f"evaluation.lower_is_better has {unknown!r}, which no episode logged. {suggest(unknown, names)}"
            )
        keys: dict[str, float] = {f"eval/vs/{name}/paired": int(is_paired)}
        for metric in names:
            usable = [pair for pair in pairs if not is_paired or (metric in pair[0] and metric in pair[1])]
            ours, theirs = ([pair[side][metric] for pair in usable if metric in pair[side]] for side in (0, 1))
            if ours and theirs:
                lower = metric in settings.lower_is_better
                figures = intervals.paired(ours, theirs, lower) if is_paired else intervals.unpaired(ours, theirs)
                keys |= {f"eval/vs/{name}/{metric}/{figure}": value for figure, value in figures.items()}
        return keys


def _sums(metrics: MetricPool) -> set[str]:
    return metrics._summed | {name for name, reduce in metrics._reduce.items() if reduce == "sum"}


def _or(scores: dict[str, float], defaults: Mapping[str, float]) -> dict[str, float]:
    return scores | {name: value for name, value in defaults.items() if name not in scores}


def _same_start(match: MatchResult, baseline: str) -> bool:
    return match.trained.start == match.baselines[baseline].start

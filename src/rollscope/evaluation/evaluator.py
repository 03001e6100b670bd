"""One evaluation from start to end: its suites, their episodes, and the result.

`dispatcher.py` has the workers play the episodes. `suite_summary.py` and `match_summary.py` turn those into keys.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import ENV_SIDE, overrides
from rollscope.config import Config, EvaluationConfig
from rollscope.config.section import merge
from rollscope.errors import ConfigError
from rollscope.evaluation.baselines import load_baseline, task_key
from rollscope.evaluation.dispatcher import EpisodeDispatcher
from rollscope.evaluation.match_summary import MatchSummary, summarize_match
from rollscope.evaluation.source import SourceBaseline
from rollscope.evaluation.suite_summary import SuiteSummary
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.ratings import CrossTable, fit_ratings
from rollscope.metrics.results import EpisodeRecord, Result
from rollscope.metrics.summary import AgentNames
from rollscope.rollout.action_log import ActionLog
from rollscope.workers.evaluation_envs import Suite
from rollscope.workers.evaluation_mapper import Baseline
from rollscope.workers.group import WorkerGroup
from rollscope.workers.matches import Match, Player
from rollscope.workers.paired_episodes import TRAINED, PairedEpisode, PairedResult


class Played(NamedTuple):
    """The trained policies' episodes in one suite, for the run's logs."""

    records: list[EpisodeRecord]
    action_logs: dict[str, ActionLog]
    """By episode id, for those that can be replayed."""
    env_config: Mapping[str, Any]


@dataclass
class Evaluation:
    """An evaluation's result, and what is still to be saved or shown."""

    result: Result = field(default_factory=Result)
    metrics: MetricCollector = field(default_factory=MetricCollector)
    """Holds the videos, images and warnings."""
    played: list[Played] = field(default_factory=list)
    """One entry for each suite."""


class Evaluator:
    """Scores the workers' policies, on the same seeds every time."""

    def __init__(self, group: WorkerGroup, config: Config, callbacks: Sequence[Callback], *, repeatedly: bool) -> None:
        """Load the run's baselines.

        Args:
            group: The workers that play the episodes.
            config: The run's settings.
            callbacks: The run's callbacks.
            repeatedly: Whether more evaluations will follow, so that envs stay open for the next.
        """
        self.agent_names = AgentNames(config.metrics.max_agents)
        self.source = SourceBaseline(config)
        self._group = group
        self._config = config
        self._repeatedly = repeatedly
        # Read once, so that a baseline stays the same while its own run goes on.
        self._run_specs = self.source.specs(config.evaluation)
        self._run_baselines = {
            name: load_baseline(name, spec, config.trust_code) for name, spec in self._run_specs.items()
        }
        self._run_opponents = {
            name: load_baseline(name, spec, config.trust_code, "opponents")
            for name, spec in config.evaluation.opponents.items()
        }
        has_env_hooks = any(overrides(callback, event) for callback in callbacks for event in ENV_SIDE)
        self._dispatcher = EpisodeDispatcher(group, self._run_baselines, has_env_hooks=has_env_hooks)
        self._match_only_baselines: dict[str, set[str]] = {}
        # How many evaluations each iteration has had, which keeps their episodes' ids apart.
        self._rounds_by_iteration: dict[int, int] = {}
        self._env_indices_per_suite = max(config.evaluation.episodes, len(group))

    @property
    def env_steps(self) -> int:
        """All the steps that evaluations and their videos have taken, the baselines' and the probes' included."""
        return self._dispatcher.env_steps

    @property
    def unused_env_index(self) -> int:
        """An index above those of all training and evaluation envs."""
        return self._spare_env_index() + 1

    def count_rounds(self, iteration: int, rounds: int) -> None:
        """Note that an iteration has had at least this many evaluations, so that no episode id is used twice."""
        self._rounds_by_iteration[iteration] = max(self._rounds_by_iteration.get(iteration, 0), rounds)

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        return {
            "agent_names": list(self.agent_names.known),
            "env_steps": self.env_steps,
            "source_scores": self.source.state(),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `state` returned."""
        self.agent_names = AgentNames(self._config.metrics.max_agents, state["agent_names"])
        self._dispatcher.env_steps = state["env_steps"]
        self.source.load_state(state)

    def run(self, settings: EvaluationConfig, iteration: int, videos: int) -> Evaluation:
        """Play and score `settings.episodes` episodes in each suite.

        Args:
            settings: The run's evaluation settings, or a changed copy of them.
            iteration: The iteration whose weights are scored.
            videos: How many of the main suite's first episodes to record.
        """
        baselines = self._baselines_for(settings)
        opponents = self._opponents_for(settings)
        evaluation_id = self._next_evaluation_id(iteration)
        self._group.start()
        evaluation = Evaluation()
        if not settings.episodes:
            return evaluation

        for suite in self._suites(settings, record_videos=videos > 0):
            episodes = _episodes_of(suite, evaluation_id, iteration, videos)
            result, rivals = self._score_suite(suite, episodes, baselines, evaluation)
            for name, opponent in (rivals | opponents).items():
                match = Match(Player(TRAINED, None), Player(name, opponent))
                self._add_own_match(suite, match, evaluation_id, episodes, evaluation, result)
            if suite.name:
                _add_named_suite(evaluation.result, suite.name, result)
                continue
            if not self._dispatcher.is_known_as_zero_sum(suite):
                self.source.add_recorded_comparison(result, settings)
            evaluation.result = result
        return evaluation

    def _score_suite(
        self, suite: Suite, episodes: Sequence[PairedEpisode], baselines: Mapping[str, Baseline], evaluation: Evaluation
    ) -> tuple[Result, dict[str, Baseline]]:
        """Play a suite's episodes. Returns their result, and the baselines that must play matches.

        Where returns sum to zero, a baseline that plays every agent in the policy's place would always tie with it.
        """
        dispatcher = self._dispatcher
        to_play = {name: baseline for name, baseline in baselines.items() if name not in self._only_in_matches(suite)}
        outcome = dispatcher.play(suite, episodes, to_play, self._spare_env_index())

        rivals = {name: baseline for name, baseline in baselines.items() if name not in to_play}
        if (to_play or self.source.has_scores) and dispatcher.is_zero_sum(suite, outcome.results):
            for name in list(to_play):
                if all(name in paired.acted_for_all for paired in outcome.results):
                    self._only_in_matches(suite).add(name)
                    rivals[name] = to_play.pop(name)
                elif all(paired.trained.agents_are_alike for paired in outcome.results):
                    # Beside fixed policies the comparison holds too. With other roles, it might not know the seat.
                    rivals[name] = to_play[name]

        result = SuiteSummary(suite, outcome, self.agent_names, evaluation.metrics).result(to_play.keys())
        env_config = self._config.evaluation_env_config(suite.settings)
        evaluation.played.append(Played(result.episodes, _replayable_logs(outcome.results), env_config))
        return result, rivals

    def _only_in_matches(self, suite: Suite) -> set[str]:
        """Return the baselines that are known to have nothing to be compared in, under a suite's settings."""
        return self._match_only_baselines.setdefault(task_key(suite.settings), set())

    # Matches.

    def run_tournament(self, settings: EvaluationConfig, match_id: str, iteration: int, videos: int) -> Evaluation:
        """Have the policies and all of `settings.opponents` play each other, and rate them. See `run` for the rest.

        Args:
            settings: The run's evaluation settings, or a changed copy of them. Named suites are not played.
            match_id: How the games' ids begin.
            iteration: The iteration whose weights play.
            videos: On how many seeds the policies' own games are recorded.
        """
        players = [Player(TRAINED, None), *itertools.starmap(Player, self._opponents_for(settings).items())]
        self._group.start()
        suite = self._suites(settings, record_videos=videos > 0)[0]
        evaluation = Evaluation()
        result = evaluation.result
        tallies = {}
        for player, opponent in itertools.combinations(players, 2):
            match = Match(player, opponent)
            episodes = _episodes_of(suite, match_id, iteration, videos if player.baseline is None else 0)
            if player.baseline is None:
                summary = self._add_own_match(suite, match, match_id, episodes, evaluation, result)
            else:
                summary = self._play_match(suite, match, episodes, evaluation)
            tallies[player.name, opponent.name] = summary.tally
            if summary.tally.games:
                result[f"eval/match/{player.name}/against/{opponent.name}"] = summary.keys["score"]
                result[f"eval/match/{opponent.name}/against/{player.name}"] = 1 - summary.keys["score"]

        ratings = fit_ratings([player.name for player in players], tallies)
        result.update({f"eval/match/{name}/rating": rating for name, rating in ratings.items()})
        result.cross_tables.append(CrossTable.of("match", ratings, tallies))
        return evaluation

    def _add_own_match(
        self,
        suite: Suite,
        match: Match,
        evaluation_id: str,
        episodes: Sequence[PairedEpisode],
        evaluation: Evaluation,
        result: Result,
    ) -> MatchSummary:
        """Play a match of the run's own policies. Its keys go into `result`, and its games into `evaluation`."""
        name = match.opponent.name
        renamed = [replace(one, id=one.id.replace(evaluation_id, f"{evaluation_id}-v-{name}", 1)) for one in episodes]
        summary = self._play_match(suite, match, renamed, evaluation)
        section = f"{suite.name}/match/{name}" if suite.name else f"match/{name}"
        result.update({f"eval/{section}/{key}": value for key, value in summary.keys.items()})

        records = [game.result.record for game in summary.games]
        logs = {game.result.record.id: game.result.action_log for game in summary.games if game.result.action_log}
        for game in summary.games:
            game.result.record.suite = suite.name
            game.result.record.opponent = name
            for attached, values in game.result.metrics.attachments.items():
                result.attachments.setdefault(attached, []).extend(values)
        result.games[name] = records
        evaluation.played.append(Played(records, logs, self._config.evaluation_env_config(suite.settings)))
        return summary

    def _play_match(
        self, suite: Suite, match: Match, episodes: Sequence[PairedEpisode], evaluation: Evaluation
    ) -> MatchSummary:
        seeds = self._dispatcher.play_match(suite, episodes, match, self._spare_env_index())
        return summarize_match(match, seeds, self._config, suite.settings, evaluation.metrics)

    # The players.

    def _opponents_for(self, settings: EvaluationConfig) -> dict[str, Baseline]:
        """Return an evaluation's opponents. Those that are not the run's own are loaded for it."""
        own_specs = self._config.evaluation.opponents
        opponents = {}
        for name, spec in settings.opponents.items():
            if name in own_specs and spec is own_specs[name]:
                opponents[name] = self._run_opponents[name]
            else:
                opponents[name] = load_baseline(name, spec, self._config.trust_code, "opponents")
        return opponents

    def _baselines_for(self, settings: EvaluationConfig) -> dict[str, Baseline]:
        """Return an evaluation's baselines. Those that are not the run's own are loaded for it."""
        baselines = {}
        for name, spec in self.source.specs(settings).items():
            if name in self._run_baselines and spec is self._run_specs[name]:
                baselines[name] = self._run_baselines[name]
            else:
                baselines[name] = load_baseline(name, spec, self._config.trust_code)
        return baselines

    def _next_evaluation_id(self, iteration: int) -> str:
        """Return how the ids of this evaluation's episodes begin: "eval-7", and for a second one "eval-7.1"."""
        earlier_rounds = self._rounds_by_iteration.get(iteration, 0)
        self._rounds_by_iteration[iteration] = earlier_rounds + 1
        if earlier_rounds:
            return f"eval-{iteration}.{earlier_rounds}"
        return f"eval-{iteration}"

    def _suites(self, settings: EvaluationConfig, *, record_videos: bool) -> list[Suite]:
        """Return the main suite, which has no name, and then the named ones."""
        numbers = {name: number for number, name in enumerate(["", *self._config.evaluation.suites])}
        suites = []
        for name, changes in {"": {}, **settings.suites}.items():
            env_config = merge(settings.env_config, changes)
            # A suite that is asked for only this once borrows the main one's number.
            number = numbers.get(name, 0)
            suite = Suite(
                name=name,
                number=number,
                # Workers get the baselines apart, and have no use for the rest.
                settings=settings.replace(function=None, baselines={}, opponents={}, suites={}, env_config=env_config),
                first_env_index=self._first_env_index(number),
                render=record_videos and not name,
                stays_open=self._repeatedly and name in numbers,
            )
            suites.append(suite)
        return suites

    def _first_env_index(self, suite_number: int) -> int:
        """Envs are numbered in this order: those of training, those of each suite, and the probe's spare."""
        return self._group.env_count + suite_number * self._env_indices_per_suite

    def _spare_env_index(self) -> int:
        suite_count = 1 + len(self._config.evaluation.suites)
        return self._first_env_index(suite_count)


def _episodes_of(suite: Suite, evaluation_id: str, iteration: int, videos: int) -> list[PairedEpisode]:
    id_prefix = f"{evaluation_id}-{suite.name}" if suite.name else evaluation_id
    return [
        PairedEpisode(
            id=f"{id_prefix}-{index}",
            seed=suite.settings.seed + index,
            env_index=suite.first_env_index + index,
            iteration=iteration,
            record_video=suite.render and index < videos,
        )
        for index in range(suite.settings.episodes)
    ]


def _replayable_logs(results: Sequence[PairedResult]) -> dict[str, ActionLog]:
    logs = {}
    for paired in results:
        if paired.can_be_replayed and paired.trained.action_log is not None:
            logs[paired.trained.record.id] = paired.trained.action_log
    return logs


def _add_named_suite(whole: Result, suite_name: str, suite_result: Result) -> None:
    clashes = suite_result.keys() & whole.keys()
    if clashes:
        raise ConfigError(f"The suite {suite_name!r} and a metric both give the key {min(clashes)}. Rename one.")
    whole.update(suite_result)
    whole.histograms |= suite_result.histograms
    for name, values in suite_result.attachments.items():
        whole.attachments.setdefault(name, []).extend(values)

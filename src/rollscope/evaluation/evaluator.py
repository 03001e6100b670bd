"""One evaluation from start to end: its suites, their episodes, and the result.

`dispatcher.py` has the workers play the episodes. `suite_summary.py` and `match_summary.py` turn those into keys.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import ENV_SIDE, overrides
from rollscope.config import Config, EvaluationConfig
from rollscope.config.imitation import SOURCE
from rollscope.config.section import merge
from rollscope.errors import ConfigError
from rollscope.evaluation.baselines import load_baseline, task_key
from rollscope.evaluation.dispatcher import EpisodeDispatcher
from rollscope.evaluation.matches import Matches
from rollscope.evaluation.outcome import Evaluation, Played
from rollscope.evaluation.source import SourceBaseline
from rollscope.evaluation.suite_summary import SuiteSummary
from rollscope.metrics.results import Result
from rollscope.metrics.summary import AgentNames
from rollscope.rollout.action_log import ActionLog
from rollscope.workers.evaluation_envs import Suite
from rollscope.workers.evaluation_mapper import Baseline
from rollscope.workers.group import WorkerGroup
from rollscope.workers.paired_episodes import PairedEpisode, PairedResult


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
        self._refuse_shared_names(config.evaluation)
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
        self._refuse_shared_names(settings)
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
            matches = self._matches(suite, evaluation_id, iteration, videos, evaluation)
            for name, opponent in (rivals | opponents).items():
                matches.play_against(name, opponent, result)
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

    def run_tournament(self, settings: EvaluationConfig, match_id: str, iteration: int, videos: int) -> Evaluation:
        """Have the policies and all of `settings.opponents` play each other, and rate them.

        Args:
            settings: The run's evaluation settings, or a changed copy of them. Named suites are not played.
            match_id: How the games' ids begin.
            iteration: The iteration whose weights play.
            videos: On how many seeds the policies' own games are recorded.
        """
        opponents = self._opponents_for(settings)
        self._group.start()
        suite = self._suites(settings, record_videos=videos > 0)[0]
        evaluation = Evaluation()
        matches = self._matches(suite, match_id, iteration, videos, evaluation)
        matches.play_round_robin(opponents, evaluation.result)
        return evaluation

    def _matches(
        self, suite: Suite, evaluation_id: str, iteration: int, videos: int, evaluation: Evaluation
    ) -> Matches:
        return Matches(
            suite=suite,
            config=self._config,
            evaluation=evaluation,
            seeds_for=lambda opponent: _episodes_of(suite, f"{evaluation_id}-v-{opponent}", iteration, videos),
            play=partial(self._dispatcher.play_match, suite, spare_index=self._spare_env_index()),
        )

    def _refuse_shared_names(self, settings: EvaluationConfig) -> None:
        """A baseline may come to play matches, whose keys would then be those of an opponent of the same name."""
        baselines = dict(settings.baselines)
        if self._config.imitate.source is not None:
            baselines[SOURCE] = self._config.imitate.source
        for name in baselines.keys() & settings.opponents.keys():
            if baselines[name] != settings.opponents[name]:
                owner = "imitate.source" if name not in settings.baselines else "another player in the baselines"
                raise ConfigError(f"The opponent {name!r} has the name of {owner}. Rename it.")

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

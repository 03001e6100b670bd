"""A run's evaluations: when they are due, the hooks and the user's function around them, and their videos."""

from collections.abc import Mapping

from rollscope.config import EvaluationConfig
from rollscope.errors import ConfigError, brief
from rollscope.evaluation.outcome import Evaluation
from rollscope.metrics.results import MediaFile, Result
from rollscope.metrics.summary import flatten
from rollscope.training.hooks import TrainerHooks
from rollscope.training.iteration import IterationPhases
from rollscope.training.result_writer import ResultWriter
from rollscope.training.state import RunState
from rollscope.training.stopwatch import Stopwatch
from rollscope.utils import seeding
from rollscope.utils.imports import resolve
from rollscope.video.hook_metrics import Metrics


class EvaluationPhases:
    """Has the run's `Evaluator` play and score episodes, and does all that needs a trainer."""

    def __init__(self, state: RunState, hooks: TrainerHooks, writer: ResultWriter, steps: IterationPhases) -> None:
        self._config = state.config
        self._state = state
        self._hooks = hooks
        self._writer = writer
        self._phases = steps
        self._is_evaluating = False

    def run_if_due(self, result: Result, stopwatch: Stopwatch) -> None:
        """Add to an iteration's result the evaluation that is owed, and the evaluation videos that are due."""
        settings = self._config.evaluation
        videos_are_due = self._phases.video_is_due(self._state.counters.iteration, "evaluation")
        videos_left = self._config.video.episodes if videos_are_due else 0

        if self._state.counters.evaluation_owed:
            # The videos come from the evaluation itself, if it has enough episodes.
            videos = videos_left if videos_left <= settings.episodes else 0
            videos_left -= videos
            with stopwatch.phase("evaluate"):
                evaluation = self.run(settings, videos, iteration_result=result)
            self._state.counters.evaluation_owed = False
            result.evaluation = evaluation
            result.update(evaluation)
            result.histograms |= evaluation.histograms
            result.media += evaluation.media
            result.cross_tables += evaluation.cross_tables

        if videos_left:
            with stopwatch.phase("video"):
                result.media += self._record_videos(videos_left)

    def run(self, settings: EvaluationConfig, videos: int, iteration_result: Result | None = None) -> Result:
        """Run one evaluation, log its episodes, and return its result.

        The hooks and `evaluation.function` may themselves call `trainer.evaluate`, which then runs without them.

        Args:
            settings: How to evaluate.
            videos: How many of the episodes to record.
            iteration_result: Gets the scores before `on_evaluate_end` can replace the weights that earned them.
        """
        if self._is_evaluating:
            evaluation = self._score(settings, videos)
        else:
            self._is_evaluating = True
            try:
                evaluation = self._score_with_hooks(settings, videos, iteration_result)
            finally:
                self._is_evaluating = False
        flatten(evaluation.result)

        keeps_replays = self._config.replay.keep != "none"
        for records, action_logs, env_config in evaluation.played:
            self._writer.write_episodes(records, action_logs if keeps_replays else {}, env_config)
        return evaluation.result

    def _score_with_hooks(self, settings: EvaluationConfig, videos: int, iteration_result: Result | None) -> Evaluation:
        self._hooks.fire("on_evaluate_start")
        evaluation = self._score(settings, videos)
        result = evaluation.result
        if settings.function is not None:
            self._run_users_function(settings, result)
        if iteration_result is not None:
            iteration_result.update({key: value for key, value in result.items() if isinstance(value, int | float)})
        self._hooks.fire("on_evaluate_end", result)
        return evaluation

    def _score(self, settings: EvaluationConfig, videos: int) -> Evaluation:
        evaluation = self._play(settings, videos)
        counters = self._state.counters
        evaluation.result.update(iteration=counters.iteration, env_steps=counters.env_steps)
        evaluation.result.media = self._phases.save_media_and_warn(evaluation.metrics, "eval")
        return evaluation

    def _record_videos(self, count: int) -> list[MediaFile]:
        """Play evaluation episodes only for their videos, and return the files."""
        settings = self._config.evaluation.replace(episodes=count, suites={})
        evaluation = self._play(settings, videos=count)
        return self._phases.save_media_and_warn(evaluation.metrics, "eval")

    def _play(self, settings: EvaluationConfig, videos: int) -> Evaluation:
        evaluation = self._state.evaluator.run(settings, self._state.counters.iteration, videos)
        self._phases.announce_restarts()
        return evaluation

    def _run_users_function(self, settings: EvaluationConfig, result: Result) -> None:
        """Add to a result what `evaluation.function` returns, and what it logs to `trainer.metrics`."""
        training_metrics = self._phases.metrics
        function_metrics = Metrics(self._config.video)
        self._phases.metrics = function_metrics
        try:
            with seeding.seeded_globals(settings.seed):
                returned = resolve(settings.function)(self._hooks.trainer)
        finally:
            self._phases.metrics = training_metrics
        if not isinstance(returned, Mapping | None):
            raise ConfigError(f"evaluation.function should return a dict of metrics, but returned {brief(returned)}.")

        logged = function_metrics.collector
        result.update(logged.result_keys("eval"))
        for name, value in (returned or {}).items():
            result[f"eval/{str(name).removeprefix('eval/')}"] = value
        result.histograms |= logged.binned_histograms("eval")
        result.media += self._phases.save_media_and_warn(logged, "eval")

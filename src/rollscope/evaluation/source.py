"""`imitate.source` as a baseline. A function plays the same episodes, and a recording has the scores that it had."""

from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.config import Config, EvaluationConfig
from rollscope.config.direction import better_sign
from rollscope.config.imitation import SOURCE
from rollscope.errors import ConfigError
from rollscope.evaluation import intervals
from rollscope.learners.imitation.recorded import RecordedScore
from rollscope.metrics.results import Result

# Every checkpoint holds the scores, and more would hardly narrow the interval.
_MAX_SCORES = 2000


class SourceBaseline:
    """Adds the source to the evaluations that use the run's own baselines."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._scores: list[RecordedScore] = []
        if config.imitate.source is not None and SOURCE in config.evaluation.baselines:
            raise ConfigError(f"imitate.source is the baseline {SOURCE!r} already. Give the other one another name.")

    def specs(self, settings: EvaluationConfig) -> dict[str, Any]:
        """Return the baselines that play in an evaluation, as the settings give them."""
        if self._config.imitate.kind == "function" and self._has_runs_baselines(settings):
            return {**settings.baselines, SOURCE: self._config.imitate.source}
        return dict(settings.baselines)

    def _has_runs_baselines(self, settings: EvaluationConfig) -> bool:
        own = self._config.evaluation.baselines
        return settings.baselines.keys() == own.keys()

    @property
    def has_scores(self) -> bool:
        """Whether the source is a recording with whole episodes."""
        return bool(self._scores)

    def keep_scores(self, scores: Sequence[RecordedScore]) -> None:
        """Take the scores of recorded episodes. Of very many, an even spread is kept."""
        stride = len(scores) // _MAX_SCORES + 1
        self._scores = list(scores[::stride])

    def add_recorded_comparison(self, result: Result, settings: EvaluationConfig) -> None:
        """Compare the main suite's episodes with the recorded ones, unless they are of another task."""
        is_same_task = not settings.env_config
        if not (self._scores and result.episodes and is_same_task and self._has_runs_baselines(settings)):
            return
        # Episodes that were all the same count as one.
        records = result.episodes[: int(result["eval/return/count"])]
        trained = [RecordedScore(record.total_reward, record.length) for record in records]
        result[f"eval/vs/{SOURCE}/paired"] = 0
        for place, metric in enumerate(("return", "length")):
            stats = intervals.unpaired([score[place] for score in trained], [score[place] for score in self._scores])
            stats["direction"] = better_sign(metric, settings.lower_is_better, settings.higher_is_better)
            result.update({f"eval/vs/{SOURCE}/{metric}/{stat}": value for stat, value in stats.items()})

    def state(self) -> list[list[float]]:
        """Return what a checkpoint keeps."""
        return [list(score) for score in self._scores]

    def load_state(self, evaluator_state: Mapping[str, Any]) -> None:
        """Take the scores in the state of an evaluator, which has none unless the source was recorded."""
        self._scores = [RecordedScore(*score) for score in evaluator_state.get("source_scores", ())]

"""Scoring one run on episodes that it has not seen, and that every other run gets too."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rollscope.config import Config, Learned
from rollscope.config.direction import best_mode
from rollscope.config.facts import Fact
from rollscope.config.overrides import settings_with
from rollscope.config.section import merge
from rollscope.errors import ConfigError, suggest
from rollscope.evaluation.saved_run import evaluation_config, open_evaluator
from rollscope.metrics.results import EpisodeRecord, Result, is_unbiased
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.finding import find_checkpoint
from rollscope.storage.setting_texts import setting_texts
from rollscope.utils.seeding import unseen_seed

DEFAULT_EPISODES = 20
RETURN = "eval/return/mean"
# Scores that differ in these were earned under other conditions. Which episodes are played is set here.
_SAME_FOR_ALL = ("evaluation.episodes", "evaluation.seed", "evaluation.env_config", "evaluation.function")


@dataclass(frozen=True)
class Scoring:
    """How all runs of a comparison are scored."""

    episodes: int = DEFAULT_EPISODES
    metric: str | None = None
    """A result key or a metric's name. None stands for the return, or in a game, the score in matches."""
    seed_range: int = 0
    """Which range of unseen seeds is played."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """The caller's changes to every run's settings."""

    def __post_init__(self) -> None:
        if not isinstance(self.episodes, int) or self.episodes < 1:
            raise ConfigError(f"episodes should be a whole number, 1 or more, and is {self.episodes!r}.")

    @property
    def key(self) -> str:
        """The result key that is asked for."""
        if self.metric is None:
            return RETURN
        return self.metric if self.metric.startswith("eval/") else f"eval/{self.metric}/mean"


class RunScore(NamedTuple):
    """What one run scored."""

    value: float
    metric: str
    """What was measured, in words."""
    is_lower_better: bool
    conditions: dict[str, str]
    """The text of each setting on which the episodes depended."""
    env_steps: int
    """How long the run has trained."""


def score_run(run: Path, scoring: Scoring, given: Mapping[str, Any], env_steps: int) -> RunScore:
    """Score a run's best checkpoint. `given` holds those of its settings that it could not store."""
    checkpoint = find_checkpoint(run)
    config = _scoring_config(checkpoint, scoring, given)
    names_match = scoring.key.startswith("eval/match/")
    result = _evaluate(checkpoint, config, plays_matches=names_match)
    keys = [scoring.key] if scoring.metric else _keys_of_learners(config, result)
    is_game = False
    if scoring.metric is None and (config.self_play.every or (keys == [RETURN] and _have_one_sum(result.episodes))):
        matches = _evaluate(checkpoint, config, plays_matches=True)
        games = [game for records in matches.games.values() for game in records]
        # The sum is also constant where nobody has earned anything yet.
        has_winners = _have_one_sum(games) and any(len({side.mean_return for side in game.sides}) > 1 for game in games)
        is_game = bool(config.self_play.every or config.evaluation.opponents or has_winners)
        if is_game:
            result = matches
            keys = [key for key in result if key.startswith("eval/match/") and key.endswith("/score")]

    value = statistics.fmean(_reliable_value(result, key) for key in keys)
    is_lower_better = best_mode(keys[0], None, config.evaluation.lower_is_better) == "min"
    conditions = _conditions(checkpoint, scoring, has_opponents=is_game or names_match)
    return RunScore(value, " and ".join(keys), is_lower_better, conditions, env_steps)


def _scoring_config(checkpoint: Checkpoint, scoring: Scoring, given: Mapping[str, Any]) -> Config:
    changes = merge(given, scoring.changes)
    changes = merge(changes, {"evaluation": {"seed": unseen_seed(scoring.seed_range, scoring.episodes)}})
    baselines: dict[str, Any] | None = None if "/vs/" in scoring.key else {}
    config = evaluation_config(checkpoint, changes, scoring.episodes, baselines, video=False)
    suites = {
        name: suite for name, suite in config.evaluation.suites.items() if scoring.key.startswith(f"eval/{name}/")
    }
    return config.replace(evaluation={"suites": suites}, step_log={"every": 0})


def _evaluate(checkpoint: Checkpoint, config: Config, *, plays_matches: bool) -> Result:
    opponents = (config.evaluation.opponents or {"random": "random"}) if plays_matches else {}
    config = config.replace(evaluation={"opponents": opponents})
    with open_evaluator(checkpoint, config) as evaluator:
        return evaluator.run(config.evaluation, checkpoint.iteration, videos=0).result


def _keys_of_learners(config: Config, result: Result) -> list[str]:
    """Return the keys of the return. Beside fixed policies, only that of the learned ones counts."""
    learned = [name for name, spec in config.policies.items() if isinstance(spec, Learned)]
    keys = [key for name in learned if (key := f"eval/policy/{name}/return/mean") in result]
    return keys if keys and len(learned) < len(config.policies) else [RETURN]


def _have_one_sum(episodes: Sequence[EpisodeRecord]) -> bool:
    """Say whether some episodes each had several sides and the same summed return, as in a game of win and lose."""
    return all(
        len(episode.sides) > 1 and abs(episode.total_reward - episodes[0].total_reward) < 1e-9 for episode in episodes
    )


def _reliable_value(result: Result, key: str) -> float:
    if key not in result:
        raise ConfigError(f"Its evaluation has no {key!r}. {suggest(key, result, limit=12)}")
    if not is_unbiased(result, key) or not math.isfinite(result[key]):
        raise ConfigError(f"Some of its episodes failed, or gave no finite {key}, so its score would be biased.")
    return float(result[key])


def _conditions(checkpoint: Checkpoint, scoring: Scoring, *, has_opponents: bool) -> dict[str, str]:
    settings = dict(checkpoint.settings)
    settings["env_config"] = merge(settings["env_config"], settings["evaluation"]["env_config"])
    facts = [Fact.TASK, Fact.SCORING, *([Fact.COMPARISON] if has_opponents or "/vs/" in scoring.key else [])]
    texts = setting_texts({name: value for fact in facts for name, value in settings_with(fact, settings).items()})
    overridden = (*_SAME_FOR_ALL, *setting_texts(scoring.changes))
    return {
        name: text
        for name, text in texts.items()
        if not any(name == other or name.startswith(f"{other}.") for other in overridden)
    }

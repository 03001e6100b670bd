"""Matches between a saved run and other players, with no trainer."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from rollscope.config.overrides import describe_scoring_changes, refuse_training_settings
from rollscope.errors import ConfigError, RollscopeWarning, brief
from rollscope.evaluation import saved_run
from rollscope.evaluation.outcome import Evaluation
from rollscope.evaluation.replay_lines import replay_lines
from rollscope.metrics.results import Result
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.files import read_lines
from rollscope.storage.finding import find_checkpoint
from rollscope.storage.layout import MATCH_REPLAYS

DEFAULT_GAMES = 100


def match(
    run: str | os.PathLike[str],
    opponents: Mapping[str, Any] | None = None,
    *,
    episodes: int | None = None,
    video: bool | int | Mapping[str, Any] = False,
    keep: bool = False,
    **settings: Any,
) -> Result:
    """Have a checkpoint, or a run's best, play against opponents from each seat, on the same seeds.

    Several opponents also play each other, which gives a cross table and ratings.

    Args:
        run: A checkpoint, or a run.
        opponents: By name. Each is "random", a function of the observation, or a run or checkpoint. The default is
            the run's own `evaluation.opponents`.
        episodes: How many games each pair plays, rounded up so that every seat gets as many. The default is 100.
        video: True records the games on the first seed into the run's `videos/`, and a number those on so many seeds.
            A dict gives the `video` settings to record with.
        keep: Adds the result to the run, where the report finds it, and its games, so that `replay` can show them.
        **settings: Changes to the run's, as in `evaluation={"opening_moves": 2}`. Each `seed` gives other games.

    Returns:
        The keys under `eval/match/`. Its `games` are the records of the games, and its `cross_tables` hold the table.

    Raises:
        ConfigError: If there is no opponent, or the env is no game between two or more teams.

    Example:
        result = rs.match("runs/new", {"old": "runs/old", "random": "random"}, episodes=200)
        print(result["eval/match/old/score"])
    """
    refuse_training_settings(settings, "a match")
    if not isinstance(opponents, Mapping | None):
        raise ConfigError(
            f"opponents should be a dict by name, such as {{'random': 'random'}}, not {brief(opponents)}."
        )
    asked = saved_run.asked_of_evaluation(settings)
    if episodes is None:
        episodes = asked.get("episodes", DEFAULT_GAMES)
    if opponents is not None:
        opponents = {**opponents, **asked.get("opponents", {})}
    if episodes == 0:
        raise ConfigError("A match needs at least one episode.")
    checkpoint = find_checkpoint(run)
    config = saved_run.evaluation_config(checkpoint, settings, episodes, {}, video, opponents)
    if not config.evaluation.opponents:
        raise ConfigError("Name an opponent, as in rs.match(run, {'random': 'random'}).")

    match_id = _next_match_id(checkpoint)
    with saved_run.open_evaluator(checkpoint, config) as evaluator:
        videos = config.video.episodes if video else 0
        evaluation = evaluator.run_tournament(config.evaluation, match_id, checkpoint.iteration, videos)
    if keep:
        _keep_games(checkpoint, evaluation)
    changes = describe_scoring_changes(settings) or _described_rules(asked)
    result = saved_run.finish(checkpoint, evaluation, changes, keep=keep)
    for message in evaluation.metrics.warnings.values():
        warnings.warn(message, RollscopeWarning, stacklevel=2)
    return result


def _described_rules(asked: Mapping[str, Any]) -> str:
    """List the changes that make a match's scores incomparable with those of the run's own matches."""
    return ", ".join(f"evaluation.{name} = {asked[name]}" for name in ("opening_moves", "seats") if name in asked)


def _next_match_id(checkpoint: Checkpoint) -> str:
    """Return how the ids of this match's games begin: "match1" for the first that is kept with a run, and so on."""
    earlier = {line["id"].partition("-")[0] for line in read_lines(checkpoint.run / MATCH_REPLAYS)}
    return f"match{len(earlier) + 1}"


def _keep_games(checkpoint: Checkpoint, evaluation: Evaluation) -> None:
    for records, action_logs, env_config in evaluation.played:
        is_kept = saved_run.append_to_run(checkpoint, MATCH_REPLAYS, replay_lines(records, action_logs, env_config))
        for record in records:
            record.replayable = is_kept and record.id in action_logs

"""Evaluating a saved run, with no trainer."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.callbacks import Callback, check_hooks
from rollscope.config import Config
from rollscope.config.section import merge
from rollscope.errors import ConfigError, RollscopeWarning, listing
from rollscope.evaluation.evaluator import Evaluator
from rollscope.plain_data import decode
from rollscope.references import Missing
from rollscope.results import Result
from rollscope.storage import checkpoints
from rollscope.storage.changes import changed, task_differences
from rollscope.storage.config_file import find_missing, make_plugin, require_present
from rollscope.storage.run_folder import CHECKPOINTS, CONFIG, relocated_settings, save_media
from rollscope.summary import AgentNames
from rollscope.team import Team
from rollscope.workers.group import WorkerGroup


def evaluate(
    path: str | os.PathLike[str],
    *,
    episodes: int | None = None,
    baselines: Mapping[str, Any] | None = None,
    video: bool | int | Mapping[str, Any] = False,
    **settings: Any,
) -> Result:
    """Score a checkpoint, or a run's best, with the run's own env, callbacks and evaluation settings.

    `video` films the first episode, or that many, into the run's `videos/`; a dict gives the `video` settings.
    `settings` change the run's, as in `env=MyEnv` or `evaluation={"sample": True}`. The run's logs are not touched.
    There is no trainer, so trainer-side hooks and `evaluation.function` do not run.
    """
    checkpoint = checkpoints.find(path)
    config = _config(checkpoint, settings, episodes, baselines, video)
    _warn_of_another_task(checkpoint, settings)
    callbacks = [make_plugin(spec, Callback, "callbacks") for spec in config.callbacks]
    for callback in callbacks:
        check_hooks(callback)
    checkpoint.restore_callbacks(callbacks)
    team = Team(config)
    team.restore(checkpoint, learning=False)
    team.load_frozen()
    group = WorkerGroup(config, callbacks, team, training=False)
    try:
        evaluator = Evaluator(group, AgentNames(config.metrics.max_agents), config.evaluation)
        evaluation = evaluator.run(config.evaluation, checkpoint.iteration, config.video.episodes if video else 0)
    finally:
        group.close()
    if "function" in checkpoint.state["config"]["evaluation"]:
        evaluation.metrics.warn("evaluation.function needs a trainer. To run it: rs.Trainer.resume(run).evaluate().")
    result, env_steps = evaluation.result, checkpoint.state["counters"]["env_steps"]
    result.update(iteration=checkpoint.iteration, env_steps=env_steps)
    for media in evaluation.metrics._media:
        try:
            result.media.append(save_media(run_of(checkpoint), media, "eval", checkpoint.iteration, env_steps))
        except OSError as error:
            evaluation.metrics.warn(f"No video was saved: {error}.", "video")
    for message in evaluation.metrics._notices.values():
        warnings.warn(message, RollscopeWarning, stacklevel=2)
    return result


def run_of(checkpoint: checkpoints.Checkpoint) -> Path:
    """Return the run folder that holds a checkpoint, or the checkpoint's own folder if it stands alone."""
    return checkpoint.path.parent.parent if checkpoint.path.parent.name == CHECKPOINTS else checkpoint.path


def _warn_of_another_task(checkpoint: checkpoints.Checkpoint, changes: Mapping[str, Any]) -> None:
    run = run_of(checkpoint)
    try:
        differing = task_differences(checkpoint.state["config"], relocated_settings(run))
    except ConfigError:
        # A checkpoint needs no run around it.
        return
    if differing := [name for name in differing if name not in changes]:
        message = (
            f"Iteration {checkpoint.iteration} is evaluated with the {listing(differing)} that it was trained with, "
            f"which {run / CONFIG} has since changed. Pass the new values to use them."
        )
        warnings.warn(message, RollscopeWarning, stacklevel=3)


def _config(
    checkpoint: checkpoints.Checkpoint,
    changes: dict[str, Any],
    episodes: int | None,
    baselines: Mapping[str, Any] | None,
    video: Any,
) -> Config:
    unused: dict[str, Any] = {"loggers": [], "rollout": {"workers": 0}, "evaluation": {"function": None}}
    if "seed" in changes:
        # The run's own seed does not choose the episodes.
        unused["evaluation"]["seed"] = changes["seed"]
    settings = changed(merge(decode(checkpoint.state["config"]), unused), changes)
    evaluation = settings["evaluation"] = dict(settings["evaluation"])
    evaluation["episodes"] = episodes or evaluation["episodes"] or 10
    if baselines is not None:
        evaluation["baselines"] = baselines
    if video and video is not True:
        settings = merge(settings, {"video": video if isinstance(video, Mapping) else {"episodes": video}})
    for name, spec in evaluation["baselines"].items() if baselines is None else ():
        file = spec.rpartition(":")[0] if isinstance(spec, str) and ".py:" in spec else spec
        if isinstance(file, str) and os.path.isabs(file) and not os.path.exists(file):
            evaluation["baselines"][name] = Missing(spec)
    lost = [*find_missing(settings["callbacks"], "callbacks"), *find_missing(evaluation["baselines"], "baselines")]
    if lost:
        message = f"Left out, as they cannot be found by name: {', '.join(lost)}. Pass them again to rs.evaluate."
        warnings.warn(message, RollscopeWarning, stacklevel=3)
        settings["callbacks"] = [each for each in settings["callbacks"] if not any(find_missing(each))]
        evaluation["baselines"] = {k: v for k, v in evaluation["baselines"].items() if not any(find_missing(v))}
    require_present(settings, "rs.evaluate(run, env=...)")
    return Config(**settings)

"""Evaluating a saved run, with no trainer."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import check_hooks
from rollscope.config import Config, EvaluationConfig
from rollscope.config.encoding import require_present
from rollscope.config.overrides import changed, other_scoring, refuse_training_settings
from rollscope.config.plugins import make_plugin
from rollscope.config.section import merge
from rollscope.errors import ConfigError, RollscopeWarning, listing
from rollscope.evaluation.evaluator import Evaluator
from rollscope.metrics.results import Result
from rollscope.policy_store import PolicyStore
from rollscope.storage.callback_state import CallbackStates
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.files import mend_last_line
from rollscope.storage.finding import find
from rollscope.storage.layout import CONFIG, EVALUATIONS
from rollscope.storage.ranking import is_from_sampling
from rollscope.storage.run_folder import save_media
from rollscope.utils.imports import Missing
from rollscope.utils.readable_json import json_line
from rollscope.utils.seeding import unseen_seed
from rollscope.utils.serialization import any_code, decode, find_missing
from rollscope.workers.group import WorkerGroup


def evaluate(
    path: str | os.PathLike[str],
    *,
    episodes: int | None = None,
    baselines: Mapping[str, Any] | None = None,
    video: bool | int | Mapping[str, Any] = False,
    keep: bool = False,
    **settings: Any,
) -> Result:
    """Score a checkpoint, or a run's best, with the run's own env, callbacks and evaluation settings.

    There is no trainer, so trainer-side hooks and `evaluation.function` do not run. If evaluation picked the
    checkpoint, it is scored on seeds that had no part in that.

    Args:
        path: A checkpoint, or a run.
        episodes: How many to play.
        baselines: Name to a baseline, in place of the run's own.
        video: Films the first episode, or that many, into the run's `videos/`. A dict gives the `video` settings.
        keep: Adds the result to the run's `evaluations.jsonl`, where the report finds it.
        settings: Changes to the run's, as in `env_config={"split": "test"}`. Each `seed` gives other episodes.
    """
    refuse_training_settings(settings, "an evaluation")
    checkpoint = find(path)
    config = _config(checkpoint, settings, episodes, baselines, video)
    callbacks = [make_plugin(spec, Callback, "callbacks") for spec in config.callbacks]
    for callback in callbacks:
        check_hooks(callback)
    names = {type(callback).__name__ for callback in callbacks}
    states = [entry for entry in checkpoint.state["callbacks"] if entry["class"] in names]
    CallbackStates(callbacks).load_state(states, checkpoint.state_arrays() if states else {}, any_code)
    team = PolicyStore(config)
    team.load_state(checkpoint, trust_code=True, learning=False)
    team.load_frozen()
    group = WorkerGroup(config, callbacks, team, training=False)
    try:
        evaluator = Evaluator(group, config, callbacks, repeatedly=False)
        evaluation = evaluator.run(config.evaluation, checkpoint.iteration, config.video.episodes if video else 0)
    finally:
        group.close()
    if "function" in checkpoint.settings["evaluation"]:
        evaluation.metrics.warn("evaluation.function needs a trainer. To run it: rs.Trainer.resume(run).evaluate().")
    result, env_steps = evaluation.result, checkpoint.state["counters"]["env_steps"]
    result.update(iteration=checkpoint.iteration, env_steps=env_steps)
    for media in evaluation.metrics.media:
        try:
            result.media.append(save_media(checkpoint.run, media, "eval", checkpoint.iteration, env_steps))
        except OSError as error:
            evaluation.metrics.warn(f"No video was saved: {error}.", "video")
    if keep:
        _keep(checkpoint, result, other_scoring(settings))
    for message in evaluation.metrics.warnings.values():
        warnings.warn(message, RollscopeWarning, stacklevel=2)
    return result


def _config(
    checkpoint: Checkpoint,
    changes: dict[str, Any],
    episodes: int | None,
    baselines: Mapping[str, Any] | None,
    video: Any,
) -> Config:
    unused: dict[str, Any] = {"loggers": [], "rollout": {"workers": 0}, "evaluation": {"function": None}}
    settings = changed(
        merge(decode(checkpoint.settings, code=checkpoint.code_finder(trust_code=True)), unused), changes
    )
    evaluation = settings["evaluation"] = dict(settings["evaluation"])
    evaluation["episodes"] = episodes or evaluation["episodes"] or 10
    asked = changes.get("evaluation", {})
    asked = asked if isinstance(asked, Mapping) else {name: getattr(asked, name) for name in asked.model_fields_set}
    if "seed" not in asked and ("seed" in changes or _was_chosen_by_evaluation(checkpoint)):
        block = 1 + Config(env="", seed=changes["seed"]).seed if "seed" in changes else 0
        evaluation["seed"] = unseen_seed(block, EvaluationConfig(episodes=evaluation["episodes"]).episodes)
    if changes.get("env_config") and evaluation["env_config"]:
        # What the caller asks for beats the run's own changes for evaluation.
        evaluation["env_config"] = merge(
            merge(evaluation["env_config"], changes["env_config"]), asked.get("env_config", {})
        )
    if baselines is not None:
        evaluation["baselines"] = baselines
    if video and video is not True:
        settings = merge(settings, {"video": video if isinstance(video, Mapping) else {"episodes": video}})
    for name, spec in evaluation["baselines"].items() if baselines is None else ():
        file = spec.rpartition(":")[0] if isinstance(spec, str) and ".py:" in spec else spec
        if isinstance(file, str) and os.path.isabs(file) and not os.path.exists(file):
            evaluation["baselines"][name] = Missing(spec)
    if lost := [f"{name} ({each.name})" for name, each in find_missing(evaluation["baselines"])]:
        message = f"These baselines cannot be found by name, and are left out: {', '.join(lost)}. Pass them again."
        warnings.warn(message, RollscopeWarning, stacklevel=3)
        evaluation["baselines"] = {k: v for k, v in evaluation["baselines"].items() if not any(find_missing(v))}
    if "callbacks" not in changes:
        settings["callbacks"] = _beside_env(settings["callbacks"], checkpoint)
    require_present(settings, "rs.evaluate(run, env=...)")
    return Config(**settings)


def _was_chosen_by_evaluation(checkpoint: Checkpoint) -> bool:
    """Say whether the run's own evaluation episodes helped to pick this checkpoint, and so would flatter it."""
    settings = checkpoint.settings
    keys = [settings["checkpoint"].get("best_by"), settings["stop"].get("metric")]
    return bool(settings["evaluation"]["every"]) and any(key and not is_from_sampling(key) for key in keys)


def _keep(checkpoint: Checkpoint, result: Result, changes: str) -> None:
    """Add a result to its run's log. One write of one line cannot tear a line of a trainer that is still going."""
    if not (checkpoint.run / CONFIG).is_file():
        return
    line = {key: value for key, value in result.items() if not isinstance(value, float) or math.isfinite(value)}
    try:
        mend_last_line(checkpoint.run / EVALUATIONS)
        with (checkpoint.run / EVALUATIONS).open("ab", buffering=0) as file:
            file.write(json_line(line | {"changes": changes} if changes else line).encode())
    except OSError as error:
        warnings.warn(f"The result was not kept in {checkpoint.run}: {error.strerror}.", RollscopeWarning, stacklevel=3)


def _beside_env(callbacks: list[Any], checkpoint: Checkpoint) -> list[Any]:
    """Return the callbacks that have episode hooks. They may set the env up, so none can be left out."""
    entries = checkpoint.state["callbacks"]
    needed = [each for each, entry in zip(callbacks, entries, strict=False) if entry.get("beside_env", True)]
    if lost := [each.name for _, each in find_missing(needed)]:
        raise ConfigError(
            f"The run's callbacks may change the env or its scores, and these cannot be made again: {listing(lost)}. "
            "Pass them, as in rs.evaluate(run, callbacks=[...]). To do without, pass callbacks=[], or --callbacks none."
        )
    return needed

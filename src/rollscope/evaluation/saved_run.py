"""Evaluating a saved run, with no trainer."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import make_callbacks
from rollscope.config import Config, EvaluationConfig, ImitateConfig
from rollscope.config.encoding import FOUND_BY_ITSELF, refuse_missing
from rollscope.config.imitation import SOURCE
from rollscope.config.overrides import apply_changes, describe_scoring_changes, refuse_training_settings
from rollscope.config.section import given_settings, merge
from rollscope.errors import ConfigError, RollscopeWarning, listing
from rollscope.evaluation.evaluator import Evaluator
from rollscope.evaluation.outcome import Evaluation
from rollscope.learners import new_policy
from rollscope.metrics.results import Result, cross_table_lines
from rollscope.policies.run_policies import RunPolicies
from rollscope.policy_store import PolicyStore
from rollscope.storage.callback_state import CallbackStates
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.files import mend_last_line
from rollscope.storage.finding import find_checkpoint
from rollscope.storage.layout import CONFIG, CROSS_TABLES, EVALUATIONS
from rollscope.storage.ranking import is_from_sampling
from rollscope.storage.relocation import is_absolute_on_any_system
from rollscope.storage.run_folder import save_media
from rollscope.utils.imports import Missing
from rollscope.utils.readable_json import json_line
from rollscope.utils.seeding import unseen_seed
from rollscope.utils.serialization import any_code, decode, find_missing
from rollscope.workers.group import WorkerGroup

# For a run whose own `evaluation.episodes` is 0.
_DEFAULT_EPISODES = 10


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
        episodes: How many episodes to play. The default is the run's `evaluation.episodes`.
        baselines: The baselines to compare with, by name, in place of the run's own. Each is "random", a function
            of the observation, or a run or checkpoint.
        video: True records the first episode into the run's `videos/`, and a number records that many. A dict
            gives the `video` settings to record with.
        keep: Adds the result to the run's `evaluations.jsonl`, where the report finds it.
        **settings: Changes to the run's, as in `env_config={"split": "test"}`. Each `seed` gives other episodes.

    Returns:
        The `eval/` keys, with the checkpoint's `iteration` and `env_steps`. Its `episodes` are the episodes'
        records, and its `media` the videos.

    Raises:
        ConfigError: If a setting is one that only training uses, or the run's env or callbacks cannot be found by
            name and are not passed again.
    """
    refuse_training_settings(settings, "an evaluation")
    checkpoint = find_checkpoint(path)
    config = evaluation_config(checkpoint, settings, episodes, baselines, video)
    changes = describe_scoring_changes(settings)
    with open_evaluator(checkpoint, config) as evaluator:
        if baselines is None and not changes:
            evaluator.source.load_state(checkpoint.state["evaluator"])
        evaluation = evaluator.run(config.evaluation, checkpoint.iteration, config.video.episodes if video else 0)
    if "function" in checkpoint.settings["evaluation"]:
        evaluation.metrics.warn("evaluation.function needs a trainer. To run it: rs.Trainer.resume(run).evaluate().")

    result = finish(checkpoint, evaluation, changes, keep=keep)
    for message in evaluation.metrics.warnings.values():
        warnings.warn(message, RollscopeWarning, stacklevel=2)
    return result


def saved_policies(checkpoint: Checkpoint | None, config: Config) -> RunPolicies:
    """Return a run's policies, ready to act in this process. Without a checkpoint there are only the fixed ones."""
    store = _saved_store(checkpoint, config)
    policies = RunPolicies(config, config.device, new_policy)
    policies.follow(store.changes)
    policies.load(store.snapshots())
    return policies


def _saved_store(checkpoint: Checkpoint | None, config: Config) -> PolicyStore:
    store = PolicyStore(config)
    if checkpoint is not None:
        store.load_state(checkpoint, trust_code=True, learning=False)
    store.load_frozen()
    return store


@contextlib.contextmanager
def open_evaluator(checkpoint: Checkpoint, config: Config) -> Iterator[Evaluator]:
    """Yield an evaluator of a checkpoint's policies, and close its envs afterwards."""
    callbacks = restore_callbacks(checkpoint, config)
    group = WorkerGroup(config, callbacks, _saved_store(checkpoint, config), training=False)
    try:
        yield Evaluator(group, config, callbacks, repeatedly=False)
    finally:
        group.close()


def finish(checkpoint: Checkpoint, evaluation: Evaluation, described_changes: str, *, keep: bool) -> Result:
    """Save an evaluation's videos beside its checkpoint, and return its result. With `keep`, log that there too."""
    result = evaluation.result
    env_steps = checkpoint.state["counters"]["env_steps"]
    result.update(iteration=checkpoint.iteration, env_steps=env_steps)
    for media in evaluation.metrics.media:
        try:
            result.media.append(save_media(checkpoint.run, media, "eval", checkpoint.iteration, env_steps))
        except OSError as error:
            evaluation.metrics.warn(f"No video was saved: {error}.", "video")
    if keep:
        line = {key: value for key, value in result.items() if not isinstance(value, float) or math.isfinite(value)}
        if described_changes:
            line["changes"] = described_changes
        append_to_run(checkpoint, EVALUATIONS, [line])
        append_to_run(checkpoint, CROSS_TABLES, cross_table_lines(result))
    return result


def restore_callbacks(checkpoint: Checkpoint, config: Config) -> list[Callback]:
    """Make the callbacks, and give each the state that the checkpoint has for its class."""
    callbacks = make_callbacks(config)
    class_names = {type(callback).__name__ for callback in callbacks}
    states = [entry for entry in checkpoint.state["callbacks"] if entry["class"] in class_names]
    arrays = checkpoint.state_arrays() if states else {}
    CallbackStates(callbacks).load_state(states, arrays, any_code)
    return callbacks


def append_to_run(checkpoint: Checkpoint, log: str, lines: Iterable[Mapping[str, Any]]) -> bool:
    """Add lines to a log of a checkpoint's run, and say whether that was done. It may lie in no run."""
    text = "".join(json_line(line) for line in lines)
    if not text or not (checkpoint.run / CONFIG).is_file():
        return False
    path = checkpoint.run / log
    try:
        mend_last_line(path)
        # One unbuffered write cannot tear a line of a trainer that is still going.
        with path.open("ab", buffering=0) as file:
            file.write(text.encode())
    except OSError as error:
        warnings.warn(f"The result was not kept in {checkpoint.run}: {error.strerror}.", RollscopeWarning, stacklevel=4)
        return False
    return True


# From the stored settings and the caller's arguments to the settings of this evaluation.


def evaluation_config(
    checkpoint: Checkpoint,
    changes: Mapping[str, Any],
    episodes: int | None,
    baselines: Mapping[str, Any] | None,
    video: bool | int | Mapping[str, Any],
    opponents: Mapping[str, Any] | None = None,
) -> Config:
    """Return the settings to score a checkpoint with. The arguments are those of `evaluate` and `match`."""
    stored = decode(checkpoint.settings, code=checkpoint.code_finder(trust_code=True))
    without_trainer = merge(stored, {"loggers": [], "rollout": {"workers": 0}, "evaluation": {"function": None}})
    settings = apply_changes(without_trainer, changes)

    evaluation = dict(settings["evaluation"])
    asked = asked_of_evaluation(changes)
    evaluation["episodes"] = episodes or evaluation["episodes"] or _DEFAULT_EPISODES
    if "seed" not in asked and ("seed" in changes or _was_chosen_by_evaluation(checkpoint)):
        evaluation["seed"] = _first_unseen_seed(changes, evaluation["episodes"])
    if changes.get("env_config") and evaluation["env_config"]:
        # What the caller asks for beats the run's own changes for evaluation.
        env_config = merge(evaluation["env_config"], changes["env_config"])
        evaluation["env_config"] = merge(env_config, asked.get("env_config", {}))
    imitate = settings.pop("imitate", None)
    has_function = imitate and ImitateConfig(**imitate).kind == "function"
    if has_function and baselines is None and _without_missing({SOURCE: _missing_if_gone(imitate["source"])}):
        settings["imitate"] = imitate
    if baselines is None:
        baselines = {name: _missing_if_gone(spec) for name, spec in evaluation["baselines"].items()}
    evaluation["baselines"] = _without_missing(baselines)
    if opponents is None:
        opponents = {name: _missing_if_gone(spec) for name, spec in evaluation.get("opponents", {}).items()}
    evaluation["opponents"] = _without_missing(opponents)
    settings["evaluation"] = evaluation

    if video and video is not True:
        video_settings = video if isinstance(video, Mapping) else {"episodes": video}
        settings = merge(settings, {"video": video_settings})
    if "callbacks" not in changes:
        settings["callbacks"] = _env_side_callbacks(settings, checkpoint)
    refuse_missing(settings, "rs.evaluate(run, env=...)")
    return Config(**settings)


def asked_of_evaluation(changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the evaluation settings that the caller gave, whether as a dict or as a section."""
    asked = changes.get("evaluation", {})
    return asked if isinstance(asked, Mapping) else given_settings(asked)


def _was_chosen_by_evaluation(checkpoint: Checkpoint) -> bool:
    """Say whether the run's own evaluation episodes helped to pick this checkpoint, and so would flatter it."""
    settings = checkpoint.settings
    if not settings["evaluation"]["every"]:
        return False
    deciding_keys = [settings["checkpoint"].get("best_by"), settings["stop"].get("metric")]
    return any(key and not is_from_sampling(key) for key in deciding_keys)


def unseen_range(changes: Mapping[str, Any]) -> int:
    """Return which range of unseen seeds is to be played. Each `seed` in a caller's changes has its own."""
    # The number goes through its section, so that a wrong one is refused in the usual words.
    return 1 + Config(env="", seed=changes["seed"]).seed if "seed" in changes else 0


def _first_unseen_seed(changes: Mapping[str, Any], episodes: int) -> int:
    """Return the first of a range of seeds that the run has not seen. A wrong `episodes` is refused."""
    return unseen_seed(unseen_range(changes), EvaluationConfig(episodes=episodes).episodes)


def _missing_if_gone(spec: Any) -> Any:
    """Return a stored baseline, or a `Missing` if it names a file or folder that no longer exists."""
    if not isinstance(spec, str):
        return spec
    path = spec.rpartition(":")[0] if ".py:" in spec else spec
    if is_absolute_on_any_system(path) and not os.path.exists(path):
        return Missing(spec)
    return spec


def _without_missing(baselines: Mapping[str, Any]) -> Mapping[str, Any]:
    """Leave out, with a warning, the baselines that cannot be found."""
    lost = [f"{name} ({missing.name})" for name, missing in find_missing(baselines)]
    if not lost:
        return baselines
    message = f"These baselines cannot be found by name, and are left out: {', '.join(lost)}. Pass them again."
    warnings.warn(message, RollscopeWarning, stacklevel=4)
    return {name: spec for name, spec in baselines.items() if not any(find_missing(spec))}


def _env_side_callbacks(settings: Mapping[str, Any], checkpoint: Checkpoint) -> list[Any]:
    """Return the stored callbacks whose hooks run beside the env. They may set it up, so none can be left out."""
    entries = checkpoint.state["callbacks"]
    needed = [
        spec for spec, entry in zip(settings["callbacks"], entries, strict=False) if entry.get("beside_env", True)
    ]
    lost = [missing.name for _, missing in find_missing(needed)]
    if lost:
        env_too = " The env must be passed again too." if any(find_missing(settings["env"])) else ""
        raise ConfigError(
            f"The run's callbacks may change the env or its scores, and these cannot be made again: {listing(lost)}. "
            "Pass them, as in rs.evaluate(run, callbacks=[...]). To do without, pass callbacks=[], or --callbacks none."
            f"{env_too} {FOUND_BY_ITSELF}"
        )
    return needed

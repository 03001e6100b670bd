"""Diagnosing a saved run: reading its logs, opening its env and its policies, and gathering the outcome."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rollscope.callbacks.binding import make_callbacks
from rollscope.config import Config
from rollscope.config.encoding import refuse_missing
from rollscope.config.overrides import apply_changes, refuse_training_settings
from rollscope.config.section import refuse_unknown
from rollscope.diagnosis.case import FATAL_KINDS, KINDS_OF_EXPERIMENTS, UNTIL_MENDED, Case
from rollscope.diagnosis.examination import describe_error, examine, joined_findings
from rollscope.diagnosis.findings import KINDS, Finding, NotTested, ranked
from rollscope.diagnosis.history import LENGTH, RETURN, LogSummary, number_in
from rollscope.diagnosis.lab import Lab
from rollscope.diagnosis.logs import LogReader
from rollscope.diagnosis.outcome import Diagnosis
from rollscope.envs.stored_code import with_env_code
from rollscope.errors import ConfigError, brief
from rollscope.evaluation.saved_run import evaluation_config, restore_callbacks, saved_policies
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.finding import find_checkpoint, is_checkpoint
from rollscope.storage.layout import CHECKPOINTS, CONFIG
from rollscope.storage.ranking import CheckpointStore
from rollscope.storage.run_reader import Run
from rollscope.storage.stored_settings import run_settings

DEFAULT_BUDGET = 100_000
# A slow env gets no more steps by default than training sampled in this many seconds, down to this many.
_DEFAULT_SECONDS = 120
_SMALLEST_DEFAULT_BUDGET = 2000
# A budget must hold this many episodes.
_MIN_EPISODES = 10
# Episodes that never end are cut so that it holds this many.
_ENDLESS_EPISODES = 200
_SHORTEST_HORIZON = 20


class _CannotPlay(Exception):
    """No experiment can be made. The message is the reason."""


def diagnose(run: str | os.PathLike[str], *, budget: int | None = None, **settings: Any) -> Diagnosis:
    """Say why a run does not learn, from its logs and from small experiments. Nothing is written to the run.

    Like `rs.evaluate`, this makes the run's env and runs its callbacks' episode hooks. If that fails, the logs are
    still read, and the error is among the reasons in `not_tested`.

    Args:
        run: A run, for its best checkpoint, or a checkpoint. The run may still be going.
        budget: The most env steps to take. The default is 100,000, or less for a slow env. With 0 only the logs are
            read, and none of the run's code is run.
        **settings: Changes to the run's, as for `rs.evaluate`, such as `env=MyEnv`.

    Returns:
        The findings with the likeliest root cause first, what was not tested and why, and the env steps taken.

    Raises:
        ConfigError: If the path is not a run, the budget is negative, or a setting is unknown or only for training.

    Example:
        diagnosis = rs.diagnose("runs/cartpole")
        print(diagnosis)
        kinds = [finding.kind for finding in diagnosis.findings]
    """
    if budget is not None and (not isinstance(budget, int) or budget < 0):
        raise ConfigError(f"budget should be a whole number of env steps, 0 or more, but is {brief(budget)}.")
    refuse_unknown(Config, settings)
    refuse_training_settings(settings, "a diagnosis")
    path = Path(run).expanduser()
    if path.name == CHECKPOINTS and (path.parent / CONFIG).is_file():
        path = path.parent
    named = Checkpoint(path) if is_checkpoint(path) else None
    folder = path if named is None else named.run
    logs = _read_logs(folder, named)
    if budget is None:
        budget = _default_budget(logs)

    try:
        checkpoint, lab = _prepare(folder, named, settings, logs.history, budget)
    except _CannotPlay as reason:
        not_tested = [NotTested(kind, str(reason)) for kind in KINDS_OF_EXPERIMENTS]
        return _outcome(folder, None, logs, [], not_tested, env_steps=0, budget=budget)

    policy_ids = [name for name in lab.policies.policies if lab.policies.learns(name)]
    logged_mean = None if settings.keys() - {"trust_code"} else _logged_mean(checkpoint, logs.history)
    with contextlib.closing(lab):
        cases = examine(lab, logs, policy_ids, logged_mean)
    return _outcome(folder, checkpoint, logs, cases, [], env_steps=lab.env_steps, budget=budget)


def _read_logs(folder: Path, named: Checkpoint | None) -> LogReader:
    """Read a run's logs, as far as the checkpoint if the user has named one. That may lie in no run."""
    if named is not None and not (folder / CONFIG).is_file():
        return LogReader(named.settings)
    run = Run(folder)
    logs = LogReader(run.settings)
    for result in run.read("metrics"):
        if named is not None and (number_in(result, "iteration") or 0) > named.iteration:
            break
        logs.add(result)
    return logs


def _default_budget(logs: LogReader) -> int:
    history = logs.history
    # Experiments play one env at a time.
    side_by_side = max(logs.settings.number("rollout.workers") or 1, 1)
    if logs.settings.get("rollout.remote_envs"):
        side_by_side = logs.settings.number("rollout.envs") or 1
    if not history.sampling_seconds:
        return DEFAULT_BUDGET
    affordable = _DEFAULT_SECONDS * history.env_steps / history.sampling_seconds / side_by_side
    return min(max(int(round(affordable, -3)), _SMALLEST_DEFAULT_BUDGET), DEFAULT_BUDGET)


def _logged_mean(checkpoint: Checkpoint | None, history: LogSummary) -> float | None:
    """Return the recent training return, if the checkpoint is from the end of the logs."""
    last_iteration = number_in(history.latest, "iteration")
    if checkpoint is None or last_iteration is None or checkpoint.iteration < 0.95 * last_iteration:
        return None
    return number_in(history.latest, f"{RETURN}/recent")


# Opening the lab.


def _prepare(
    folder: Path, named: Checkpoint | None, changes: Mapping[str, Any], history: LogSummary, budget: int
) -> tuple[Checkpoint | None, Lab]:
    """Return the checkpoint that is to play, if the run has one, and the lab. Raises `_CannotPlay`."""
    if not budget:
        raise _CannotPlay("the budget allows no env steps")
    try:
        checkpoint = named
        if checkpoint is None and CheckpointStore(folder / CHECKPOINTS).newest_first():
            checkpoint = find_checkpoint(folder)
        return checkpoint, _open_lab(folder, checkpoint, changes, history, budget)
    except _CannotPlay:
        raise
    except Exception as error:
        if changes and isinstance(error, ConfigError):
            # The fault may well be in what the caller has just passed.
            raise
        reason = describe_error(error).replace("rs.evaluate(", "rs.diagnose(")
        raise _CannotPlay(f"the run could not be opened: {reason}") from error


def _open_lab(
    folder: Path, checkpoint: Checkpoint | None, changes: Mapping[str, Any], history: LogSummary, budget: int
) -> Lab:
    if checkpoint is None:
        settings = apply_changes(run_settings(folder) | {"loggers": []}, changes)
        refuse_missing({"env": settings["env"], "callbacks": settings["callbacks"]}, "rs.diagnose(run, env=...)")
        config = Config(**settings)
    else:
        config = evaluation_config(checkpoint, changes, episodes=None, baselines={}, video=False, opponents={})
    if config.evaluation.envs == "training":
        raise _CannotPlay(
            "evaluation.envs is 'training', so the env may be a robot, and is not given random actions. "
            "If that is safe, pass --evaluation.envs separate"
        )
    horizon = _horizon(config, history, budget)

    config = with_env_code(config)
    callbacks = make_callbacks(config) if checkpoint is None else restore_callbacks(checkpoint, config)
    return Lab(config, saved_policies(checkpoint, config), callbacks, budget=budget, horizon=horizon)


def _horizon(config: Config, history: LogSummary, budget: int) -> int:
    """Return the length at which episodes are cut off. Raises `_CannotPlay` if the budget holds too few."""
    recent = history.between(LENGTH, 0.75, at_least=1)
    if recent.count:
        typical = round(recent.mean)
        # Greedy play may get stuck where nothing limits an episode's length.
        horizon = min(max(2 * int(history.between(LENGTH).high), 100), max(budget // _MIN_EPISODES, 2 * typical))
    else:
        typical = max(budget // _ENDLESS_EPISODES, _SHORTEST_HORIZON)
        horizon = typical
    if budget < _MIN_EPISODES * typical:
        raise _CannotPlay(f"episodes of about {typical:,} steps need a budget of {_MIN_EPISODES * typical:,} or more")
    return min(horizon, config.evaluation.max_steps)


# Gathering the outcome.


def _outcome(
    folder: Path,
    checkpoint: Checkpoint | None,
    logs: LogReader,
    cases: Sequence[Case],
    not_tested: Sequence[NotTested],
    *,
    env_steps: int,
    budget: int,
) -> Diagnosis:
    findings = ranked(joined_findings(logs.findings(), cases))
    skipped = [*not_tested, *(entry for case in cases for entry in case.not_tested), *logs.not_tested()]
    if not logs.history.evaluation and not any("train_eval_gap" in case.tested for case in cases):
        skipped.append(NotTested("train_eval_gap", "the logs hold no evaluation. Set evaluation.every"))
    notes = [note for case in cases for note in case.notes]
    if cases and not logs.history.between(LENGTH).count:
        notes.append(f"No training episode has ended, so scores are over the first {cases[0].lab.horizon:,} steps.")
    if "return" in logs.settings.lower_is_better():
        notes.append("evaluation.lower_is_better lists the return, but learners raise it. Pay a cost as its negative.")
    return Diagnosis(
        run=folder,
        iteration=None if checkpoint is None else checkpoint.iteration,
        findings=findings,
        not_tested=_still_open(skipped, findings),
        inputs=[use for case in cases for use in case.inputs],
        notes=notes,
        env_steps=env_steps,
        budget=budget,
    )


def _still_open(skipped: Sequence[NotTested], findings: Sequence[Finding]) -> list[NotTested]:
    """Leave out the kinds that were found in another way. After a fault of the env, the logs' kinds count as open."""
    if any(finding.kind in FATAL_KINDS and finding.policy is None for finding in findings):
        kinds = [kind for kind in KINDS if kind not in KINDS_OF_EXPERIMENTS]
        skipped = [entry for entry in skipped if entry.kind not in kinds]
        skipped += [NotTested(kind, UNTIL_MENDED) for kind in kinds]
    found = {(finding.kind, finding.policy) for finding in findings}
    return [entry for entry in skipped if (entry.kind, entry.policy) not in found]

"""What one process does for a sweep or a comparison: train a run if need be, and score it."""

import contextlib
import os
import sys
import warnings
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from rollscope.config import Config, StopConfig
from rollscope.config.encoding import encode_section
from rollscope.errors import RollscopeError, RollscopeWarning
from rollscope.metrics.stop_limits import reached
from rollscope.storage.files import numbered_names, read_lines, write_atomically
from rollscope.storage.layout import CHECKPOINTS, CONFIG, METRICS
from rollscope.storage.ranking import CheckpointStore
from rollscope.storage.stored_settings import run_settings, stored_settings
from rollscope.sweeps.callers_code import CallersCode
from rollscope.sweeps.env_trace import TRACE_FILE, repeatable_trace, require_same_env
from rollscope.sweeps.scoring import RunScore, Scoring, score_run
from rollscope.training.trainer import Trainer
from rollscope.utils.busy_files import when_free
from rollscope.utils.redaction import error_text
from rollscope.utils.serialization import decode, find_missing


class Job:
    """One run to score. With a `config`, it is first trained as far as that says."""

    def __init__(self, run: Path, scoring: Scoring, config: Config | None = None) -> None:
        self.run = run
        self.scoring = scoring
        self.config = config
        self.callers_code = CallersCode(stored_settings(run) if config is None else encode_section(config))


@dataclass
class Outcome:
    """What came of a job. It has a `score` or an `error`, unless it was stopped on purpose."""

    score: RunScore | None = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)


class JobRunner:
    """The object in the other process. Only text and numbers come back from it."""

    def run(self, job: Job) -> Outcome:
        """Do a job."""
        outcome = Outcome()
        # Whatever an env prints must stay out of `--json`.
        with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(sys.stderr):
            warnings.simplefilter("default", RollscopeWarning)
            try:
                job.callers_code.adopt()
                if job.config is not None:
                    _train(job.config, job.run)
                elif (job.run / TRACE_FILE).is_file():
                    require_same_env(job.run, _training_env_config(job))
                given = {} if job.config is None else _settings_with_code(job.config)
                outcome.score = score_run(job.run, job.scoring, given, last_result(job.run).get("env_steps", 0))
            except Exception as error:
                outcome.error = error_text(error)
        outcome.warnings = [str(each.message) for each in caught if issubclass(each.category, RollscopeWarning)]
        return outcome

    def close(self) -> None:
        """A job closes what it opens."""


def allows_one_copy(settings: Mapping[str, Any]) -> bool:
    """Say whether, by a run's encoded settings, a second run could not have an env of its own at the same time."""
    env = str(settings["env"])
    if env.startswith("unity:"):
        # The Editor has a fixed port too.
        unity_words = f"{env} {settings['env_config']}"
        if env.startswith("unity:editor") or "base_port" in unity_words:
            return True
    return bool(settings["evaluation"].get("envs") == "training")


def last_result(run: Path) -> dict[str, Any]:
    """Return the last line of a run's `metrics.jsonl`, or nothing."""
    last = deque(read_lines(run / METRICS), maxlen=1)
    return last[0] if last else {}


def _train(config: Config, run: Path) -> None:
    _name_for_wandb(run)
    store = CheckpointStore(run / CHECKPOINTS)
    trace = None
    if store.newest_first():
        require_same_env(run, config)
        result = store.latest().state["result"]
        if reached(config.stop, result, config.evaluation.lower_is_better):
            _adopt_limits(config, run, result)
            return
        trainer = Trainer.resume(config)
    else:
        _set_aside(run)
        if not allows_one_copy(encode_section(config)):
            trace = repeatable_trace(config)
        trainer = Trainer(config)
    with trainer:
        if trace is not None:
            write_atomically(run / TRACE_FILE, trace.encode())
        trainer.fit()
    if trainer.interrupted:
        raise RollscopeError("It was interrupted.")


def _training_env_config(job: Job) -> Config:
    """Return the settings of a saved run's own env. The caller's `env` stands in for one that has no name."""
    settings = run_settings(job.run)
    if any(find_missing(settings["env"])):
        settings["env"] = job.scoring.changes.get("env", settings["env"])
    return Config(**settings)


def _name_for_wandb(run: Path) -> None:
    """Give each run a W&B run of its own, in its setting's group, since `seed-0` alone would name many."""
    os.environ.pop("WANDB_RUN_ID", None)
    os.environ["WANDB_NAME"] = f"{run.parent.name}/{run.name}"
    os.environ.setdefault("WANDB_RUN_GROUP", run.parent.name)


def _adopt_limits(config: Config, run: Path, result: Mapping[str, Any]) -> None:
    """Record a sweep's new limits in a finished run that they would have ended at the same point.

    Otherwise the seeds that reached `stop.at` early, and the seeds that trained on, would count as two settings.
    """
    stored = stored_settings(run)
    limits = encode_section(config)["stop"]
    old_stop = StopConfig.model_construct(**stored["stop"])
    lower_is_better = config.evaluation.lower_is_better
    ends_alike = reached(old_stop, result, lower_is_better) == reached(config.stop, result, lower_is_better)
    is_same_goal = config.stop.at == old_stop.at and config.stop.mode == old_stop.mode
    if stored["stop"] != limits and ends_alike and is_same_goal:
        write_atomically(run / CONFIG, tomli_w.dumps(stored | {"stop": limits}).encode())


def _set_aside(run: Path) -> None:
    """Clear the place of a run that ended before its first checkpoint. A hidden folder is taken for no run."""
    if run.exists():
        names = (run.with_name(name) for name in numbered_names(f".{run.name}-unfinished"))
        when_free(run.rename, next(path for path in names if not path.exists()))


def _settings_with_code(config: Config) -> dict[str, Any]:
    """Return the settings that scoring takes from the caller, since a run cannot store all code, nor any secret."""
    given = {name: getattr(config, name) for name in ("env", "env_config", "wrappers", "callbacks", "policy_for")}
    given["model"] = {"module": config.model.module, "module_config": config.model.module_config}
    if any(find_missing(decode(encode_section(config)["policies"]))):
        given["policies"] = config.policies
    names = ("env_config", "suites", "baselines", "baseline_agents", "opponents")
    given["evaluation"] = {name: value for name in names if (value := getattr(config.evaluation, name))}
    return {name: value for name, value in given.items() if value}

"""Comparing any runs: grouping those that differ only in seed, scoring each, and judging the groups."""

import contextlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollscope.config import Config, StopConfig
from rollscope.config.overrides import refuse_training_settings
from rollscope.config.section import refuse_unknown
from rollscope.errors import ConfigError, RollscopeError
from rollscope.evaluation.saved_run import unseen_range
from rollscope.metrics.stop_limits import reached
from rollscope.storage.experiments import experiment_of, group_by_settings
from rollscope.storage.layout import CONFIG
from rollscope.storage.run_reader import Run, load_run
from rollscope.storage.run_search import StrPath, find_runs, flat_paths
from rollscope.storage.setting_texts import UNSET
from rollscope.storage.status import read_status
from rollscope.sweeps.comparison import Comparison, judge, make_group
from rollscope.sweeps.folder import is_trial
from rollscope.sweeps.jobs import Job, Outcome, allows_one_copy, last_result
from rollscope.sweeps.processes import place_for
from rollscope.sweeps.scheduler import Scheduler
from rollscope.sweeps.scoring import DEFAULT_EPISODES, Scoring

# Runs that have little in common differ in more settings than a name can hold.
_MAX_NAME_LENGTH = 70


def compare(
    *runs: StrPath | Iterable[StrPath],
    episodes: int = DEFAULT_EPISODES,
    metric: str | None = None,
    unfinished: bool = False,
    jobs: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> Comparison:
    """Say which setting is best. Runs that differ only in their seed count as repeats of one setting.

    Each run's best checkpoint plays the same episodes, which no run has seen. Nothing is written to the runs.

    Args:
        *runs: Run folders, folders of runs such as a sweep's, or lists of these.
        episodes: How many episodes each run plays.
        metric: What to compare: one of your metrics, or any `eval/` key. The default is the return, and in a game the
            score against `evaluation.opponents`, or against random play.
        unfinished: Also scores runs that are still going, or that ended before their limit.
        jobs: How many runs are scored at once. The default is one for each processor.
        progress: Prints each run's score as it comes.
        **settings: Changes to every run's, as for `evaluate`. Each `seed` gives other episodes.

    Returns:
        The settings with their scores, best first, and a verdict.

    Raises:
        RollscopeError: If a folder holds no run, or no run can be scored.

    Example:
        comparison = rs.compare("runs/lr")
        print(comparison.verdict)
    """
    refuse_unknown(Config, settings)
    refuse_training_settings(settings, "a comparison")
    changes = {name: value for name, value in settings.items() if name != "seed"}
    scoring = Scoring(episodes, metric, unseen_range(settings), changes)
    folders = flat_paths(runs, "A comparison")
    # The best of a search's many trials is flattered, so they count only if they are asked for.
    found = [run for run in find_runs(folders) if not any(is_trial(run, folder) for folder in folders)]
    if not found:
        raise ConfigError("The search has not confirmed a winner yet. Run the sweep again to finish it.")
    loaded = [load_run(run) for run in found]

    cut_short = _unfinished_runs(loaded)
    left_out = {} if unfinished or len(cut_short) == len(loaded) else dict(cut_short)
    failed = {run: Outcome(error=reason) for run, reason in left_out.items() if read_status(run).state == "failed"}
    left_out |= _repeated_seeds([run for run in loaded if run.path not in left_out])
    to_score = [Job(run.path, scoring) for run in loaded if run.path not in left_out]
    if any(allows_one_copy(run.settings) for run in loaded):
        jobs = jobs or 1
    with Scheduler(place_for([], jobs), jobs, len(to_score), progress=progress) as scheduler:
        outcomes = scheduler.run_all(to_score)
    comparison = comparison_of(outcomes | failed, scoring, cut_short)
    return replace(comparison, left_out=left_out | comparison.left_out)


def comparison_of(outcomes: Mapping[Path, Outcome], scoring: Scoring, unfinished: Collection[Path] = ()) -> Comparison:
    """Group and judge the runs that have a score. Raises RollscopeError if none has."""
    scores = {run: outcome.score for run, outcome in outcomes.items() if outcome.score is not None}
    errors = {run: outcome.error for run, outcome in outcomes.items() if outcome.error is not None}
    if not scores:
        run, error = next(iter(errors.items()))
        raise RollscopeError(f"No run has a score. This is why {run} has none:\n{error}")
    experiments = {run: experiment_of(load_run(run)) for run in scores}
    failed_experiments = [_experiment_of_failed(run, experiments) for run in errors]
    paths = list(scores)
    groups = []
    for group in group_by_settings(list(experiments.values())):
        runs = [paths[place] for place in group.members]
        name = group.name if len(group.name) <= _MAX_NAME_LENGTH else _name_after(runs)
        settings = {key: _value_of(text) for key, text in group.settings.items()}
        failed = failed_experiments.count(experiments[runs[0]])
        scored = make_group(name, settings, {run: scores[run] for run in runs})
        groups.append(replace(scored, failed=failed, unfinished=sum(run in unfinished for run in runs)))
    return judge(groups, scores, scoring.episodes, errors)


def _experiment_of_failed(run: Path, scored: Mapping[Path, dict[str, str]]) -> dict[str, str] | None:
    if (run / CONFIG).is_file():
        return experiment_of(load_run(run))
    # A sweep's run that failed at its very start has left no folder. Its setting is that of its neighbours.
    return next((experiment for other, experiment in scored.items() if other.parent == run.parent), None)


def _name_after(runs: Sequence[Path]) -> str:
    return str(runs[0]) if len(runs) == 1 else f"{runs[0]} and {len(runs) - 1} more"


def _value_of(text: str) -> object:
    with contextlib.suppress(ValueError):
        return None if text == UNSET else json.loads(text, parse_constant=str)
    return text


def _unfinished_runs(runs: Sequence[Run]) -> dict[Path, str]:
    """Return the runs that would be judged on less training than was meant."""
    reasons = {}
    for run in runs:
        stop = StopConfig.model_construct(**run.settings.get("stop", {}))
        status = read_status(run.path)
        has_limit = bool(stop.model_fields_set - {"mode"})
        if reached(stop, last_result(run.path), run.settings["evaluation"].get("lower_is_better", ())):
            continue
        if status.state == "failed":
            reasons[run.path] = f"It failed. {status.error}"
        elif status.state == "running" or has_limit:
            reasons[run.path] = "It has not reached its limit. --unfinished scores it all the same."
    return reasons


def _repeated_seeds(runs: Sequence[Run]) -> dict[Path, str]:
    """Return the runs that have the settings and the seed of an earlier one. They would pass for more evidence."""
    reasons = {}
    for group in group_by_settings([experiment_of(run) for run in runs]):
        first_by_seed: dict[int, Run] = {}
        for run in (runs[place] for place in group.members):
            first = first_by_seed.setdefault(run.settings["seed"], run)
            if first is not run:
                reasons[run.path] = f"It has the settings and the seed of {first.path}."
    return reasons

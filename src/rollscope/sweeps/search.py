"""Searching ranges with Optuna: which values to try next, and which trials to give up early."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rollscope.config import Config
from rollscope.config.direction import best_mode
from rollscope.errors import RollscopeError, import_extra
from rollscope.metrics.stop_limits import share_done
from rollscope.sweeps.folder import SweepFolder, Trial
from rollscope.sweeps.jobs import Job, Outcome
from rollscope.sweeps.scheduler import Scheduler
from rollscope.sweeps.scoring import Scoring
from rollscope.sweeps.variations import ChosenValues, Range, Variations, changes_the_task, with_choice
from rollscope.utils.readable_json import to_readable

optuna: Any = import_extra("optuna", "search", "Searching with --trials")

# A run is judged at each of this many equal parts of its length.
_STAGES = 10
# No trial is given up before this stage, nor before this many trials are complete.
_FIRST_JUDGED_STAGE = 3
_TRIALS_BEFORE_JUDGING = 3
_RANDOM_TRIALS = 5
# Values are drawn to this many digits, so that they can be read and typed.
_DIGITS = 3


class Search:
    """Runs trials on one seed each. The sweep's record holds all its state, from which Optuna's study is built anew."""

    def __init__(self, folder: SweepFolder, config: Config, variations: Variations, scoring: Scoring) -> None:
        self._folder = folder
        self._config = config
        self._variations = variations
        self._scoring = scoring
        searched = {f"the search of {key}": str(to_readable(values)) for key, values in variations.items()}
        self._trials_folder = folder.claim_trials(config, searched | {"the metric": scoring.key})
        self._distributions = {key: _distribution(values) for key, values in variations.items()}
        self._training_key = _training_key(config, scoring, variations)
        self._sign = -1 if best_mode(scoring.key, None, config.evaluation.lower_is_better) == "min" else 1
        self._open_trials: dict[Path, tuple[Trial, Any]] = {}
        self._study = self._restored_study()

    def _restored_study(self) -> Any:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # With the same seed, a search that goes on would draw its first values again.
        seed = (self._config.seed + len(self._folder.trials)) % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_JUDGING, n_warmup_steps=_FIRST_JUDGED_STAGE)
        study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        states = {"complete": optuna.trial.TrialState.COMPLETE, "pruned": optuna.trial.TrialState.PRUNED}
        for trial in self._folder.trials:
            if trial["state"] in states:
                curve = {stage: value for stage, value in enumerate(trial["curve"], 1) if value is not None}
                about = {"params": trial["params"], "distributions": self._distributions, "intermediate_values": curve}
                study.add_trial(optuna.trial.create_trial(state=states[trial["state"]], value=trial["score"], **about))
        return study

    def best_choice(self, scheduler: Scheduler, count: int) -> ChosenValues:
        """Run trials until there have been `count`, and return the values of the best."""
        trials = self._folder.trials
        if not any(trial["state"] == "complete" for trial in trials):
            # Whatever made all of them fail may have been mended.
            for trial in trials:
                trial["state"] = "running"
        scheduler.skip(sum(trial["state"] != "running" for trial in trials[:count]))
        for job, outcome in scheduler.run(self._jobs(count), self._is_hopeless):
            self._record(job, outcome)
        complete = [trial for trial in trials if trial["score"] is not None]
        if not complete:
            raise RollscopeError(f"Every trial failed. The first did so with:\n{trials[0]['error']}")
        # Of equal scores, as when several solve the task, the one that learnt soonest wins.
        best = max(complete, key=lambda trial: (trial["score"], math.fsum(filter(None, trial["curve"]))))
        return self._choice_of(best)

    def failures(self) -> dict[Path, str]:
        """Return the error of each trial that has failed, by its folder as the user would name it."""
        shown_folder = self._folder.display_path / self._trials_folder.name
        trials = enumerate(self._folder.trials)
        return {shown_folder / _trial_name(number): trial["error"] for number, trial in trials if trial["error"]}

    def _jobs(self, count: int) -> Iterator[Job]:
        trials = self._folder.trials
        for number in range(count):
            is_new = number == len(trials)
            if not is_new and trials[number]["state"] != "running":
                continue
            if not is_new:
                self._study.enqueue_trial(trials[number]["params"])
            asked = self._study.ask(self._distributions)
            if is_new:
                trials.append(Trial(params=asked.params, state="running", score=None, curve=[], error=None))
                self._folder.save()
            trials[number]["curve"] = []
            run = self._trials_folder / _trial_name(number)
            self._open_trials[run] = trials[number], asked
            yield Job(
                run, self._scoring, with_choice(self._config, self._choice_of(trials[number])).replace(run_dir=run)
            )

    def _choice_of(self, trial: Trial) -> ChosenValues:
        choice = {}
        for key, values in self._variations.items():
            drawn = trial["params"][key]
            choice[key] = _readable_value(drawn, values) if isinstance(values, Range) else values[int(drawn)]
        return choice

    def _is_hopeless(self, job: Job, result: Mapping[str, Any]) -> bool:
        trial, asked = self._open_trials[job.run]
        assert job.config is not None
        stage = int(share_done(job.config.stop, result) * _STAGES)
        value = result.get(self._training_key)
        if stage <= len(trial["curve"]) or not isinstance(value, int | float):
            return False
        trial["curve"] += [None] * (stage - len(trial["curve"]) - 1) + [self._sign * value]
        asked.report(self._sign * value, stage)
        return stage < _STAGES and bool(asked.should_prune())

    def _record(self, job: Job, outcome: Outcome) -> None:
        trial, asked = self._open_trials.pop(job.run)
        trial["error"] = outcome.error
        if outcome.score is not None:
            trial["state"] = "complete"
            trial["score"] = self._sign * outcome.score.value
            self._study.tell(asked, trial["score"])
        elif outcome.error is None:
            trial["state"] = "pruned"
            self._study.tell(asked, state=optuna.trial.TrialState.PRUNED)
        else:
            trial["state"] = "failed"
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
        self._folder.save()


def _trial_name(number: int) -> str:
    return f"{number + 1:03d}"


def _distribution(values: list[Any] | Range) -> Any:
    if not isinstance(values, Range):
        return optuna.distributions.CategoricalDistribution(range(len(values)))
    if values.is_whole:
        return optuna.distributions.IntDistribution(int(values.low), int(values.high), log=values.is_log)
    return optuna.distributions.FloatDistribution(values.low, values.high, log=values.is_log)


def _readable_value(drawn: float, values: Range) -> float:
    if values.is_whole:
        return int(drawn)
    if values.is_log:
        rounded = float(f"{drawn:.{_DIGITS}g}")
    else:
        rounded = round(drawn, _DIGITS - math.ceil(math.log10(values.high - values.low)))
    return min(max(rounded, values.low), values.high)


def _training_key(config: Config, scoring: Scoring, variations: Variations) -> str:
    """Return the key by which a run is judged while it trains. Where none foretells the score, no run has it."""
    if scoring.metric is not None:
        return scoring.key.replace("eval/", "train/", 1)
    is_misleading = config.policies or config.self_play.every or any(map(changes_the_task, variations))
    return "" if is_misleading else "train/return/recent"

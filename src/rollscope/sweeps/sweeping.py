"""Training every setting of a sweep on several seeds, and comparing them."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rollscope.config import Config, StopConfig
from rollscope.config.encoding import encode_section
from rollscope.config.facts import Fact, names_with
from rollscope.errors import ConfigError, RollscopeError, brief, shell_word
from rollscope.storage.setting_texts import setting_texts
from rollscope.sweeps.comparing import comparison_of
from rollscope.sweeps.comparison import Comparison
from rollscope.sweeps.folder import SweepFolder, folder_name
from rollscope.sweeps.jobs import Job
from rollscope.sweeps.processes import place_for
from rollscope.sweeps.scheduler import Scheduler
from rollscope.sweeps.scoring import DEFAULT_EPISODES, Scoring
from rollscope.sweeps.variations import (
    MAX_RUNS,
    ChosenValues,
    Range,
    Variations,
    all_choices,
    changes_the_task,
    read_variations,
    with_choice,
)

DEFAULT_SEEDS = 5
# A search's trials are scored on other episodes than the runs that confirm its winner.
_SEED_RANGE_OF_TRIALS = 999


def sweep(
    config: Config,
    vary: Mapping[str, Any] | None = None,
    *,
    seeds: int = DEFAULT_SEEDS,
    trials: int | None = None,
    jobs: int | None = None,
    episodes: int = DEFAULT_EPISODES,
    metric: str | None = None,
) -> Comparison:
    """Train each combination of some settings on several seeds, in parallel, and say which is best.

    Each run is an ordinary one, in `<run_dir>/<setting>/seed-<n>`. Called again with the same `run_dir`, a sweep goes
    on where it was, and may be given more values, more seeds or a higher limit. A run that fails stops no other.

    Args:
        config: The settings that all runs share. It needs a `stop` limit. Its `seed` is the first.
        vary: By dotted name, a list of values, or a range to search, as in `"1e-5:1e-2:log"`.
        seeds: How many runs each setting gets.
        trials: Searches with this many runs, in place of trying every combination. The winner is then trained on new
            seeds, and compared with `config` as it is. This needs the `search` extra.
        jobs: How many runs train at once. The default is as many as there are processors for.
        episodes: How many episodes each run is scored on.
        metric: What to compare, as for `compare`.

    Returns:
        The settings with their scores, best first, and a verdict. Its `left_out` has the runs that failed.

    Raises:
        ConfigError: If a value is not valid, or the folder holds a sweep with other settings. Nothing has run then.
        RollscopeError: If every run fails.

    Example:
        config = rs.Config(env="CartPole-v1", run_dir="runs/lr", stop={"env_steps": 20_000})
        print(rs.sweep(config, {"ppo.lr": [1e-5, 1e-3]}, seeds=5))
    """
    if not isinstance(config, Config):
        raise ConfigError(f"A sweep takes an rs.Config, not {brief(config)}. Write rs.sweep(rs.Config(env=...), ...).")
    for name, count in {"seeds": seeds, "trials": 1 if trials is None else trials}.items():
        if not isinstance(count, int) or not 1 <= count <= MAX_RUNS:
            raise ConfigError(f"{name} should be a whole number from 1 to {MAX_RUNS:,}, and is {brief(count)}.")
    variations = read_variations({} if vary is None else vary, config)
    if trials is not None and not variations:
        raise ConfigError("A search needs something to vary, as in --vary ppo.lr=1e-5:1e-2:log.")
    if trials is not None and metric is None:
        _require_one_task(config, variations)
    choices = all_choices(variations, seeds) if trials is None else [_lowest_choice(variations)]
    # Each run is scored from a checkpoint, and the sweep shows the progress of all.
    shared = config.replace(progress=False, checkpoint={"at_end": True})
    configs = [with_choice(shared, choice) for choice in choices]
    _require_limits(configs)
    scoring = Scoring(episodes, metric)
    place = place_for(configs, jobs)
    total = len(choices) * seeds if trials is None else trials + 2 * seeds

    with contextlib.closing(SweepFolder(config.run_dir)) as folder:
        try:
            with Scheduler(place, jobs, total, progress=config.progress, root=folder.path) as scheduler:
                scheduler.say(f"Sweeping {total:,} runs into {folder.display_path}")
                scheduler.say(f"To see them live: rollscope watch {shell_word(folder.display_path)}")
                if trials is None:
                    return _train_and_compare(folder, scheduler, shared, choices, seeds, scoring)
                return _search_and_confirm(folder, scheduler, shared, variations, trials, seeds, scoring)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(folder.again_hint())
            raise


def _lowest_choice(variations: Variations) -> ChosenValues:
    return {key: values.low if isinstance(values, Range) else values[0] for key, values in variations.items()}


def _require_one_task(config: Config, variations: Variations) -> None:
    fixed = setting_texts({"env_config": encode_section(config)["evaluation"]["env_config"]})
    for key in variations:
        if changes_the_task(key) and key not in fixed:
            cure = (
                f"Set evaluation.{key}, so that all are scored alike, or name"
                if key.startswith("env_config.")
                else "Name"
            )
            raise ConfigError(
                f"A search of {key} by the return would find the easiest task, and not the best agent. "
                f"{cure} the metric to go by, as in --metric success."
            )


def _require_limits(configs: Sequence[Config]) -> None:
    limits = names_with(StopConfig, Fact.LIMIT)
    if any(all(getattr(config.stop, limit) is None for limit in limits) for config in configs):
        raise ConfigError('The runs of a sweep must end. Give them a limit, as in stop={"env_steps": 100_000}.')


def _train_and_compare(
    folder: SweepFolder,
    scheduler: Scheduler,
    config: Config,
    choices: Sequence[ChosenValues],
    seeds: int,
    scoring: Scoring,
) -> Comparison:
    configs_by_name: dict[str, Config] = {}
    for choice in choices:
        chosen = with_choice(config, choice)
        name = folder_name(choice, chosen)
        if name in configs_by_name:
            raise ConfigError(
                f"Two of the values give the same stored settings, {name}. List each once. Functions with no name of "
                "their own, and secrets, cannot be told apart."
            )
        configs_by_name[name] = chosen
    configs_by_folder = {folder.claim(name, chosen): chosen for name, chosen in configs_by_name.items()}
    jobs = []
    # Seed by seed, so that a sweep which is cut short has some runs of every setting.
    for seed in range(config.seed, config.seed + seeds):
        for setting_folder, chosen in configs_by_folder.items():
            run = setting_folder / f"seed-{seed}"
            jobs.append(Job(run, scoring, chosen.replace(seed=seed, run_dir=run)))
    outcomes = scheduler.run_all(jobs)
    shown = {folder.display_path / run.relative_to(folder.path): outcome for run, outcome in outcomes.items()}
    try:
        return comparison_of(shown, scoring)
    except RollscopeError as error:
        error.add_note(folder.again_hint())
        raise


def _search_and_confirm(
    folder: SweepFolder,
    scheduler: Scheduler,
    config: Config,
    variations: Variations,
    trials: int,
    seeds: int,
    scoring: Scoring,
) -> Comparison:
    # Importing this module imports Optuna.
    from rollscope.sweeps.search import Search

    search = Search(folder, config, variations, replace(scoring, seed_range=_SEED_RANGE_OF_TRIALS))
    winner = search.best_choice(scheduler, trials)
    name = folder_name(winner, with_choice(config, winner))
    scheduler.say(f"The best trial had {name}. It now meets the settings as given, on {seeds} new seeds.")
    is_as_given = name == folder_name(winner, config)
    choices = [winner] if is_as_given else [winner, {}]
    comparison = _train_and_compare(folder, scheduler, config.replace(seed=config.seed + 1), choices, seeds, scoring)
    note = f"The best of {trials} trials had {name}. These scores are from new seeds and episodes."
    return replace(comparison, notes=[note, *comparison.notes], left_out=search.failures() | comparison.left_out)

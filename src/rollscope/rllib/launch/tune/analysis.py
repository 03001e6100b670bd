"""What `ExperimentAnalysis`, results and checkpoints once offered, in terms of what they have today."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollscope.errors import ConfigError
from rollscope.rllib.names import load


def patch_analysis(tune: Any) -> None:
    """Patch the classes of the imported `ray.tune` that a finished experiment is read through."""
    analysis_class = tune.ExperimentAnalysis
    analysis_class.get_best_checkpoint = _with_return_path(analysis_class.get_best_checkpoint)
    analysis_class.get_last_checkpoint = _with_return_path(analysis_class.get_last_checkpoint)
    analysis_class.trial_dataframes = _with_folders_as_keys(analysis_class.trial_dataframes)
    add_missing(
        analysis_class,
        get_trial_checkpoints_paths=_checkpoint_paths,
        get_best_logdir=_best_logdir,
        best_logdir=property(_best_logdir),
        _checkpoints=property(_trial_records),
    )
    add_missing(tune.Result, log_dir=property(lambda result: Path(result.path)))
    tune.experiment.Trial.logdir = property(lambda trial: trial.path)

    # Checkpoints were paths once, and programs still open them and join names to them.
    # Tune's and Ray Train's checkpoints share this base, the last before `object`.
    checkpoint_base = tune.Checkpoint.__mro__[-2]
    checkpoint_base.__fspath__ = lambda checkpoint: checkpoint.path
    as_path = property(os.fspath)
    add_missing(checkpoint_base, value=as_path, dir_or_data=as_path, _local_path=as_path)


def add_missing(owner: object, **members: object) -> None:
    """Give a module or a class those of some members that it lacks in the installed Ray."""
    for name, value in members.items():
        if not hasattr(owner, name):
            setattr(owner, name, value)


def _find_trial(analysis: Any, trial_or_folder: Any) -> Any:
    """Return a trial that is given as itself or, as it once could be, by its folder."""
    if not isinstance(trial_or_folder, str | os.PathLike):
        return trial_or_folder
    folder = Path(trial_or_folder).expanduser().resolve()
    for trial in analysis.trials:
        if Path(trial.path).resolve() == folder:
            return trial
    raise ConfigError(f"{trial_or_folder} is the folder of none of this experiment's trials.")


class _ByIdOrFolder(dict[str, Any]):
    """`trial_dataframes`, whose keys were once the trials' folders."""

    analysis: Any

    def __missing__(self, key: str) -> Any:
        if not os.path.isdir(key):
            raise KeyError(key)
        return self[_find_trial(self.analysis, key).trial_id]


def _with_folders_as_keys(trial_dataframes: property) -> property:
    def get_dataframes(analysis: Any) -> _ByIdOrFolder:
        dataframes = _ByIdOrFolder(trial_dataframes.__get__(analysis))
        dataframes.analysis = analysis
        return dataframes

    return property(get_dataframes)


def _checkpoint_paths(analysis: Any, trial: Any, metric: str | None = None) -> list[tuple[str, Any]]:
    """Return the path of each of a trial's checkpoints, with its value of a metric."""
    with_metric = analysis._get_trial_checkpoints_with_metric  # noqa: SLF001 (Tune has no public form)
    pairs = with_metric(_find_trial(analysis, trial), metric or "training_iteration")
    return [(_path_for_program(checkpoint.path), value) for checkpoint, value in pairs]


def _best_logdir(analysis: Any, metric: str | None = None, mode: str | None = None, scope: str = "last") -> str:
    return analysis.get_best_trial(metric, mode, scope).path


def _trial_records(analysis: Any) -> list[dict[str, Any]]:
    """Return where each trial is, as Ray 1 kept that under the misleading name `_checkpoints`."""
    return [
        {"trial_id": trial.trial_id, "logdir": trial.path, "local_dir": os.path.dirname(trial.path)}
        for trial in analysis.trials
    ]


def _path_for_program(folder: str) -> str:
    """Return the path by which a program knows a checkpoint. In Ray 1 that was a file inside its folder."""
    for path in Path(folder).glob("checkpoint-*"):
        if path.name.removeprefix("checkpoint-").isdigit():
            return str(path)
    return folder


@functools.cache
def _text_checkpoint_class() -> type:
    """Define the class on first use, since its base is Tune's."""
    base = load("ray.tune:Checkpoint")

    class TextCheckpoint(str, base):  # type: ignore[misc, valid-type]
        """A checkpoint that is also its path, as `ExperimentAnalysis` returned it in Ray 1."""

        def __new__(cls, path: str, filesystem: Any = None) -> Any:
            return str.__new__(cls, _path_for_program(path))

        def __init__(self, path: str, filesystem: Any = None) -> None:
            base.__init__(self, path, filesystem)

        def __reduce__(self) -> tuple[Any, ...]:
            return _text_checkpoint, (self.path, self.filesystem)

    return TextCheckpoint


def _text_checkpoint(path: str, filesystem: Any) -> Any:
    return _text_checkpoint_class()(path, filesystem)


def _with_return_path(get_checkpoint: Callable[..., Any]) -> Callable[..., Any]:
    """Let a method that picks a checkpoint take a trial's folder and `return_path`."""

    @functools.wraps(get_checkpoint)
    def translated(analysis: Any, trial: Any = None, *args: Any, return_path: bool = False, **options: Any) -> Any:
        checkpoint = get_checkpoint(analysis, _find_trial(analysis, trial), *args, **options)
        if checkpoint is None:
            return None
        if return_path:
            return checkpoint.path
        return _text_checkpoint(checkpoint.path, checkpoint.filesystem)

    return translated

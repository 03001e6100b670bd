"""What Tune once offered a trainable that is a function, and the folders of its trials."""

import contextlib
import functools
import os
import tempfile
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rollscope.rllib.names import load
from rollscope.utils.imports import parameters

# The folder of the last `checkpoint_dir` block, which goes with the next report.
_unreported: list[str] = []


def with_one_argument(trainable: Any) -> Any:
    """Supply a function's second argument: a `reporter` to call, or the `checkpoint_dir` to resume from."""
    if not isinstance(trainable, types.FunctionType):
        return trainable
    names = list(parameters(trainable))
    second_name = names[1] if len(names) > 1 else None
    if second_name not in ("reporter", "checkpoint_dir"):
        return trainable

    def translated(config: dict[str, Any]) -> Any:
        tune = load("ray.tune")
        if second_name == "reporter":
            return trainable(config, tune.report)
        checkpoint = tune.get_checkpoint()
        if not checkpoint:
            return trainable(config, None)
        with checkpoint.as_directory() as folder:
            return trainable(config, folder)

    translated.__name__ = trainable.__name__
    return translated


def _trial_context() -> Any:
    return load("ray.tune").get_context()


@contextlib.contextmanager
def checkpoint_dir(step: int) -> Iterator[str]:
    """Yield a folder to save into. Tune copies it to the trial's checkpoints at the next report."""
    folder = tempfile.mkdtemp(prefix=f"checkpoint_tmp{step}-", dir=_trial_context().get_trial_dir())
    yield folder
    _unreported[:] = [folder]


def with_keywords(report: Callable[..., None]) -> Callable[..., None]:
    """Let `tune.report` take its metrics as keywords."""

    @functools.wraps(report)
    def translated(metrics: Any = None, *, checkpoint: Any = None, **named: Any) -> None:
        if checkpoint is None and _unreported:
            checkpoint = load("ray.tune:Checkpoint").from_directory(_unreported.pop())
        report({**(metrics or {}), **named}, checkpoint=checkpoint)

    return translated


def lasting_folder(storage: Any, working_folder: str) -> str:
    """Return the trial's own folder where that is on disk, since Tune discards what stays in the working folder."""
    if storage and storage.storage_filesystem.type_name == "local":
        return storage.trial_fs_path
    return working_folder


def get_trial_dir() -> str:
    """Return where the running trial should write."""
    context = _trial_context()
    folder = lasting_folder(context.get_storage(), context.get_trial_dir())
    os.makedirs(folder, exist_ok=True)
    return folder


def get_trial_id() -> str:
    """Return the running trial's id."""
    return _trial_context().get_trial_id()


def get_trial_name() -> str:
    """Return the running trial's name."""
    return _trial_context().get_trial_name()


def storage_folder(path: Any) -> Any:
    """Return a folder as Tune now needs it: absolute, unless it is a URI."""
    if path is None or "://" in str(path):
        return path
    return str(Path(path).expanduser().resolve())

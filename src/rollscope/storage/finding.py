"""From a path that a user gives to the checkpoint that it means."""

import os
from pathlib import Path

from rollscope.errors import CheckpointError, suggest
from rollscope.storage.checkpoints import POLICIES, STATE, TRAINING, Checkpoint
from rollscope.storage.layout import CHECKPOINTS, CONFIG
from rollscope.storage.ranking import CheckpointStore


def is_checkpoint(path: Path) -> bool:
    """Say whether a folder is a checkpoint, even a damaged one."""
    return any((path / name).exists() for name in (STATE, POLICIES))


def find_checkpoint(path: str | os.PathLike[str], policy: str | None = None) -> Checkpoint:
    """Return the checkpoint that a path stands for.

    Args:
        path: A checkpoint or a file in one. Or a run or its `checkpoints/`, which stand for the run's best.
        policy: A policy that the caller needs. If a run's best lacks it, as when it has since been replaced by a
            script, the latest checkpoint that has it is returned.

    Raises:
        CheckpointError: If the path leads to no checkpoint that can be read.
    """
    path = Path(path).expanduser()
    if path.name in (STATE, POLICIES, TRAINING):
        path = path.parent
    if is_checkpoint(path):
        return Checkpoint(path)

    store = CheckpointStore(_checkpoints_folder(path))
    best = store.best()
    if policy is None or policy in best.policy_ids:
        return best
    for folder in store.newest_first():
        checkpoint = Checkpoint(folder)
        if policy in checkpoint.policy_ids:
            return checkpoint
    return best


def _checkpoints_folder(path: Path) -> Path:
    """Return a run's `checkpoints/`, given that folder or the run."""
    if path.name == CHECKPOINTS and path.is_dir():
        return path
    if (path / CONFIG).is_file() or (path / CHECKPOINTS).is_dir():
        return path / CHECKPOINTS
    if path.exists():
        raise CheckpointError(f"{path} is neither a run folder nor a checkpoint.")
    neighbours = [neighbour.name for neighbour in path.parent.glob("*")]
    raise CheckpointError(f"There is no {path}. {suggest(path.name, neighbours, limit=8)}")

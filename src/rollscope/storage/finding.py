"""From a path that a user gives to the checkpoint that it means."""

import os
from pathlib import Path

from rollscope.errors import CheckpointError, suggest
from rollscope.storage.checkpoints import POLICIES, STATE, TRAINING, Checkpoint
from rollscope.storage.layout import CHECKPOINTS, CONFIG
from rollscope.storage.ranking import Store


def is_checkpoint(path: Path) -> bool:
    """Say whether a folder is a checkpoint, even a damaged one."""
    return any((path / name).exists() for name in (STATE, POLICIES))


def find(path: str | os.PathLike[str], policy: str | None = None) -> Checkpoint:
    """Return the checkpoint at a path, or the best of a run.

    If that one lacks `policy`, as when the policy has since been replaced by a script, it is the last that has it.
    """
    path = Path(path).expanduser()
    if path.name in (STATE, POLICIES, TRAINING):
        path = path.parent
    if is_checkpoint(path):
        return Checkpoint(path)
    store = Store(_checkpoints_of(path))
    best = store.best()
    if policy is None or policy in best.policy_ids:
        return best
    return next((each for each in map(Checkpoint, store.newest_first()) if policy in each.policy_ids), best)


def _checkpoints_of(path: Path) -> Path:
    if path.name == CHECKPOINTS and path.is_dir():
        return path
    if (path / CONFIG).is_file() or (path / CHECKPOINTS).is_dir():
        return path / CHECKPOINTS
    if path.exists():
        raise CheckpointError(f"{path} is neither a run folder nor a checkpoint.")
    raise CheckpointError(f"There is no {path}. {suggest(path.name, (p.name for p in path.parent.glob('*')), limit=8)}")

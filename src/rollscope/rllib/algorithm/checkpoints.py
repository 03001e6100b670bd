"""Checkpoints: the core's own, with one JSON file beside it for the RLlib settings and counters."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.errors import CheckpointError
from rollscope.rllib.algorithm import fixed_weights, migrations, stored_connectors
from rollscope.rllib.algorithm.atomic_save import replacing, whole_files
from rollscope.rllib.config.keys import FIRST_FORMAT
from rollscope.rllib.config.serialization import describe_replacement, describe_settings, remember_code
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.unsupported import is_ours
from rollscope.training.run import TrainingRun
from rollscope.utils import serialization

SETTINGS = "rllib.json"
# Checkpoints of the first format have no such key.
_FORMAT = 2
# Folders that RLlib keeps inside a checkpoint. Programs append them to a path to pick one policy.
_INNER = ("policies", "learner_group", "learner", "env_runner")
_CONNECTOR_FOLDERS = ("env_runner/env_to_module_connector", "env_runner/module_to_env_connector")
_PLACEHOLDER = "rollscope loads this path from the safetensors and JSON files of the checkpoint around it.\n"


class Checkpoint:
    """A checkpoint's place, for programs that run without Tune."""

    def __init__(self, path: Any) -> None:
        self.path = os.fspath(path)

    @classmethod
    def from_directory(cls, path: Any) -> "Checkpoint":
        """Return the checkpoint in a folder."""
        return cls(path)

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        """Yield its folder."""
        yield self.path

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"Checkpoint(path={self.path})"


class Saved(str):
    """What `save` returns: a path, as in early releases, with the `checkpoint` and `metrics` of later ones."""

    checkpoint: Any
    metrics: dict[str, Any]
    path = property(str)


@dataclass(frozen=True)
class Extras:
    """What an algorithm saves beside the core's checkpoint."""

    algorithm_class: type
    # Its counters and metrics.
    state: Mapping[str, Any]
    # By id: the `get_state` of each hand-written policy that has any.
    fixed: Mapping[str, Any]
    # The settings that a league has replaced during the run, with their present values.
    replaced: Mapping[str, Any]


def write(run: TrainingRun, folder: Path, translated: TranslatedConfig, extras: Extras) -> None:
    """Write a checkpoint into a folder, replacing any that it holds, whole or not at all."""
    classes = {"algorithm": extras.algorithm_class, "config": type(translated.config)}
    classes = {name: kind for name, kind in classes.items() if not is_ours(kind)}
    remember_code(classes)
    arrays: fixed_weights.Arrays = {}
    replaced = {name: describe_replacement(name, value) for name, value in extras.replaced.items()}
    described = {
        "format": _FORMAT,
        "classes": describe_settings(classes),
        "config": describe_settings(translated.config.to_dict()) | replaced,
        "replaced": sorted(replaced),
        "stack": vars(translated.stack),
        "state": serialization.encode(extras.state),
        "fixed": fixed_weights.encode(extras.fixed, arrays),
        "connectors": stored_connectors.describe(translated),
    }
    with replacing(folder) as staging:
        run.save(staging)
        (staging / SETTINGS).write_text(json.dumps(described, allow_nan=False))
        if extras.fixed:
            fixed_weights.write_arrays(staging, arrays)
        for path in _placeholders(translated, extras.state["iteration"]):
            (staging / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).write_text(_PLACEHOLDER)


def _placeholders(translated: TranslatedConfig, iteration: int) -> list[str]:
    """Return files that make RLlib's inner paths exist, since programs test for a path before they load it.

    Empty folders would not do, as uploads and archives drop them.
    """
    stack = translated.stack
    parents = ["policies"] if not (stack.new and stack.pinned) else []
    if stack.new or not stack.pinned:
        parents.append("learner_group/learner/rl_module")
    names = [name for name in translated.policy_configs if Path(name).name == name and name not in ("", "..")]
    files = [f"{parent}/{name}/README.txt" for parent in parents for name in names]
    if stack.new:
        files += [f"{folder}/README.txt" for folder in _CONNECTOR_FOLDERS]
    return [*files, f"checkpoint-{iteration}"] if stack.early else files


def copy(source: Path, folder: Path) -> None:
    """Copy a checkpoint into a folder, replacing any that it holds, whole or not at all."""
    with replacing(folder) as staging:
        shutil.copytree(source, staging, dirs_exist_ok=True)


@dataclass(frozen=True)
class StoredCheckpoint:
    """A checkpoint's folder, its JSON, and the policy that the path went on to name."""

    folder: Path
    described: dict[str, Any]
    policy: str | None

    @property
    def files(self) -> Path:
        """The folder of the core's files. It is `folder`, unless a save there was cut short."""
        return whole_files(self.folder)

    @property
    def state(self) -> dict[str, Any]:
        """The algorithm's counters."""
        return serialization.decode(self.described["state"])

    @property
    def stack(self) -> Stack:
        """The API stack of the program that saved it."""
        return Stack(**self.described["stack"])

    @property
    def is_first_format(self) -> bool:
        """Whether its run began in the first format, and so has that format's networks."""
        return "format" not in self.described or FIRST_FORMAT in self.described["config"]

    @property
    def connectors(self) -> dict[str, Any]:
        """What `stored_connectors.describe` wrote. Earlier checkpoints lack it, and had no connector to run."""
        return self.described.get("connectors", {})

    @property
    def own_modules(self) -> dict[str, dict[str, bool]]:
        """For each policy that is a program's own RLModule: whether a connector `flattens` its observations."""
        return self.connectors.get("own_modules", {})

    def fixed_states(self) -> dict[str, Any]:
        """Return the state of each hand-written policy that has any, by id."""
        if "format" not in self.described:
            return {name: {"weights": each} for name, each in self.state.get("fixed", {}).items()}
        return fixed_weights.decode(self.described["fixed"], self.files)


@contextlib.contextmanager
def opened(checkpoint: Any) -> Iterator[StoredCheckpoint]:
    """Find a checkpoint from a path of any era's form, or from one of Tune's objects."""
    checkpoint = getattr(checkpoint, "checkpoint", checkpoint)
    if hasattr(checkpoint, "as_directory"):
        with checkpoint.as_directory() as folder:
            yield _find(Path(folder))
    elif isinstance(checkpoint, str | os.PathLike):
        yield _find(Path(os.fspath(checkpoint).removeprefix("file://")).expanduser())
    else:
        raise CheckpointError(f"{checkpoint!r} is no checkpoint. Pass a path, or what save() or Tune returned.")


def _find(path: Path) -> StoredCheckpoint:
    for folder in (path, *sorted(path.glob("checkpoint_*"), reverse=True), *path.parents):
        rest = path.relative_to(folder).parts if path.is_relative_to(folder) else ()
        inside = not rest or rest[0] in _INNER or rest[0].startswith("checkpoint-")
        file = whole_files(folder) / SETTINGS
        if inside and file.is_file():
            try:
                described = json.loads(file.read_bytes())
            except ValueError as error:
                raise CheckpointError(f"{file} is cut off or damaged ({error}).") from None
            if described.get("format", 1) > _FORMAT:
                raise CheckpointError(f"{folder} was saved by a newer release of rollscope. Upgrade to load it.")
            migrations.upgrade(described)
            named = len(rest) > 1 and rest[-2] in ("policies", "rl_module")
            return StoredCheckpoint(folder, described, rest[-1] if named else None)
    beside = path if path.is_dir() else path.parent
    if any(beside.glob("*.pkl")) or any(beside.glob("*.tune_metadata")) or (beside / "rllib_checkpoint.json").exists():
        raise CheckpointError(f"{path} was saved by RLlib itself, whose pickles rollscope does not read. Train anew.")
    raise CheckpointError(f"There is no checkpoint at {path}.")

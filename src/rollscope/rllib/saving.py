"""Checkpoints: the engine's own, with one JSON file beside it for the RLlib settings and counters."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope import plain_data
from rollscope.config.encoding import is_small_and_plain
from rollscope.errors import CheckpointError, listing
from rollscope.policies import NetworkPolicy
from rollscope.rllib import remembered
from rollscope.rllib.config import AlgorithmConfig, PPOConfig
from rollscope.rllib.env_making import find_creator
from rollscope.rllib.hooks import Stack
from rollscope.rllib.lacking import warn
from rollscope.rllib.plan import make_plan
from rollscope.rllib.policy import LearnedPolicy, PolicySpec
from rollscope.rllib.settings import HOOK_SETTINGS
from rollscope.spaces import from_json
from rollscope.storage import checkpoints
from rollscope.training.trainer import Trainer

SETTINGS = "rllib.json"
# Folders that RLlib keeps inside a checkpoint. Programs append them to a path to pick one policy.
_INNER = ("policies", "learner_group", "learner")
_CURE = "Define it before loading, or build the algorithm from its config and call restore(path)."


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


def savable(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Return those fixed policies' weights that JSON can hold, and warn of the rest."""
    kept = {name: each for name, each in weights.items() if is_small_and_plain(each)}
    if lost := weights.keys() - kept.keys():
        warn(f"The weights of the fixed policy {listing(lost)} are too large, or not plain data, and are not saved.")
    return kept


def write(trainer: Trainer, folder: Path, config: AlgorithmConfig, stack: Stack, state: Mapping[str, Any]) -> None:
    """Write a checkpoint into a folder, replacing any that it holds."""
    folder.mkdir(parents=True, exist_ok=True)
    described = {
        "config": remembered.describe(config.to_dict()),
        "stack": vars(stack),
        "state": plain_data.encode(state),
    }
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        written = trainer.save(Path(scratch, "checkpoint"))
        (written / SETTINGS).write_text(json.dumps(described, allow_nan=False))
        for file in sorted(written.iterdir(), key=lambda file: file.name == SETTINGS):
            file.replace(folder / file.name)


@dataclass(frozen=True)
class Found:
    """A checkpoint's folder, its JSON, and the policy that the path went on to name."""

    folder: Path
    described: dict[str, Any]
    policy: str | None

    @property
    def state(self) -> dict[str, Any]:
        """The algorithm's counters."""
        return plain_data.decode(self.described["state"])


@contextlib.contextmanager
def opened(checkpoint: Any) -> Iterator[Found]:
    """Find a checkpoint from a path of any era's form, or from one of Tune's objects."""
    checkpoint = getattr(checkpoint, "checkpoint", checkpoint)
    if hasattr(checkpoint, "as_directory"):
        with checkpoint.as_directory() as folder:
            yield _find(Path(folder))
    elif isinstance(checkpoint, str | os.PathLike):
        yield _find(Path(os.fspath(checkpoint).removeprefix("file://")).expanduser())
    else:
        raise CheckpointError(f"{checkpoint!r} is no checkpoint. Pass a path, or what save() or Tune returned.")


def _find(path: Path) -> Found:
    for folder in (*sorted(path.glob("checkpoint_*"), reverse=True), path, *path.parents):
        rest = path.relative_to(folder).parts if path.is_relative_to(folder) else ()
        inside = not rest or rest[0] in _INNER or rest[0].startswith("checkpoint-")
        if inside and (folder / SETTINGS).is_file():
            try:
                described = json.loads((folder / SETTINGS).read_bytes())
            except ValueError as error:
                raise CheckpointError(f"{folder / SETTINGS} is cut off or damaged ({error}).") from None
            named = len(rest) > 1 and rest[-2] in ("policies", "rl_module")
            return Found(folder, described, rest[-1] if named else None)
    beside = path if path.is_dir() else path.parent
    if any(beside.glob("*.pkl")) or any(beside.glob("*.tune_metadata")) or (beside / "rllib_checkpoint.json").exists():
        raise CheckpointError(f"{path} was saved by RLlib itself, whose pickles rollscope does not read. Train anew.")
    raise CheckpointError(f"There is no checkpoint at {path}.")


def recall_config(found: Found, changes: Mapping[str, Any]) -> tuple[AlgorithmConfig, str]:
    """Return a checkpoint's config and, if this process lacks code that sampling needs, the reason that it cannot."""
    settings, lost = remembered.recall(found.described["config"])
    config = PPOConfig.from_dict(settings).update_from_dict(changes)
    lost = {name: label for name, label in lost.items() if name not in changes}
    for name in lost.keys() & {"model", "model_config", "rl_module_spec"}:
        raise CheckpointError(f"The checkpoint's {name} uses {lost[name]}, which this program lacks. {_CURE}")
    for name in lost.keys() & {"callbacks_class", *HOOK_SETTINGS, "custom_evaluation_function", "evaluation_config"}:
        warn(f"The checkpoint's {name} uses {lost.pop(name)}, which this program lacks, so it is left out. {_CURE}")
    lost.pop("logger_creator", None)
    if isinstance(config.env, str):
        try:
            find_creator(config.env)
        except (ValueError, ImportError):
            lost["env"] = f"the name {config.env!r}"
    if not lost:
        return config, ""
    name, label = next(iter(lost.items()))
    _drop_env(config, checkpoints.Checkpoint(found.folder))
    return (
        config,
        f"This algorithm can only compute actions: its {name} uses {label}, which this program lacks. {_CURE}",
    )


def _drop_env(config: AlgorithmConfig, saved: checkpoints.Checkpoint) -> None:
    """Leave a config with no env and no workers, and with the policies and spaces that have weights."""
    listed = config.policies if isinstance(config.policies, Mapping) else {}
    config.policies = {
        name: PolicySpec(
            None,
            from_json(saved.describe(name)["observation_space"]),
            from_json(saved.describe(name)["action_space"]),
            listed[name][3] if listed.get(name) else None,
        )
        for name in saved.policy_ids
    }
    config.update_from_dict({"env": None, "num_env_runners": 0, "evaluation_num_env_runners": 0})
    config.evaluation_interval = config.policies_to_train = None


def load_policies(checkpoint: Any) -> tuple[dict[str, LearnedPolicy], str | None]:
    """Return a checkpoint's learned policies, with no env and no workers, and the id that the path names."""
    with opened(checkpoint) as found:
        settings, _ = remembered.recall(found.described["config"])
        config, saved = PPOConfig.from_dict(settings), checkpoints.Checkpoint(found.folder)
        _drop_env(config, saved)
        plan = make_plan(config, Stack(**found.described["stack"]))
        names = [saved.pick(found.policy)] if found.policy else saved.policy_ids
        cores = {name: NetworkPolicy.restore(saved.snapshot(name, model=plan.core.model_for(name))) for name in names}
    return {name: LearnedPolicy(core, plan.roles[name].config.to_dict()) for name, core in cores.items()}, found.policy

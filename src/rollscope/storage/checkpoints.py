"""Checkpoints: a folder of safetensors and JSON that appears whole or not at all."""

import json
import math
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rollscope.callbacks import Callback
from rollscope.config import CheckpointConfig, ModelConfig
from rollscope.errors import CheckpointError, RollscopeWarning, listing, suggest
from rollscope.networks.base import Arrays
from rollscope.plain_data import decode, encode
from rollscope.policies import Snapshot
from rollscope.references import Missing, add_roots, roots
from rollscope.storage import policy_format
from rollscope.storage.config_file import find_missing
from rollscope.storage.relocation import Relocation
from rollscope.storage.run_folder import CHECKPOINTS, CONFIG, FORMAT, newer_format, versions

STATE, POLICIES, TRAINING = "state.json", "policies.safetensors", "training.safetensors"
_NAME = re.compile(r"(\d+)(?:-(\d+))?")
_PARTIAL = ".partial-"


@dataclass
class Contents:
    """What a checkpoint is written from. Everything but the arrays is ready for JSON."""

    policies: Mapping[str, Snapshot]
    learners: Mapping[str, Arrays]
    masks_in_info: set[str]
    # Counters, settings, callback state and the latest result.
    state: dict[str, Any]
    arrays: Arrays = field(default_factory=dict)


def _write_file(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _tensors(groups: Mapping[str, Mapping[str, np.ndarray]]) -> bytes:
    # safetensors would silently scramble an array that is not contiguous.
    flat = {f"{group}/{name}": np.array(a, order="C") for group, each in groups.items() for name, a in each.items()}
    return safetensors.numpy.save(flat)


def write(path: Path, contents: Contents) -> None:
    """Write a checkpoint at `path`, which must not exist or be an empty folder."""
    places = {name: str(place) for place, name in enumerate(contents.policies)}
    described = [
        {
            "id": name,
            **policy_format.describe(snapshot),
            "learns": name in contents.learners,
            "masks_in_info": name in contents.masks_in_info,
        }
        for name, snapshot in contents.policies.items()
    ]
    about = {"format": FORMAT, "versions": versions(), "folder": str(path.resolve()), "roots": roots()}
    state = {**about, "policies": described, **contents.state}
    learners = {places[name]: each for name, each in contents.learners.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=path.parent))
    try:
        partial.chmod(path.parent.stat().st_mode & 0o777)
        _write_file(partial / POLICIES, _tensors({places[n]: s.weights for n, s in contents.policies.items()}))
        _write_file(partial / TRAINING, _tensors({**learners, "callbacks": contents.arrays}))
        _write_file(partial / STATE, json.dumps(state, allow_nan=False).encode())
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


class Checkpoint:
    """A checkpoint on disk. Its JSON is read at once, and its arrays when they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.state: dict[str, Any] = json.loads((path / STATE).read_bytes())
            if message := newer_format(path / STATE, self.state["format"]):
                raise CheckpointError(message)
            relocation = Relocation(self.state.get("folder"), path)
            self.state["config"] = relocation.settings(self.state["config"])
            for each in self.state["policies"]:
                each["model"] = relocation.settings(each["model"])
            self._described = {each["id"]: (str(place), each) for place, each in enumerate(self.state["policies"])}
            add_roots(relocation.roots(self.state["roots"]))
            self.iteration: int = self.state["counters"]["iteration"]
        except CheckpointError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damaged(STATE, error) from None

    def _damaged(self, file: str, error: Exception) -> CheckpointError:
        problem = "is missing" if isinstance(error, FileNotFoundError) else f"is cut off or damaged ({error})"
        return CheckpointError(
            f"{self.path / file} {problem}. Copy it again, or move the folder {self.path.name} away "
            "to fall back on another checkpoint."
        )

    def _arrays(self, file: str, group: str) -> Arrays:
        try:
            with safetensors.safe_open(self.path / file, "numpy") as tensors:
                names = [name for name in tensors.keys() if name.startswith(f"{group}/")]  # noqa: SIM118
                return {name.partition("/")[2]: tensors.get_tensor(name) for name in names}
        except (OSError, safetensors.SafetensorError) as error:
            raise self._damaged(file, error) from None

    @property
    def policy_ids(self) -> list[str]:
        """Every policy that has weights."""
        return list(self._described)

    def pick(self, policy: str | None) -> str:
        """Return the id of the policy that was named, or of the only learned one."""
        learned = [name for name in self._described if self.describe(name)["learns"]] or self.policy_ids
        if policy is None and len(learned) != 1:
            raise CheckpointError(f"{self.path} holds the policies {listing(self._described)}. Say which: policy=...")
        if policy is not None and policy not in self._described:
            raise CheckpointError(f"{self.path} has no policy {policy!r}. {suggest(policy, self._described)}")
        return learned[0] if policy is None else policy

    def describe(self, policy: str) -> dict[str, Any]:
        """Return a policy's entry in the JSON."""
        return self._described[policy][1]

    def snapshot(self, policy: str, *, module: Any = None, model: ModelConfig | None = None) -> Snapshot:
        """Return a policy. `module` replaces the user's module that it names, and `model` all its settings."""
        place, described = self._described[policy]
        model = model or ModelConfig(**decode(described["model"]) | ({} if module is None else {"module": module}))
        if isinstance(model.module, Missing):
            raise CheckpointError(
                f"The policy {policy!r} in {self.path} uses the module {model.module.name}, which cannot be imported "
                "by name. Pass it again, as in rs.load_policy(path, module=...), or define it in a file of its own."
            )
        return policy_format.read(described, model, self._arrays(POLICIES, place), self.state["format"])

    def learner_state(self, policy: str) -> Arrays:
        """Return a learned policy's optimiser and the like."""
        return self._arrays(TRAINING, self._described[policy][0])

    def restore_callbacks(self, callbacks: Sequence[Callback]) -> list[str]:
        """Give each saved state to the next callback of its class, and return the classes that found none."""
        waiting, unclaimed = list(callbacks), []
        arrays = self._arrays(TRAINING, "callbacks") if any(each["state"] for each in self.state["callbacks"]) else {}
        for saved in self.state["callbacks"]:
            place = next((i for i, each in enumerate(waiting) if type(each).__name__ == saved["class"]), None)
            callback = None if place is None else waiting.pop(place)
            if saved["state"] and callback is not None:
                callback.load_state_dict(decode(saved["state"], arrays))
            elif saved["state"]:
                unclaimed.append(saved["class"])
        return unclaimed


def callback_states(callbacks: Sequence[Callback], arrays: Arrays) -> list[dict[str, Any]]:
    """Return what callbacks choose to save, with its arrays moved into `arrays`.

    A value that cannot be saved is left out with a warning, since an error here would cost the weights too.
    """
    saved = []
    for callback in callbacks:
        name, state = type(callback).__name__, {}
        for key, value in callback.state_dict().items():
            encoded = encode(value, arrays=arrays)
            if any(find_missing(decode(encoded, arrays))):
                warnings.warn(
                    f"{name}.state_dict()[{key!r}] is not saved: checkpoints hold no pickle. Return numbers, text, "
                    "arrays, and lists, tuples, sets and dicts of these.",
                    RollscopeWarning,
                    stacklevel=1,
                )
            else:
                state[str(key)] = encoded
        saved.append({"class": name, "state": state})
    return saved


def score(result: Mapping[str, Any], config: CheckpointConfig) -> float | None:
    """Return a figure that is higher for a better checkpoint, or None if the result has none."""
    value = result.get(config.best_by or "")
    if not isinstance(value, int | float) or not math.isfinite(value):
        return None
    return value if config.mode == "max" else -value


class Store:
    """A run's `checkpoints/`. Each holds its own result, so the ranking needs no index that could fall out of step."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Oldest first. One that cannot be read has no result, and is never ranked or removed.
        self._results: dict[Path, Mapping[str, Any] | None] = {}
        self._rules: dict[Path, CheckpointConfig] = {}
        named = [(match, path) for path in folder.glob("*") if (match := _NAME.fullmatch(path.name))]
        for _, path in sorted(named, key=lambda pair: (int(pair[0][1]), int(pair[0][2] or 0))):
            try:
                state = Checkpoint(path).state
                self._results[path], self._rules[path] = (
                    state["result"],
                    CheckpointConfig(**state["config"]["checkpoint"]),
                )
            except CheckpointError:
                self._results[path] = None

    def latest(self) -> Checkpoint:
        """Return the newest."""
        if not self._results:
            raise CheckpointError(
                f"{self._folder.parent} has no checkpoint yet. If the run ended before its first, delete the folder "
                "or choose another, and train again."
            )
        return Checkpoint(list(self._results)[-1])

    def best(self) -> Checkpoint:
        """Return the best by the run's own rule, and otherwise the newest."""
        latest = self.latest()
        if unread := [path.name for path, result in self._results.items() if result is None]:
            warnings.warn(f"Cannot read {listing(unread)} in {self._folder}.", RollscopeWarning, stacklevel=2)
        ranked = self._best_first(self._rules[latest.path])
        return Checkpoint(ranked[0][1]) if ranked else latest

    def ranked(self, config: CheckpointConfig) -> list[Checkpoint]:
        """Return those that have a score by a rule, the best first."""
        return [Checkpoint(path) for _, path in self._ranked(config)]

    def would_own(self, path: Path) -> bool:
        """Say whether a folder at this path would be taken for one of the run's own checkpoints."""
        return path.resolve().parent == self._folder.resolve() and path.name.partition("-")[0].isdigit()

    def _ranked(self, config: CheckpointConfig) -> list[tuple[float, Path]]:
        scores = [(score(result or {}, config), path) for path, result in self._results.items()]
        # Of equal scores the later wins, as it has trained for longer.
        return sorted(((s, path) for s, path in reversed(scores) if s is not None), key=lambda pair: -pair[0])

    def _best_first(self, config: CheckpointConfig) -> list[tuple[float, Path]]:
        """Rank by a rule. While it ranks nothing, as when it is new or misspelt, the rule before it holds."""
        earlier = [self._rules[path] for path in reversed(self._results) if path in self._rules]
        return next(filter(None, map(self._ranked, [config, *earlier] if config.best_by else [])), [])

    def improves(self, result: Mapping[str, Any], config: CheckpointConfig) -> bool:
        """Say whether a checkpoint with this result would join the best."""
        new, ranked = score(result, config), self._ranked(config)
        return new is not None and (len(ranked) < config.keep or new > ranked[config.keep - 1][0])

    def add(self, contents: Contents, config: CheckpointConfig) -> Path:
        """Write a checkpoint, and only then remove those that are no longer kept."""
        stem = f"{contents.state['counters']['iteration']:06d}"
        twins = [path for path in self._results if path.name.partition("-")[0] == stem]
        serial = 1 + int(twins[-1].name.partition("-")[2] or 1) if twins else 1
        path = self._folder / (stem if serial == 1 else f"{stem}-{serial}")
        write(path, contents)
        self._results[path], self._rules[path] = contents.state["result"], config
        for twin in twins:
            if self._results[twin] == self._results[path]:
                self._remove(twin)
        readable = [each for each, result in self._results.items() if result is not None]
        best = [each for _, each in self._best_first(config)[: config.keep]]
        for old in set(readable) - {*(best if config.best_by else readable[-config.keep :]), path}:
            self._remove(old)
        for leftover in self._folder.glob(f"{_PARTIAL}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        return path

    def _remove(self, path: Path) -> None:
        del self._results[path], self._rules[path]
        if path.exists():
            path.rename(path.with_name(_PARTIAL + path.name))


def find(path: str | os.PathLike[str]) -> Checkpoint:
    """Return the checkpoint at a path, or the best of a run."""
    path = Path(path).expanduser()
    if path.name in (STATE, POLICIES, TRAINING):
        path = path.parent
    if any((path / name).exists() for name in (STATE, POLICIES)):
        return Checkpoint(path)
    if path.name == CHECKPOINTS and path.is_dir():
        return Store(path).best()
    if (path / CONFIG).is_file() or (path / CHECKPOINTS).is_dir():
        return Store(path / CHECKPOINTS).best()
    if path.exists():
        raise CheckpointError(f"{path} is neither a run folder nor a checkpoint.")
    raise CheckpointError(f"There is no {path}. {suggest(path.name, (p.name for p in path.parent.glob('*')), limit=8)}")

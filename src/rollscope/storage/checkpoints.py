"""Checkpoints: a folder of safetensors and JSON that appears whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rollscope.config import Config, ModelConfig
from rollscope.errors import CheckpointError, listing, suggest
from rollscope.networks.base import Arrays
from rollscope.policies.network import PolicySnapshot
from rollscope.storage import policy_format
from rollscope.storage.layout import CHECKPOINTS, FORMAT, newer_format, versions
from rollscope.storage.migrations import upgrade_state
from rollscope.storage.relocation import Relocation
from rollscope.storage.trust import Trust
from rollscope.utils.imports import Missing, add_roots, roots
from rollscope.utils.serialization import CodeFinder, any_code, decode, find_missing

STATE = "state.json"
POLICIES = "policies.safetensors"
TRAINING = "training.safetensors"
# Starts the name of a folder that is being written or deleted.
PARTIAL = ".partial-"


@dataclass
class Contents:
    """What a checkpoint is written from. It shares nothing with the trainer, so it can be written later."""

    policies: Mapping[str, PolicySnapshot]
    learners: Mapping[str, Arrays]
    state: dict[str, Any]
    """Each part's state by its name, with the settings and the scores, ready for JSON."""
    arrays: Arrays
    """The arrays that `state` refers to."""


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
        }
        for name, snapshot in contents.policies.items()
    ]
    about = {"format": FORMAT, "versions": versions(), "folder": str(path.resolve()), "roots": roots()}
    state = {**about, "policies": described, **contents.state}
    learners = {places[name]: each for name, each in contents.learners.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=PARTIAL, dir=path.parent))
    try:
        partial.chmod(path.parent.stat().st_mode & 0o777)
        _write_file(partial / POLICIES, _tensors({places[n]: s.weights for n, s in contents.policies.items()}))
        _write_file(partial / TRAINING, _tensors({**learners, "callbacks": contents.arrays}))
        _write_file(partial / STATE, json.dumps(state, allow_nan=False).encode())
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def add_scores(path: Path, scores: Mapping[str, Any]) -> None:
    """Add to the scores of a checkpoint in today's format."""
    state = json.loads((path / STATE).read_bytes())
    state["scores"] |= scores
    partial = path / f"{PARTIAL}{STATE}"
    _write_file(partial, json.dumps(state, allow_nan=False).encode())
    partial.replace(path / STATE)


class Checkpoint:
    """A checkpoint on disk. Its JSON is read at once, and its arrays when they are asked for. Neither runs any code."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.state: dict[str, Any] = json.loads((path / STATE).read_bytes())
            if message := newer_format(path / STATE, self.state["format"]):
                raise CheckpointError(message)
            upgrade_state(self.state)
            self._relocation = Relocation(self.state.get("folder"), path)
            self.settings = self._relocation.settings(Config, self.state["config"])
            """The run's encoded settings when the checkpoint was written."""
            for each in self.state["policies"]:
                each["model"] = self._relocation.settings(ModelConfig, each["model"])
            self._described = {each["id"]: (str(place), each) for place, each in enumerate(self.state["policies"])}
            self.iteration: int = self.state["counters"]["iteration"]
        except CheckpointError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._damaged(STATE, error) from None

    @property
    def run(self) -> Path:
        """The run folder that holds this checkpoint, or its own folder if it stands alone."""
        path = self.path if self.path.parent.name == CHECKPOINTS else self.path.resolve()
        return path.parent.parent if path.parent.name == CHECKPOINTS else self.path

    def _damaged(self, file: str, error: Exception) -> CheckpointError:
        problem = "is missing" if isinstance(error, FileNotFoundError) else f"is cut off or damaged ({error})"
        message = f"{self.path / file} {problem}. Copy it again"
        beside = self.path.parent.glob("[0-9]*") if self.run != self.path else ()
        if others := [path.name for path in beside if path.name != self.path.name]:
            message += f", move the folder {self.path.name} away, or give the folder of another: {listing(others)}"
        return CheckpointError(f"{message}.")

    def code_finder(self, trust_code: bool) -> CodeFinder:
        """Return what looks up the code that this checkpoint names: any code, or only the user's own."""
        if not trust_code:
            return self._trust().find_code
        add_roots(self._relocation.roots(self.state["roots"]))
        return any_code

    def _trust(self) -> Trust:
        return Trust(self.run.resolve(), was_written_here=self.state.get("folder") == str(self.path.resolve()))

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

    @property
    def learned_ids(self) -> list[str]:
        """The policies that were learning, or all of them if none was."""
        return [name for name in self._described if self.describe(name)["learns"]] or self.policy_ids

    def pick(self, policy: str | None) -> str:
        """Return the id of the policy that was named, or of the only learned one."""
        learned = self.learned_ids
        if policy is None and len(learned) != 1:
            raise CheckpointError(f"{self.path} holds the policies {listing(self._described)}. Say which: policy=...")
        if policy is not None and policy not in self._described:
            raise CheckpointError(f"{self.path} has no policy {policy!r}. {suggest(policy, self._described)}")
        return learned[0] if policy is None else policy

    def describe(self, policy: str) -> dict[str, Any]:
        """Return a policy's entry in the JSON."""
        return self._described[policy][1]

    def masks_in_info(self, policy: str) -> bool:
        """Say whether a policy's action masks came in the env's infos."""
        return policy in self.state["workers"]["masks_in_info"]

    def model(self, policy: str, *, trust_code: bool = False, **given: Any) -> ModelConfig:
        """Return the `model` settings of a policy. `given` ones replace the saved, whose code is then left alone."""
        saved = {name: value for name, value in self.describe(policy)["model"].items() if name not in given}
        reference, arguments = saved.pop("module", None), saved.pop("module_config", {})
        settings = decode(saved) | given
        if reference is None and settings.get("module") is None:
            return ModelConfig(**settings)
        find_code = self.code_finder(trust_code)
        module = settings.get("module") or decode(reference)
        if reference is not None and isinstance(module, str):
            found = find_code(module) if trust_code else self._trust().find_module(module, bool(arguments))
            module = found if isinstance(found, Missing) else module
        if "module" not in given and not isinstance(module, str):
            raise CheckpointError(
                f"The policy {policy!r} in {self.path} uses the module {getattr(module, 'name', module)}, which cannot "
                "be imported by name. Pass it again, as in rs.load_policy(path, module=...), or define it in a file of "
                "its own. If it is in another project's folder that you trust, pass trust_code=True."
            )
        settings = {"module_config": decode(arguments, code=find_code)} | settings | {"module": module}
        for place, lost in find_missing(settings["module_config"]):
            raise CheckpointError(
                f"{self.path} holds the module's argument {place!r} by name only: {lost.name}. "
                "Pass the arguments again, as in rs.load_policy(path, module_config=...)."
            )
        return ModelConfig(**settings)

    def snapshot(self, policy: str, *, model: ModelConfig | None = None, trust_code: bool = False) -> PolicySnapshot:
        """Return a policy, to be built by the `model` settings that are given, or else by its own."""
        place, described = self._described[policy]
        model = model or self.model(policy, trust_code=trust_code)
        return policy_format.read(described, model, self._arrays(POLICIES, place), self.state["format"])

    def learner_state(self, policy: str) -> Arrays:
        """Return a learned policy's optimiser and the like."""
        return self._arrays(TRAINING, self._described[policy][0])

    def state_arrays(self) -> Arrays:
        """Return the arrays that the JSON refers to."""
        return self._arrays(TRAINING, "callbacks")

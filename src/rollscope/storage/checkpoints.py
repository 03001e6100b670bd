"""One checkpoint: a folder of safetensors and JSON that appears whole or not at all.

`state.json` holds the settings, the scores, a description of each policy, and the state of each part of the trainer.
`policies.safetensors` holds the weights, and `training.safetensors` the optimisers and the arrays that the JSON
refers to. An array is named `<group>/<name>`. A policy's group is its index in the JSON, since its id may be any text.

The latest checkpoint of a run also holds its replay buffers, as `buffers/<group>/<name>.npy`. That format can be
written and read with no second copy in memory.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from rollscope.config import Config, ModelConfig
from rollscope.errors import CheckpointError, listing, suggest
from rollscope.networks.base import Arrays
from rollscope.policies.network import PolicySnapshot
from rollscope.storage import policy_format
from rollscope.storage.files import PARTIAL_FOLDER_PREFIX, atomic_file, atomic_folder, write_and_sync
from rollscope.storage.layout import CHECKPOINTS, FORMAT, explain_newer_format, versions
from rollscope.storage.migrations import upgrade_state
from rollscope.storage.relocation import Relocation
from rollscope.storage.trust import TrustedCodeFinder
from rollscope.utils.copy_names import original_of
from rollscope.utils.imports import Missing, add_import_roots, import_roots
from rollscope.utils.serialization import CodeFinder, any_code, decode, find_missing

STATE = "state.json"
POLICIES = "policies.safetensors"
TRAINING = "training.safetensors"
BUFFERS = "buffers"

# The group of all arrays that the JSON refers to, and not only the callbacks'. The name is part of the format.
_STATE_GROUP = "callbacks"


@dataclass
class CheckpointContents:
    """What a checkpoint is written from. It shares nothing with the trainer, so it can be written later."""

    policies: Mapping[str, PolicySnapshot]
    """Every policy that has weights, by id."""
    learners: Mapping[str, Arrays]
    """The learner's state, such as its optimiser, for each policy that learns."""
    state: dict[str, Any]
    """Each part's state by its name, with the settings and the scores, ready for JSON."""
    arrays: Arrays
    """The arrays that `state` refers to."""
    buffers: Mapping[str, Arrays] = field(default_factory=dict)
    """The replay buffer of each policy that has one. These alone are views, so set them just before writing."""


def write(path: Path, contents: CheckpointContents) -> None:
    """Write a checkpoint at `path`, which must be absent or an empty folder."""
    entries = []
    weights = {}
    training = {_STATE_GROUP: contents.arrays}
    for index, (policy, snapshot) in enumerate(contents.policies.items()):
        learns = policy in contents.learners
        entries.append({"id": policy, **policy_format.describe(snapshot), "learns": learns})
        weights[str(index)] = snapshot.weights
        if learns:
            training[str(index)] = contents.learners[policy]

    state = {
        "format": FORMAT,
        "versions": versions(),
        "folder": str(path.resolve()),
        "roots": import_roots(),
        "policies": entries,
        **contents.state,
    }
    with atomic_folder(path) as folder:
        write_and_sync(folder / POLICIES, _to_safetensors(weights))
        write_and_sync(folder / TRAINING, _to_safetensors(training))
        write_and_sync(folder / STATE, _to_json(state))
        for index, policy in enumerate(contents.policies):
            for name, array in contents.buffers.get(policy, {}).items():
                _write_array(folder / BUFFERS / str(index) / f"{name}.npy", array)


def _write_array(path: Path, array: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.save(file, array, allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())


def remove_buffers(path: Path) -> None:
    """Take the replay buffers out of the checkpoint at `path`. A crash leaves all of them or none.

    On Windows they stay if a program has one open, until this is called again.
    """
    if (path / BUFFERS).exists():
        with contextlib.suppress(PermissionError):
            retired = (path / BUFFERS).rename(path.with_name(f"{PARTIAL_FOLDER_PREFIX}{path.name}-{BUFFERS}"))
            shutil.rmtree(retired, ignore_errors=True)


def add_scores(path: Path, scores: Mapping[str, Any]) -> None:
    """Add to the scores of the checkpoint at `path`, which must be in the current format."""
    state = json.loads((path / STATE).read_bytes())
    state["scores"].update(scores)
    with atomic_file(path / STATE) as partial:
        write_and_sync(partial, _to_json(state))


def _to_json(state: Mapping[str, Any]) -> bytes:
    return json.dumps(state, allow_nan=False).encode()


def _to_safetensors(groups: Mapping[str, Mapping[str, np.ndarray]]) -> bytes:
    tensors = {}
    for group, arrays in groups.items():
        for name, array in arrays.items():
            # safetensors would silently scramble an array that is not contiguous.
            tensors[f"{group}/{name}"] = np.array(array, order="C")
    return safetensors.numpy.save(tensors)


class _SavedPolicy(NamedTuple):
    group: str
    """The group of its arrays, in both safetensors files."""
    entry: dict[str, Any]
    """Its description in the JSON."""


class Checkpoint:
    """A checkpoint on disk. Its JSON is read at once, and its arrays when they are asked for. Neither runs any code.

    Attributes:
        path: Its folder.
        state: Its JSON, brought up to the current format.
        settings: The run's encoded settings when it was written.
        iteration: How many iterations the run had trained by then.

    Raises:
        CheckpointError: If a file is missing, damaged or from a newer release.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.state = _read_state(path / STATE)
            self._relocation = Relocation(self.state.get("folder"), path)
            self.settings = self._relocation.settings(Config, self.state["config"])
            self.iteration: int = self.state["counters"]["iteration"]
            self._policies: dict[str, _SavedPolicy] = {}
            for index, entry in enumerate(self.state["policies"]):
                entry["model"] = self._relocation.settings(ModelConfig, entry["model"])
                self._policies[entry["id"]] = _SavedPolicy(str(index), entry)
        except CheckpointError:
            # It is a ValueError too, and already says what is wrong.
            raise
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._damage_error(STATE, error) from None

    @property
    def run(self) -> Path:
        """The run folder that holds this checkpoint, or its own folder if it stands alone."""
        if self.path.parent.name == CHECKPOINTS:
            return self.path.parent.parent
        # A link, or a path such as ".", may lead into a run all the same.
        resolved = self.path.resolve()
        if resolved.parent.name == CHECKPOINTS:
            return resolved.parent.parent
        return self.path

    @property
    def policy_ids(self) -> list[str]:
        """Every policy that has weights."""
        return list(self._policies)

    @property
    def learned_ids(self) -> list[str]:
        """The policies that were learning, or all of them if none was."""
        learning = [policy for policy, saved in self._policies.items() if saved.entry["learns"]]
        return learning or self.policy_ids

    def pick(self, policy: str | None) -> str:
        """Return `policy` if the checkpoint has it. For None, return the id of the only learned policy."""
        if policy is not None:
            if policy not in self._policies:
                raise CheckpointError(f"{self.path} has no policy {policy!r}. {suggest(policy, self._policies)}")
            return policy
        learned = self.learned_ids
        if len(learned) != 1:
            raise CheckpointError(f"{self.path} holds the policies {listing(self._policies)}. Say which: policy=...")
        return learned[0]

    def describe(self, policy: str) -> dict[str, Any]:
        """Return a policy's entry in the JSON: its `id`, whether it `learns`, and what `policy_format` wrote."""
        return self._policies[policy].entry

    def masks_in_info(self, policy: str) -> bool:
        """Say whether a policy's action masks came in the env's infos."""
        return original_of(policy) in self.state["workers"]["masks_in_info"]

    def policy_changes(self) -> dict[str, Any]:
        """Return the encoded specs of the policies that were `added` in mid-run, and the ids of those `removed`."""
        saved = self.state.get("policy_changes", {})
        added = self._relocation.settings(Config, {"policies": saved.get("added", {})})["policies"]
        return {"added": added, "removed": saved.get("removed", [])}

    def snapshot(self, policy: str, *, model: ModelConfig | None = None, trust_code: bool = False) -> PolicySnapshot:
        """Return a policy's weights, with all that is needed to build it.

        Args:
            policy: The policy's id.
            model: The `model` settings to build it by. The default is its own.
            trust_code: Let its own settings name any code, and not only the user's.
        """
        saved = self._policies[policy]
        if model is None:
            model = self.model(policy, trust_code=trust_code)
        weights = self._read_arrays(POLICIES, saved.group)
        return policy_format.read(saved.entry, model, weights, self.state["format"])

    def learner_state(self, policy: str) -> Arrays:
        """Return the state of a learned policy's learner, such as its optimiser."""
        return self._read_arrays(TRAINING, self._policies[policy].group)

    def buffer_state(self, policy: str) -> Arrays:
        """Return a policy's replay buffer, mapped from its files. It is empty unless this checkpoint holds one."""
        folder = self.path / BUFFERS / self._policies[policy].group
        try:
            return {file.stem: np.load(file, mmap_mode="r") for file in folder.glob("*.npy")}
        except (OSError, ValueError, EOFError) as error:
            raise CheckpointError(
                f"The replay buffer in {folder} is cut off or damaged ({error}). Copy it again, or delete that folder "
                "to go on with an empty buffer."
            ) from None

    def state_arrays(self) -> Arrays:
        """Return the arrays that the JSON refers to."""
        return self._read_arrays(TRAINING, _STATE_GROUP)

    def model(self, policy: str, *, trust_code: bool = False, **given: Any) -> ModelConfig:
        """Return a policy's `model` settings. If it has a torch module of the user's own, this imports that.

        Args:
            policy: The policy's id.
            trust_code: Let the settings name any code, and not only the user's.
            **given: Settings to use in place of the saved ones, whose code is then not imported.

        Raises:
            CheckpointError: If the module or its arguments are not trusted, or were recorded by name only.
        """
        saved = {name: value for name, value in self.describe(policy)["model"].items() if name not in given}
        # Only these two can name code.
        saved_module = saved.pop("module", None)
        saved_arguments = saved.pop("module_config", {})
        settings = decode(saved) | given
        if saved_module is None and given.get("module") is None:
            return ModelConfig(**settings)

        find_code = self.code_finder(trust_code)
        if "module" not in given:
            module = decode(saved_module)
            self._check_module(policy, module, trust_code=trust_code, has_arguments=bool(saved_arguments))
            settings["module"] = module
        if "module_config" not in given:
            settings["module_config"] = decode(saved_arguments, code=find_code)
        for place, missing in find_missing(settings["module_config"]):
            raise CheckpointError(
                f"{self.path} holds the module's argument {place!r} by name only: {missing.name}. "
                "Pass the arguments again, as in rs.load_policy(path, module_config=...)."
            )
        return ModelConfig(**settings)

    def _check_module(self, policy: str, module: object, *, trust_code: bool, has_arguments: bool) -> None:
        """Raise unless a saved `model.module` is a string that names code which may be imported, and can be."""
        if isinstance(module, str):
            if trust_code:
                code = any_code(module)
            else:
                code = self._trusted_code_finder().find_network(module, has_arguments=has_arguments)
            if not isinstance(code, Missing):
                return
            module = code
        name = module.name if isinstance(module, Missing) else module
        raise CheckpointError(
            f"The policy {policy!r} in {self.path} uses the module {name}, which cannot be imported by name. "
            "Pass it again, as in rs.load_policy(path, module=...), or define it in a file of its own. "
            "If it is in another project's folder that you trust, pass trust_code=True."
        )

    def code_finder(self, trust_code: bool) -> CodeFinder:
        """Return the function that looks up the code which this checkpoint names.

        With `trust_code` it finds any code, also in the folders that the run imported from. Without, only the user's.
        """
        if not trust_code:
            return self._trusted_code_finder().find_code
        add_import_roots(self._relocation.roots(self.state["roots"]))
        return any_code

    def _trusted_code_finder(self) -> TrustedCodeFinder:
        was_written_here = self.state.get("folder") == str(self.path.resolve())
        return TrustedCodeFinder(self.run.resolve(), was_written_here)

    def _read_arrays(self, file: str, group: str) -> Arrays:
        prefix = f"{group}/"
        arrays = {}
        try:
            with safetensors.safe_open(self.path / file, "numpy") as tensors:
                for name in tensors.keys():  # noqa: SIM118  (it is no dict, and cannot be iterated)
                    if name.startswith(prefix):
                        arrays[name.removeprefix(prefix)] = tensors.get_tensor(name)
        except (OSError, safetensors.SafetensorError) as error:
            raise self._damage_error(file, error) from None
        return arrays

    def _damage_error(self, file: str, error: Exception) -> CheckpointError:
        problem = "is missing" if isinstance(error, FileNotFoundError) else f"is cut off or damaged ({error})"
        advice = "Copy it again"
        if others := self._other_checkpoints_of_run():
            advice += f", move the folder {self.path.name} away, or give the folder of another: {listing(others)}"
        return CheckpointError(f"{self.path / file} {problem}. {advice}.")

    def _other_checkpoints_of_run(self) -> list[str]:
        stands_alone = self.run == self.path
        if stands_alone:
            return []
        return [path.name for path in self.path.parent.glob("[0-9]*") if path.name != self.path.name]


def _read_state(file: Path) -> dict[str, Any]:
    state = json.loads(file.read_bytes())
    if message := explain_newer_format(file, state["format"]):
        raise CheckpointError(message)
    upgrade_state(state)
    return state

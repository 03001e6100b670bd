"""Policies as ONNX files. Importing this package imports neither onnx nor torch.

From the top down:

- `plain_file`, `unity_file`: the two forms of file, each with its inputs and outputs, and a way to play it.
- `observations`, `masks`, `memory`, `actions`: the steps before and after the network, as nodes of a graph.
- `network`, `built_in`, `traced`, `value_reads`: the network. The built-in ones are written out layer by layer, and a
  user's module is traced by torch.
- `checking`, `samples`: playing the finished file beside the actor, on made-up observations.
- `graph`, `runtime`: building a graph with onnx, and running one with onnxruntime.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollscope.errors import ConfigError
from rollscope.inference.export import runtime
from rollscope.policies.network import NetworkPolicy
from rollscope.storage.files import atomic_file, write_and_sync
from rollscope.utils.seeding import seeded_globals
from rollscope.utils.serialization import decode

if TYPE_CHECKING:
    from rollscope.inference.export.checking import ActorFactory


@dataclass(frozen=True)
class Source:
    """A policy to export."""

    policy: NetworkPolicy
    masks_in_info: bool = False
    """Whether its action masks came in the env's infos."""
    preprocessing: Sequence[str] = ()
    """What stood between the env and the policy in training, such as wrappers. It is not in the file."""


@dataclass(frozen=True)
class OnnxFile:
    """A file that has been checked against the actor."""

    data: bytes
    inputs: Sequence[str]
    """Each input in words, as in `obs: float32 [batch, 4]`."""
    outputs: Sequence[str]
    notes: Sequence[str]
    """What its user must know. The file's own description holds these too."""


def make_file(source: Source, make_actor: "ActorFactory", *, unity: bool = False, opset: int | None = None) -> OnnxFile:
    """Return a policy's file, once it has given the actor's actions. The policy is left as it is.

    Args:
        source: The policy.
        make_actor: Makes the greedy actor to compare with.
        unity: Whether to make the form that Unity ML-Agents loads.
        opset: The version of ONNX's operators, if not the form's own.

    Raises:
        ConfigError: If the `onnx` extra is missing, the policy cannot be exported, or the file acts otherwise.
    """
    runtime.require_extra()
    from rollscope.inference.export import checking, network
    from rollscope.inference.export.plain_file import PlainFile
    from rollscope.inference.export.unity_file import UnityFile

    # A user's module may draw from the global generators, which a run that is still training owns.
    with seeded_globals(0):
        policy = network.in_float32_on_cpu(source.policy)
        form = UnityFile(policy) if unity else PlainFile(policy, source.masks_in_info)
        graph = form.build(opset)
        notes = [*_notes_on(source), *form.notes]
        data = graph.to_bytes(description="\n".join(notes))
        checking.require_same_actions(form, data, make_actor)
    return OnnxFile(data, graph.describe_inputs(), graph.describe_outputs(), notes)


def _notes_on(source: Source) -> list[str]:
    from rollscope.inference.export.network import is_float32

    notes = []
    if source.preprocessing:
        notes.append(
            f"The policy was trained behind {', '.join(source.preprocessing)}, which the file does not hold. "
            "Put the same between the env and the file."
        )
    if not is_float32(source.policy):
        notes.append(
            "The file computes in float32, and the policy in another precision. Their actions differ by that "
            "rounding, which can change the choice between two that are nearly as good."
        )
    return notes


def preprocessing_in(settings: Mapping[str, Any]) -> list[str]:
    """Return a run's preset and wrappers in words, given its stored settings. None of their code is imported."""
    steps = []
    if settings.get("preset"):
        steps.append(f"the preset {settings['preset']}")
    for entry in decode(settings.get("wrappers", [])):
        wrapper = entry.get("class") if isinstance(entry, Mapping) else entry
        # Code that was stored by name only is decoded as an object with that name.
        steps.append(f"the wrapper {getattr(wrapper, 'name', wrapper)}")
    return steps


def write_files(files: Mapping[Path, OnnxFile]) -> None:
    """Write files, each whole or not at all. None replaces an earlier one until all are on the disk.

    Raises:
        ConfigError: If one cannot be written.
    """
    try:
        with contextlib.ExitStack() as renames:
            for path, file in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_and_sync(renames.enter_context(atomic_file(path)), file.data)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None

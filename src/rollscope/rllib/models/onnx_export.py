"""`export_policy_model` and `Policy.export_model`, which write the core's ONNX file."""

import copy
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from rollscope.errors import ConfigError, RollscopeWarning, brief
from rollscope.inference import export
from rollscope.inference.actor import greedy_actor
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.unsupported import refuse

_FILE_NAME = "model.onnx"


class Surroundings(NamedTuple):
    """What an algorithm does between a policy and its env."""

    clips_actions: bool = True
    preprocessing: tuple[str, ...] = ()
    """What changes observations before the policy gets them, in words."""


def write_model(
    core: NetworkPolicy,
    surroundings: Surroundings,
    export_dir: str | os.PathLike[str],
    onnx: Any,
    *,
    masks_in_info: bool = False,
) -> None:
    """Write `model.onnx` into a folder. `onnx` is the opset, or True for the usual one."""
    if not onnx:
        refuse("exporting a model in another form than ONNX", "Pass onnx=17, or save policy.model.state_dict().")
    if not isinstance(onnx, int):
        raise ConfigError(f"onnx should be the version of ONNX's operators, such as 17, but is {brief(onnx)}.")
    if not surroundings.clips_actions:
        # Only the policies of workers that have sampled know this already.
        core = copy.copy(core)
        core.actions = copy.deepcopy(core.actions)
        core.actions.lift_bounds()

    source = export.Source(core, masks_in_info, surroundings.preprocessing)
    file = export.make_file(source, greedy_actor, opset=None if onnx is True else onnx)
    export.write_files({Path(export_dir).expanduser() / _FILE_NAME: file})
    for note in file.notes:
        warnings.warn(note, RollscopeWarning, stacklevel=3)

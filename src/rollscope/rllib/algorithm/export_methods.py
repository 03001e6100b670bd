"""The methods of `Algorithm` that export a policy's model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollscope.errors import ConfigError, listing
from rollscope.rllib.algorithm.runtime import Runtime
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.models import onnx_export
from rollscope.rllib.models.learned_policy import LearnedPolicy

_ONNX = "onnx"


class ExportMethods(Partial):
    """Only ONNX can be written. The file gives the env's greedy actions, where RLlib's gives the model's outputs."""

    _runtime: Runtime
    _folder: Path

    def export_policy_model(
        self, export_dir: str | os.PathLike[str], policy_id: str = DEFAULT_POLICY_ID, onnx: int | None = None
    ) -> None:
        """Write a policy as `model.onnx` in a folder. `onnx` is the opset, and must be given."""
        policies = self._runtime.local_runner.view.policy_map
        if policy_id not in policies:
            raise ConfigError(f"There is no policy {policy_id!r}. Pass policy_id, one of: {listing(policies)}.")
        policy = policies[policy_id]
        if not isinstance(policy, LearnedPolicy):
            refuse(f"exporting {policy_id!r}, which does not learn", "Export it with torch.onnx, if it is a network.")
        masks_in_info = policy_id in self._runtime.run.workers.masks_in_info
        onnx_export.write_model(policy.core, policy.surroundings, export_dir, onnx, masks_in_info=masks_in_info)

    def export_model(
        self, export_formats: str | Sequence[str], export_dir: str | os.PathLike[str] | None = None
    ) -> dict[str, str]:
        """Write the default policy into the folder `onnx`, and return that under the key "onnx"."""
        formats = [export_formats] if isinstance(export_formats, str) else export_formats
        if [name.strip().lower() for name in formats] != [_ONNX]:
            refuse(f"exporting a model as {listing(formats)}", "Export it as 'onnx', or save a checkpoint.")
        folder = Path(export_dir or self._folder, _ONNX)
        self.export_policy_model(folder, onnx=True)
        return {_ONNX: str(folder)}

    def export_policy_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """Refuse: a checkpoint holds the whole algorithm."""
        refuse("export_policy_checkpoint", "Call save(), and load one policy with Policy.from_checkpoint.")

"""Running a graph in onnxruntime."""

import importlib.util
import os
from collections.abc import Mapping

import numpy as np

from rollscope.errors import import_extra

# onnxruntime's level for logging only what is fatal. Its errors are raised too, and we word those ourselves.
_QUIET = 4


def is_installed() -> bool:
    """Say whether the `onnx` extra is there, without importing it."""
    return all(importlib.util.find_spec(package) is not None for package in ("onnx", "onnxruntime"))


def require_extra() -> None:
    """Import onnx and onnxruntime, or raise a ConfigError that says how to install them."""
    # onnxruntime reports its use to its makers, unless this is set before it starts.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for package in ("onnx", "onnxruntime"):
        import_extra(package, "onnx", "Exporting to ONNX")


class Session:
    """A file that onnxruntime has loaded, on one thread of the CPU. Call `require_extra` first."""

    def __init__(self, data: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _QUIET
        self._session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        self._output_names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return every output, by name."""
        return dict(zip(self._output_names, self._session.run(None, dict(inputs)), strict=True))

"""What hand-written policies return from `get_weights` and `get_state`, as JSON and safetensors."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rollscope.errors import CheckpointError
from rollscope.rllib.data.preprocessing import to_numpy
from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.names import load
from rollscope.utils import serialization
from rollscope.utils.serialization import find_missing

_FILE = "fixed.safetensors"
# The only key of a dict that stands for a tensor.
_TENSOR = "torch.Tensor"

Arrays = dict[str, np.ndarray]


def encode(by_policy: Mapping[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Return each policy's values ready for JSON, with their arrays moved into `arrays`."""
    encoded = {
        name: serialization.encode(_without_tensors(values), arrays=arrays) for name, values in by_policy.items()
    }
    for name, values in encoded.items():
        for missing in find_missing(serialization.decode(values, arrays), "weights"):
            refuse(
                f"saving {missing.path} of the policy {name!r}, since checkpoints hold no pickle",
                "Have its get_weights return numbers, text, arrays, tensors, and lists, tuples and dicts of these.",
            )
    return encoded


def decode(encoded: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return the values that `encode` was given, with the arrays that `write_arrays` left in a folder."""
    try:
        arrays = safetensors.numpy.load_file(folder / _FILE) if encoded else {}
    except (OSError, safetensors.SafetensorError) as error:
        raise CheckpointError(f"{folder / _FILE} is missing or damaged ({error}). Copy it again.") from None
    return {name: _with_tensors(serialization.decode(values, arrays)) for name, values in encoded.items()}


def write_arrays(folder: Path, arrays: Arrays) -> None:
    """Write the arrays that `encode` has gathered."""
    contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
    (folder / _FILE).write_bytes(safetensors.numpy.save(contiguous))


def _without_tensors(value: Any) -> Any:
    if hasattr(value, "detach"):
        return {_TENSOR: to_numpy(value)}
    return _map_contents(_without_tensors, value)


def _with_tensors(value: Any) -> Any:
    if type(value) is dict and value.keys() == {_TENSOR}:
        return load("torch:tensor")(value[_TENSOR])
    return _map_contents(_with_tensors, value)


def _map_contents(function: Any, value: Any) -> Any:
    if type(value) in (dict, OrderedDict):
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value

"""Between NumPy's arrays and torch's tensors and devices."""

import numpy as np
import torch
from torch import Tensor

from rollscope.errors import ConfigError


def pick_device(name: str) -> torch.device:
    """Return the device that the setting names. `auto` takes CUDA if there is one."""
    is_available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        return torch.device("cuda" if is_available["cuda"] else "cpu")
    device_type, _, _ = name.partition(":")
    if not is_available[device_type]:
        raise ConfigError(f"device is {name!r}, but torch {torch.__version__} finds none here. Set it to 'auto'.")
    return torch.device(name)


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Return an array as a contiguous tensor. On a CPU the two may share their memory."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Return a copy of a tensor. NumPy has no bfloat16, so that becomes float32, which holds every value of it."""
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    # On a CPU, numpy() shares the tensor's memory.
    return tensor.detach().cpu().numpy().copy()

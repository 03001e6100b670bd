"""The `*_initializer` model settings, which the new API stack applies to its default module."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from rollscope.errors import ConfigError, brief, import_extra, suggest
from rollscope.rllib.data.unsupported import warn

# RLlib's PPO reads no other: the heads' initialisers have no effect there.
_FOLLOWED = re.compile(r"(?P<layer>fcnet|conv|lstm)_(?P<part>kernel|weights|bias)_initializer")

# By the kind of layer, and by "weight" or "bias": a function that fills a tensor in place.
Initializers = dict[tuple[str, str], Callable[[Any], Any]]


def read_initializers(settings: Mapping[str, Any], *, new_stack: bool) -> Initializers:
    """Return the initialisers that RLlib would apply, and point out any others."""
    initializers: Initializers = {}
    for key, value in settings.items():
        if not (key.endswith("_initializer") and value):
            continue
        match = _FOLLOWED.fullmatch(key)
        if match and new_stack:
            options = settings.get(f"{key}_kwargs") or settings.get(f"{key}_config") or {}
            part = "bias" if match["part"] == "bias" else "weight"
            initializers[match["layer"], part] = functools.partial(find_initializer(key, value), **options)
        else:
            stack = "new" if new_stack else "old"
            warn(f"The model setting {key} has no effect on PPO's {stack} API stack, here or in RLlib.")
    return initializers


def find_initializer(key: str, value: Any) -> Callable[..., Any]:
    """Return the function that a setting gives, itself or by its name in `torch.nn.init`."""
    if callable(value):
        return value
    functions = vars(import_extra("torch", "torch", key).nn.init)
    names = [name for name in functions if name.endswith("_") and not name.startswith("_")]
    if str(value).lower() not in names:
        raise ConfigError(f"{key} is {brief(value)}, which torch.nn.init lacks. {suggest(value, names)}")
    return functions[value.lower()]


def get_initializer_fn(name: Any, framework: str = "torch") -> Any:
    """Return the function that fills a tensor, from its name in `torch.nn.init`. None stays None."""
    return name and find_initializer("The initialiser", name)


def initialize(model: Any, initializers: Initializers) -> None:
    """Fill the parameters of a stock torch model."""
    import torch

    layers = {
        "conv": [layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)],
        "lstm": [layer for layer in model.modules() if isinstance(layer, torch.nn.LSTM)],
        # An LSTM wraps the model that has these.
        "fcnet": getattr(model, "wrapped", model).fcnet_layers(),
    }
    with torch.no_grad():
        for (layer_type, part), fill in initializers.items():
            for layer in layers[layer_type]:
                for name, parameter in layer.named_parameters():
                    if part in name:
                        fill(parameter)

"""What the old gym, and programs of its time, need from NumPy 1."""

import sys
from typing import Any

import numpy as np

# Each of these was only a second name for something that NumPy 2 still has.
_DROPPED_ALIASES = {
    "int": int,
    "float": float,
    "complex": complex,
    "str": str,
    "object": object,
    "Inf": np.inf,
    "Infinity": np.inf,
    "infty": np.inf,
    "PINF": np.inf,
    "NINF": -np.inf,
    "NaN": np.nan,
    "bool8": np.bool_,
    "float_": np.float64,
    "product": np.prod,
    "cumproduct": np.cumprod,
    "round_": np.round,
    "alltrue": np.all,
    "sometrue": np.any,
}


def restore_names() -> None:
    """Give NumPy back the aliases that it has dropped, in this process."""
    for name, value in _DROPPED_ALIASES.items():
        vars(np).setdefault(name, value)


def reduce_generator(generator: Any) -> Any:
    """Serve as `__reduce__` for a subclass of NumPy's `Generator`, whose own method would lose the subclass."""
    return type(generator), (generator.bit_generator,)


def mend_gym(*_: object) -> None:
    """If the old gym has been imported, let its envs step and be copied. As released, it needs NumPy 1 for both.

    Any arguments are ignored, so that this can serve as an import hook.
    """
    if "gym" not in sys.modules:
        return
    restore_names()

    seeding_module = sys.modules.get("gym.utils.seeding")
    generator_class = getattr(seeding_module, "RandomNumberGenerator", None)
    # In gym 0.26 this is NumPy's own class, which needs no mending.
    if generator_class is not None and generator_class is not np.random.Generator:
        generator_class.__reduce__ = reduce_generator

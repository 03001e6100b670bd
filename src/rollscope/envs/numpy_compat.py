"""What the old gym, and programs of its time, need from NumPy 1."""

import sys
from typing import Any

import numpy as np

# Each was only a second name for something that NumPy still has.
_DROPPED = {
    **{kind.__name__: kind for kind in (int, float, complex, str, object)},
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), np.inf),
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
    for name, value in _DROPPED.items():
        vars(np).setdefault(name, value)


def reduce_generator(generator: Any) -> Any:
    """A `__reduce__` for subclasses of NumPy's generator, whose own would lose the subclass."""
    return type(generator), (generator.bit_generator,)


def mend_gym(*_: Any) -> None:
    """If the old gym has been imported, let its envs step and be copied. As released, it needs NumPy 1 for both."""
    if "gym" not in sys.modules:
        return
    restore_names()
    generator = getattr(sys.modules.get("gym.utils.seeding"), "RandomNumberGenerator", np.random.Generator)
    if generator is not np.random.Generator:
        generator.__reduce__ = reduce_generator  # type: ignore[method-assign]

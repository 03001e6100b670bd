"""Finding what a user's function reads besides its arguments, to tell whether it can have changed its answers."""

import sys
import types
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rollscope.storage.trust import is_installed

_IMMUTABLE = (type(None), bool, int, float, str, bytes, np.generic)
_MAX_ARRAY_SIZE = 10_000


class _MayChangeUnseen(Exception):
    """The function reads something whose changes could not be noticed, such as an object of the user's."""


def outside_inputs(function: object) -> list[object] | None:
    """Return the present values of the globals, closures and defaults that a function and its helpers read.

    Two lists are equal if none of those has changed in between. None means that this cannot be told. Installed
    packages are taken to stay as they are.
    """
    try:
        return list(_values_in(function, seen=set()))
    except (_MayChangeUnseen, RecursionError):
        return None


def _values_in(value: object, seen: set[int]) -> Iterator[object]:
    """Yield comparable copies of everything in a value."""
    if isinstance(value, _IMMUTABLE):
        yield repr(value)
    elif isinstance(value, np.ndarray) and value.size <= _MAX_ARRAY_SIZE and not value.dtype.hasobject:
        yield value.shape, value.tobytes()
    elif type(value) is tuple or type(value) is list or type(value) is dict:
        yield len(value)
        for item in value.items() if isinstance(value, dict) else value:
            yield from _values_in(item, seen)
    elif _is_installed_code(value):
        yield id(value)
    elif isinstance(value, types.FunctionType):
        yield value.__code__
        if id(value) not in seen:
            seen.add(id(value))
            yield from _values_in(_read_by(value), seen)
    else:
        raise _MayChangeUnseen


def _read_by(function: types.FunctionType) -> list[object]:
    """Return the values that a function's own code can reach by name."""
    values: list[object] = [function.__defaults__, function.__kwdefaults__, vars(function)]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    for name in _names_in(function.__code__):
        if name in function.__globals__:
            values.append(function.__globals__[name])
        elif name in sys.modules:
            # It may be imported inside the function.
            values.append(sys.modules[name])
    return values


def _names_in(code: types.CodeType) -> Iterator[str]:
    """Yield the global and attribute names in some code, with those of the lambdas and comprehensions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_installed_code(value: object) -> bool:
    """Say whether a value is a module, class or function of Python or of an installed package."""
    if isinstance(value, np.ufunc):
        return True
    if isinstance(value, types.ModuleType):
        module_name = value.__name__
    elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        module_name = value.__module__ or ""
    else:
        return False
    if module_name.partition(".")[0] in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return file is not None and is_installed(Path(file).resolve())

"""The bytes of `params.pkl`: a config as a pickle that holds no secret.

cloudpickle embeds the classes and functions of a script, with the values of all the globals that they read. Any of
those could be a secret, so here they are looked up by name in the program that loads the pickle.
"""

import importlib
import io
import pkgutil
import sys
import types
from collections.abc import Mapping
from typing import Any

from rollscope.ipc import pickling
from rollscope.rllib.algorithm.public_pickles import CallOnLoad, Reduction, public_reduction
from rollscope.rllib.config.secret_settings import without_secrets
from rollscope.rllib.names import PACKAGE
from rollscope.utils.redaction import HIDDEN


def dumps(settings: Mapping[str, Any]) -> bytes:
    """Pickle a config's dict. Raises what `pickle` does for a value that cannot be pickled."""
    buffer = io.BytesIO()
    _ParamsPickler(buffer, protocol=5).dump(_hide_secrets(settings))
    return buffer.getvalue()


class _ParamsPickler(pickling.Pickler):
    """Embeds only code that has no name to be found by, such as a lambda, and that without its globals' values."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            # The base class would rebuild it through one of its own internal functions.
            return NotImplemented
        reduction = public_reduction(value) or super().reducer_override(value)
        is_embedded_code = isinstance(value, type | types.FunctionType) and _has_state(reduction)
        if not is_embedded_code:
            return reduction
        if _is_found_by_name(value):
            return _by_name(value.__module__, value.__qualname__).__reduce__()
        make, arguments, (attributes, special_attributes), *rest = reduction
        if isinstance(value, types.FunctionType):
            special_attributes = _function_state(value, special_attributes)
        return make, arguments, (_hide_secrets(attributes), special_attributes), *rest


def _has_state(reduction: Reduction | types.NotImplementedType) -> bool:
    return isinstance(reduction, tuple) and len(reduction) > 2


def _is_found_by_name(code: type | types.FunctionType) -> bool:
    found: object = sys.modules.get(code.__module__)
    for name in code.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is code


def _by_name(module: str, name: str) -> CallOnLoad:
    """Return what loads as a module's global. A program that lacks it gets a text, and can read the other settings."""
    if "." in name:
        return CallOnLoad(pkgutil.resolve_name, f"{module}:{name}")
    if_missing = f"<{name}, which params.pkl holds by name only. Define it before you load the file>"
    return CallOnLoad(getattr, CallOnLoad(importlib.import_module, module), name, if_missing)


def _function_state(function: types.FunctionType, state: Mapping[str, Any]) -> dict[str, Any]:
    """Return cloudpickle's state of a function, with its globals by name and the secrets in its variables hidden."""
    code = function.__code__
    changes: dict[str, Any] = {"__globals__": _globals_by_name(function, state["__globals__"])}
    if function.__closure__:
        cells = zip(code.co_freevars, function.__closure__, strict=True)
        changes["__closure__"] = tuple(_cell_without_secret(name, cell) for name, cell in cells)
    if function.__defaults__:
        names = code.co_varnames[: code.co_argcount][-len(function.__defaults__) :]
        defaults = dict(zip(names, function.__defaults__, strict=True))
        changes["__defaults__"] = tuple(_hide_secrets(defaults).values())
    if function.__kwdefaults__:
        changes["__kwdefaults__"] = _hide_secrets(function.__kwdefaults__)
    return {**state, **changes}


def _globals_by_name(function: types.FunctionType, used_globals: Mapping[str, object]) -> dict[str, object]:
    # `functools.wraps` changes a function's `__module__`, but not where its globals are.
    module = function.__globals__.get("__name__", "__main__")
    if module.startswith(f"{PACKAGE}."):
        return dict(used_globals)
    stored: dict[str, object] = {}
    for name, value in used_globals.items():
        is_code = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType | types.ModuleType)
        # A built-in method would take its object along.
        is_method = not isinstance(getattr(value, "__self__", None) if is_code else None, types.ModuleType | None)
        stored[name] = value if is_code and not is_method else _by_name(module, name)
    return stored


def _cell_without_secret(name: str, cell: types.CellType) -> types.CellType:
    try:
        value = cell.cell_contents
    except ValueError:
        # The variable has not been assigned yet.
        return cell
    shareable = _hide_secrets({name: value})[name]
    return cell if shareable is value else types.CellType(shareable)


def _hide_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    return without_secrets(dict(values), lambda place, value: HIDDEN)

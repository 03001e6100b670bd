"""Giving a job's process the code that only its caller has: that of its script, and the envs that it has registered.

Such code reaches another process by value. There it must also be found by its name, so that a run records it as it
would have in the caller, and so that a run which names it can be scored.
"""

import json
import re
import sys
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium

from rollscope.envs.registry import pack_registry, register_missing
from rollscope.ipc.pickling import is_importable
from rollscope.utils.imports import reference_to

# A stored `module:name` or `file.py:name`, as JSON writes it.
_REFERENCE = re.compile(r'"([^"]+):(\w+)[\w.]*"')
_MAIN = "__main__"


class _Module(NamedTuple):
    name: str
    file: str
    members: dict[str, object]


class CallersCode:
    """The classes and functions that some settings name and that no other process could import."""

    def __init__(self, encoded_settings: Mapping[str, Any]) -> None:
        self._registry = pack_registry() if _has_own_envs() else ()
        self._modules: dict[str, _Module] = {}
        for source, name in _REFERENCE.findall(json.dumps(encoded_settings, default=str)):
            module = _module_only_here(json.loads(f'"{source}"'), name)
            if module is not None and hasattr(module, name):
                sent = self._modules.setdefault(module.__name__, _Module(module.__name__, str(module.__file__), {}))
                sent.members[name] = getattr(module, name)

    def adopt(self) -> None:
        """In the job's process: put the code where the caller has it."""
        register_missing(self._registry)
        for name, file, members in self._modules.values():
            module = sys.modules.setdefault(name, types.ModuleType(name))
            vars(module).update(members, __file__=file)


def _has_own_envs() -> bool:
    return any(not str(spec.entry_point).startswith("gymnasium.") for spec in gymnasium.registry.values())


def _module_only_here(source: str, name: str) -> types.ModuleType | None:
    """Return the module that a reference starts with, if it is this process's script or cannot be imported."""
    main = sys.modules[_MAIN]
    if hasattr(main, "__file__") and hasattr(main, name) and reference_to(getattr(main, name)) == f"{source}:{name}":
        return main
    module = sys.modules.get(source)
    return module if hasattr(module, "__file__") and source != _MAIN and not is_importable(source) else None

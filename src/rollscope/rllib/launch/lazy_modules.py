"""Modules that exist only as tables of names, and changes to real modules at the moment they are imported."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from rollscope.rllib.names import load


class TableModule(ModuleType):
    """A module whose names are loaded when first used. A name may also be one of its sub-modules."""

    def __getattr__(self, name: str) -> Any:
        table = FINDER.tables.get(self.__name__, {})
        if name == "__all__" and table:
            return [*(table.keys() - {"*"}), *(getattr(load(table["*"]), name, ()) if "*" in table else ())]
        if name.startswith("__") and name not in table:
            raise AttributeError(name)
        value = self._look_up(name)
        vars(self)[name] = value
        return value

    def __reduce__(self) -> Any:
        return importlib.import_module, (self.__name__,)

    def _look_up(self, name: str) -> Any:
        table = FINDER.tables[self.__name__]
        if name in table:
            return load(table[name])
        if f"{self.__name__}.{name}" in FINDER.tables:
            return importlib.import_module(f"{self.__name__}.{name}")
        if "*" in table and hasattr(load(table["*"]), name):
            return getattr(load(table["*"]), name)
        raise AttributeError(f"rollscope supplies {self.__name__}, and it has no {name!r}")


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        # By module: its names, with "*" for a module that has the rest.
        self.tables: dict[str, Mapping[str, str]] = {}
        # Says which class makes a module that no table lists.
        self.claim: Callable[[str], type[ModuleType] | None] = lambda name: None
        self.patches: dict[str, Callable[[Any], None]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in self.tables or self.claim(name):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        if name not in self.patches:
            return None
        patch = self.patches.pop(name)
        spec = importlib.util.find_spec(name)
        self.patches[name] = patch
        if spec and spec.loader:
            spec.loader = _Patching(spec.loader, patch)
        return spec

    def create_module(self, spec: Any) -> ModuleType:
        return (TableModule if spec.name in self.tables else self.claim(spec.name) or ModuleType)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _Patching(importlib.abc.Loader):
    def __init__(self, loader: Any, patch: Callable[[Any], None]) -> None:
        self._loader = loader
        self._patch = patch

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)


FINDER = _Finder()


def when_imported(name: str, patch: Callable[[Any], None]) -> None:
    """Call `patch(module)` right after a module is imported, or now if it has been."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        FINDER.patches[name] = patch

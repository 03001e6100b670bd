"""Modules that exist only as tables of names, and changes to real modules at the moment they are imported."""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rollscope.rllib.names import load

# A module's names, each with the reference that `load` takes. Under FALLBACK is a module that has all other names.
NameTable = Mapping[str, str]
FALLBACK = "*"
# Takes a module that has just been imported, and changes it.
Patch = Callable[[Any], None]


class TableModule(ModuleType):
    """A module whose names are loaded when first used. A name may also be one of its sub-modules."""

    def __getattr__(self, name: str) -> Any:
        table = FINDER.tables.get(self.__name__, {})
        if name == "__all__" and table:
            return _all_names(table)
        if name.startswith("__") and name not in table:
            raise AttributeError(name)
        value = self._look_up(name)
        vars(self)[name] = value
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)

    def _look_up(self, name: str) -> Any:
        table = FINDER.tables[self.__name__]
        if name in table:
            return load(table[name])
        submodule = f"{self.__name__}.{name}"
        if submodule in FINDER.tables:
            return importlib.import_module(submodule)
        if FALLBACK in table:
            fallback = load(table[FALLBACK])
            if hasattr(fallback, name):
                return getattr(fallback, name)
        raise AttributeError(f"rollscope supplies {self.__name__}, and it has no {name!r}")


def _all_names(table: NameTable) -> list[str]:
    """Return what `import *` binds."""
    names = [name for name in table if name != FALLBACK]
    if FALLBACK in table:
        names += getattr(load(table[FALLBACK]), "__all__", ())
    return names


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Supplies the modules that rollscope stands in for, and patches real ones."""

    def __init__(self) -> None:
        # By module name.
        self.tables: dict[str, NameTable] = {}
        self.patches: dict[str, Patch] = {}
        # Returns the class of a module that has no table, or None to leave that module to other finders.
        self.class_for_module: Callable[[str], type[ModuleType] | None] = lambda name: None

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name in self.tables or self.class_for_module(name):
            return ModuleSpec(name, self, is_package=True)
        if name not in self.patches:
            return None
        # Without its patch, this finder passes the search on to the others.
        patch = self.patches.pop(name)
        spec = importlib.util.find_spec(name)
        self.patches[name] = patch
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec.loader, patch)
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if spec.name in self.tables:
            return TableModule(spec.name)
        module_class = self.class_for_module(spec.name) or ModuleType
        return module_class(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing, since a supplied module has no code."""


class _PatchingLoader(importlib.abc.Loader):
    """Runs a real module with its own loader, and then patches it."""

    def __init__(self, loader: importlib.abc.Loader, patch: Patch) -> None:
        self._loader = loader
        self._patch = patch

    def exec_module(self, module: Any) -> None:
        module.__loader__ = self._loader
        module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)


FINDER = _Finder()


def when_imported(name: str, patch: Patch) -> None:
    """Call `patch(module)` right after a module is imported, or now if it has been."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        FINDER.patches[name] = patch

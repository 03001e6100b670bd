"""Code named by a string, `module:name` or `file.py:name`: finding it, and naming it for a later process."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rollscope.errors import ConfigError, suggest

_FILE_MODULES: dict[str, Path] = {}
# Folders that a saved run imported from. They are searched only for a module that is not found elsewhere.
_ROOTS: dict[str, None] = {}
# Folders of another machine, each with its copy on this one.
_COPIES: dict[Path, Path] = {}


class _ProjectFinder:
    """Imports from the folders of the user's files, after every other place. It leaves `sys.path` as it is."""

    def __init__(self) -> None:
        self.folders: list[str] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None:
            return None
        spec = PathFinder.find_spec(name, self.folders)
        if spec is not None and spec.origin is None:
            # A package with no __init__.py would otherwise be sought again on sys.path, and lose its folder.
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return spec


_FINDER = _ProjectFinder()


class CodeNotFound(ConfigError):
    """The file or module that a string names is not on this machine."""


@dataclass(frozen=True)
class Missing:
    """Stands for code or data that a run recorded by name only."""

    name: str


def resolve(value: Any) -> Any:
    """Return the object that a string names, or `value` itself if it is no string."""
    if not isinstance(value, str):
        return value
    source, _, name = value.strip().rpartition(":")
    if not source or not name:
        raise ConfigError(f"{value!r} does not name code. Write module:name or file.py:name.")
    found: Any = _load_file(Path(source)) if source.endswith(".py") else _load_module(source)
    for part in name.split("."):
        if not hasattr(found, part):
            known = [each for each in dir(found) if not each.startswith("_")]
            raise ConfigError(f"{source} has no {part!r}. {suggest(part, known)}")
        found = getattr(found, part)
    return found


def import_from(folder: str) -> None:
    """Let the modules in a folder be imported by their names, unless others have those names."""
    # The latest comes first, since an earlier folder may be another project's.
    _FINDER.folders = [folder, *(each for each in _FINDER.folders if each != folder)]
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)


def search_path() -> list[str]:
    """Return every folder that this process imports from, as the `sys.path` of a process that it starts."""
    return [*map(str, sys.path), *(folder for folder in _FINDER.folders if folder not in sys.path)]


def roots() -> list[str]:
    """Return the folders from which this process imports code that is not installed."""
    own = [str(Path(sys.path[0]).resolve()), str(Path.cwd())]
    return list(dict.fromkeys([*own, *(root for root in _ROOTS if root in search_path())]))


def add_roots(folders: Iterable[str]) -> None:
    """Remember another process's `roots`."""
    _ROOTS.update(dict.fromkeys(folders))


def add_copy(folder: str, copy: str) -> None:
    """Let a file that is named inside another machine's folder be found in this machine's copy of it."""
    _COPIES[Path(folder)] = Path(copy)


def absolute(reference: str) -> str:
    """Return the reference with its file's path, if it has one, made independent of the working folder."""
    source, _, name = reference.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{name}" if source.endswith(".py") else reference


def reference_to(code: Any) -> str | Missing:
    """Return a string that `resolve` turns back into `code` in another process, if there is one."""
    if isinstance(code, str):
        return absolute(code)
    if isinstance(code, Missing):
        return code
    name = getattr(code, "__qualname__", None)
    module = sys.modules.get(getattr(code, "__module__", None) or "")
    if name is None or module is None:
        return Missing(name or f"{type(code).__qualname__} object")
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is not code:
        return Missing(name)
    package = sys.modules[__name__.partition(".")[0]]
    if module.__name__.startswith(f"{package.__name__}.") and name in package.__all__:
        # A run outlives the layout of this package, so it records the public name.
        return f"{package.__name__}:{name}"
    if module.__name__ in _FILE_MODULES:
        return f"{_FILE_MODULES[module.__name__]}:{name}"
    file = Path(getattr(module, "__file__", None) or "")
    if module.__name__ == "__main__":
        return f"{file.resolve()}:{name}" if _safe_to_import(file, name) else Missing(name)
    if file.stem == module.__name__ and "site-packages" not in file.parts:
        return f"{file.resolve()}:{name}"
    return f"{module.__name__}:{name}"


def named_arguments(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the offered arguments that the function names."""
    return {name: offered[name] for name in parameters(function) if name in offered}


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return a callable's parameters, or none if it hides them, as compiled code does."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def _safe_to_import(script: Path, name: str) -> bool:
    """Say whether a script defines `name` at its top level and keeps its work behind a `__main__` guard."""
    try:
        body = ast.parse(script.read_bytes()).body
    except (OSError, SyntaxError):
        return False
    guarded = any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in body)
    return guarded and any(getattr(node, "name", None) == name.partition(".")[0] for node in body)


def _load_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        top = name.partition(".")[0]
        for root in _ROOTS:
            if root not in search_path() and (Path(root, top).is_dir() or Path(root, f"{top}.py").is_file()):
                import_from(root)
                return _load_module(name)
        raise CodeNotFound(
            f"There is no module {name!r}. Install it, put its folder on PYTHONPATH, or write path/to/file.py:name."
        ) from None


def _load_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    for folder, copy in _COPIES.items():
        if not path.is_file() and path.is_relative_to(folder):
            path = (copy / path.relative_to(folder)).resolve()
    if not path.is_file():
        cure = "If it has moved, give its new path in each setting that names it."
        near = suggest(path.name, (each.name for each in path.parent.glob("*.py")), otherwise=cure)
        raise CodeNotFound(f"There is no file {path}. {near}")
    # The file may import its neighbours, and worker processes find it by the same route.
    import_from(str(path.parent))
    importlib.invalidate_caches()
    if path.stem.isidentifier() and path.stem != "__main__":
        found = sys.modules[path.stem].__spec__ if path.stem in sys.modules else importlib.util.find_spec(path.stem)
        if found and found.origin and Path(found.origin).resolve() == path:
            _FILE_MODULES[path.stem] = path
            return importlib.import_module(path.stem)
    return _load_under_private_name(path)


def _load_under_private_name(path: Path) -> ModuleType:
    """Load a file whose own name is taken or is no identifier. Workers cannot import it, so it travels by value."""
    name = f"_rollscope_file_{hashlib.sha1(bytes(path)).hexdigest()[:10]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        _FILE_MODULES[name] = path
    return sys.modules[name]

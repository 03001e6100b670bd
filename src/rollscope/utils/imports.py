"""References to code, written `module:name` or `file.py:name`.

`resolve` turns a reference into the object that it names, and `reference_to` names an object for a later process.
"""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rollscope.errors import ConfigError, suggest

_PACKAGE = "rollscope"

# The file of each module that was loaded through a `file.py:name` reference, by the module's name.
_FILE_MODULES: dict[str, Path] = {}
# Folders that a saved run imported from. They are searched only for a module that is not found elsewhere.
_SAVED_ROOTS: list[str] = []
# Folders of another machine, each with its copy on this one.
_LOCAL_COPIES: dict[Path, Path] = {}


class CodeNotFound(ConfigError):
    """The file or module that a reference names is not on this machine."""


@dataclass(frozen=True)
class Missing:
    """A placeholder for code or data that a run recorded by name only."""

    name: str


class _ProjectFinder:
    """Imports from the folders of the user's files, after every other place. It leaves `sys.path` as it is."""

    def __init__(self) -> None:
        self.folders: list[str] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:
            # A submodule, which is found through its package.
            return None
        spec = PathFinder.find_spec(name, self.folders)
        if spec is not None and spec.origin is None:
            # A package with no __init__.py would otherwise be sought again on sys.path, and lose its folder.
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return spec


_FINDER = _ProjectFinder()


def import_from(folder: str) -> None:
    """Let the modules in a folder be imported by their names, unless other modules have those names."""
    # The latest comes first, since an earlier folder may be another project's.
    earlier = [other for other in _FINDER.folders if other != folder]
    _FINDER.folders = [folder, *earlier]
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)


def search_path() -> list[str]:
    """Return every folder that this process imports from, as the `sys.path` of a process that it starts."""
    project_folders = [folder for folder in _FINDER.folders if folder not in sys.path]
    return [str(entry) for entry in sys.path] + project_folders


def import_roots() -> list[str]:
    """Return the folders from which this process imports code that is not installed, each once."""
    script_folder = str(Path(sys.path[0]).resolve())
    saved_roots_in_use = [root for root in _SAVED_ROOTS if root in search_path()]
    return list(dict.fromkeys([script_folder, str(Path.cwd()), *saved_roots_in_use]))


def add_import_roots(folders: Iterable[str]) -> None:
    """Remember another process's `import_roots`, as the last places in which to look for a module."""
    for folder in folders:
        if folder not in _SAVED_ROOTS:
            _SAVED_ROOTS.append(folder)


def add_local_copy(folder: str, copy: str) -> None:
    """Say that `copy` is this machine's copy of another machine's `folder`, for references to files inside it."""
    _LOCAL_COPIES[Path(folder)] = Path(copy)


def resolve(value: Any) -> Any:
    """Return the object that a reference names, or `value` itself if it is no string.

    Raises:
        CodeNotFound: The module or file does not exist.
        ConfigError: The string is no reference, or its module lacks the name.
    """
    if not isinstance(value, str):
        return value
    source, _, name = value.strip().rpartition(":")
    # A name that starts with a slash is the rest of a path, after the colon of a Windows drive.
    if not source or not name or name.startswith(("\\", "/")):
        raise ConfigError(f"{value!r} does not name code. Write module:name or file.py:name.")
    target = _load_file(Path(source)) if source.endswith(".py") else _load_module(source)
    for attribute in name.split("."):
        if not hasattr(target, attribute):
            public_names = [known for known in dir(target) if not known.startswith("_")]
            raise ConfigError(f"{source} has no {attribute!r}. {suggest(attribute, public_names)}")
        target = getattr(target, attribute)
    return target


def _load_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            # The module exists, but one of its own imports does not.
            raise
        root = _unused_root_with(name.partition(".")[0])
        if root is None:
            raise CodeNotFound(
                f"There is no module {name!r}. Install it, put its folder on PYTHONPATH, or write path/to/file.py:name."
            ) from None
        import_from(root)
        return _load_module(name)


def _unused_root_with(package: str) -> str | None:
    """Return a saved run's folder that holds this top-level module and is not yet imported from."""
    for root in _SAVED_ROOTS:
        if root in search_path():
            continue
        if Path(root, package).is_dir() or Path(root, f"{package}.py").is_file():
            return root
    return None


def _load_file(path: Path) -> ModuleType:
    path = _find_file(path)
    # The file may import its neighbours, and worker processes find it by the same route.
    import_from(str(path.parent))
    importlib.invalidate_caches()
    if not _is_importable_by_name(path):
        return _load_under_private_name(path)
    _FILE_MODULES[path.stem] = path
    return importlib.import_module(path.stem)


def _find_file(path: Path) -> Path:
    """Return the full path of a file, or of this machine's copy of it."""
    path = path.expanduser().resolve()
    for folder, copy in _LOCAL_COPIES.items():
        if not path.is_file() and path.is_relative_to(folder):
            path = (copy / path.relative_to(folder)).resolve()
    if not path.is_file():
        neighbours = [file.name for file in path.parent.glob("*.py")]
        if_moved = "If it has moved, give its new path in each setting that names it."
        raise CodeNotFound(f"There is no file {path}. {suggest(path.name, neighbours, otherwise=if_moved)}")
    return path


def _is_importable_by_name(path: Path) -> bool:
    """Say whether importing the file's name would give this very file."""
    name = path.stem
    if not name.isidentifier() or name == "__main__":
        return False
    spec = sys.modules[name].__spec__ if name in sys.modules else importlib.util.find_spec(name)
    if spec is None or not spec.origin:
        return False
    return Path(spec.origin).resolve() == path


def _load_under_private_name(path: Path) -> ModuleType:
    """Load a file whose name is taken or is no identifier. Workers cannot import it, so it is pickled by value."""
    name = f"_rollscope_file_{hashlib.sha1(bytes(path)).hexdigest()[:10]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    _FILE_MODULES[name] = path
    return sys.modules[name]


def reference_to(code: object) -> str | Missing:
    """Return a reference that `resolve` turns back into `code` in another process.

    `code` is usually a class or a function. It may be a reference already, whose path is then made absolute.
    What no reference can name, such as a lambda or an instance, gives a `Missing`.
    """
    if isinstance(code, str):
        return _with_absolute_path(code)
    if isinstance(code, Missing):
        return code
    name = getattr(code, "__qualname__", None)
    module = sys.modules.get(getattr(code, "__module__", None) or "")
    if name is None or module is None:
        return Missing(name or f"{type(code).__qualname__} object")
    if _look_up(module, name) is not code:
        return _reference_to_env_maker(code) or Missing(name)
    source = _source_of(module, name)
    if source is None:
        return Missing(name)
    return f"{source}:{name}"


def _reference_to_env_maker(code: object) -> str | None:
    """Find an installed module's `env` or `parallel_env`. PettingZoo makes these inside functions, with no name."""
    references = []
    for module_name, module in list(sys.modules.items()):
        # Unlike getattr, this wakes no lazy module.
        members = vars(module) if type(module) is ModuleType else {}
        for name in ("env", "parallel_env"):
            if members.get(name) is code and "site-packages" in Path(members.get("__file__") or "").parts:
                references.append(f"{module_name}:{name}")
    # The shortest is the public one, such as `mpe2.simple_spread_v4`.
    return min(references, key=len, default=None)


def _with_absolute_path(reference: str) -> str:
    source, _, name = reference.rpartition(":")
    if not source.endswith(".py"):
        return reference
    return f"{Path(source).expanduser().resolve()}:{name}"


def _look_up(module: ModuleType, dotted_name: str) -> object:
    """Return what a module has under a dotted name, or None."""
    target: object = module
    for attribute in dotted_name.split("."):
        target = getattr(target, attribute, None)
    return target


def _source_of(module: ModuleType, name: str) -> str | Path | None:
    """Return the module name or the file from which a later process can load `name`, or None if it cannot."""
    # The RLlib front has classes of the same names as some public ones, such as PPOConfig.
    is_ours = module.__name__.startswith(f"{_PACKAGE}.")
    if is_ours and _look_up(sys.modules[_PACKAGE], name) is _look_up(module, name) and "." not in name:
        # A run outlives the layout of this package, so it records the public name.
        return _PACKAGE
    if module.__name__ in _FILE_MODULES:
        return _FILE_MODULES[module.__name__]
    file = Path(getattr(module, "__file__", None) or "")
    if module.__name__ == "__main__":
        return file.resolve() if _is_safe_to_import(file, name) else None
    is_users_lone_file = file.stem == module.__name__ and "site-packages" not in file.parts
    return file.resolve() if is_users_lone_file else module.__name__


def _is_safe_to_import(script: Path, name: str) -> bool:
    """Say whether a script defines `name` at its top level and keeps its work under `if __name__ == "__main__"`."""
    try:
        statements = ast.parse(script.read_bytes()).body
    except (OSError, SyntaxError):
        return False
    conditions = [ast.unparse(node.test) for node in statements if isinstance(node, ast.If)]
    has_main_check = any("__main__" in condition for condition in conditions)
    defined_names = [getattr(node, "name", None) for node in statements]
    return has_main_check and name.partition(".")[0] in defined_names


def parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """Return a callable's parameters, or none if it hides them, as compiled code does."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def named_arguments(function: Callable[..., object], offered: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the offered arguments for which the function has a parameter of that name."""
    return {name: offered[name] for name in parameters(function) if name in offered}

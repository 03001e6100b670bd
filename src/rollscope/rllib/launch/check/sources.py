"""Finding and reading a program's files, without importing any."""

import ast
import functools
import importlib.machinery
import importlib.util
import os
import site
import sys
import sysconfig
import warnings
from pathlib import Path

_PROJECT_MARKERS = (".git", "pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
# These are never a program's own, wherever they are installed.
_NEVER_LOCAL = ("ray", "rollscope")


class UnreadableError(Exception):
    """A file that Python could not load either."""

    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


def parse(file: Path) -> ast.Module:
    """Return a file's syntax tree. Its bytes are decoded as Python would, by their BOM or coding line."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise UnreadableError(f"a syntax error ({error.msg})", max(error.lineno or 1, 1)) from None
    except OSError as error:
        raise UnreadableError(f"a file that cannot be read ({error.strerror})") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UnreadableError(f"a file that Python cannot parse ({error})") from None


def shown_path(file: Path) -> str:
    """Return a path for a message: from the working folder, if it is inside that."""
    try:
        return str(file.relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(file)


@functools.cache
def _library_folders() -> list[Path]:
    paths = sysconfig.get_paths()
    folders = [paths["stdlib"], paths["purelib"], paths["platlib"], *site.getsitepackages(), site.getusersitepackages()]
    return [Path(folder).resolve() for folder in folders]


def is_library(file: Path) -> bool:
    """Say whether a file belongs to Python or to an installed package."""
    if str(file).startswith("<frozen"):
        return True
    return any(file.resolve().is_relative_to(folder) for folder in _library_folders())


def module_at(stem: Path) -> Path | None:
    """Return the file of the package or module at a path with no suffix, or the folder if it has no `__init__.py`."""
    for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
        if os.path.isfile(file):
            return file
    return stem if os.path.isdir(stem) else None


def package_folder(path: Path) -> Path | None:
    """Return the folder of the sub-modules of what `module_at` found, if that is a package."""
    if path.name == "__init__.py":
        return path.parent
    return path if path.is_dir() else None


def in_installed_ray(module: str) -> Path | None:
    """Return what `module_at` does for a module of the installed Ray."""
    ray = importlib.machinery.PathFinder.find_spec("ray")
    if ray is None or ray.origin is None:
        return None
    return module_at(Path(ray.origin).parent.joinpath(*module.split(".")[1:]))


class Project:
    """Tells a program's own top-level modules from installed ones."""

    def __init__(self, import_folder: Path) -> None:
        """Take the folder that Python would put first on the program's import path."""
        self._import_folder = import_folder
        # Programs reach these by editing `sys.path`, or through PYTHONPATH.
        folders = [Path.cwd(), *_folders_above(import_folder)]
        self._other_folders = [*folders, *(folder / "src" for folder in folders)]
        # The packages that are read even if they are installed.
        self.own_packages: set[str] = set()
        # The imports that are neither installed nor in the project.
        self.not_found: set[str] = set()

    def add_folder(self, folder: Path) -> None:
        """Also look in a folder that the program puts on `sys.path`."""
        self._other_folders.insert(0, folder)

    def find(self, name: str) -> Path | None:
        """Return the file or folder of a top-level module, or None if it is not the program's own."""
        if name in sys.builtin_module_names or (name in _NEVER_LOCAL and name not in self.own_packages):
            return None
        beside = module_at(self._import_folder / name)
        if beside is not None and beside.is_file():
            return beside
        if name in sys.stdlib_module_names or name == "__main__":
            return None
        # Only the search for a dotted name would import anything.
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return None
        if spec is not None:
            return self._own_file(spec)
        for folder in (self._import_folder, *self._other_folders):
            if found := module_at(folder / name):
                return found
        self.not_found.add(name)
        return None

    def _own_file(self, spec: importlib.machinery.ModuleSpec) -> Path | None:
        """Return where a module is, if an editable install or PYTHONPATH leads to its source."""
        places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
        if not places or (is_library(Path(places[0])) and spec.name not in self.own_packages):
            return None
        place = Path(places[0]).resolve()
        return place if place.suffix == ".py" or place.is_dir() else None


def _folders_above(folder: Path) -> list[Path]:
    """Return the folders from a script's up to its project's root, or else up to that of its outermost package."""
    chain = [folder, *folder.parents]
    for depth, candidate in enumerate(chain):
        if any(os.path.exists(candidate / marker) for marker in _PROJECT_MARKERS):
            return chain[: depth + 1]
    depth = 1
    while depth < len(chain) and os.path.isfile(chain[depth] / "__init__.py"):
        depth += 1
    return chain[: depth + 1]

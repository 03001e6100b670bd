"""Checking a whole program."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from rollscope.errors import ConfigError
from rollscope.rllib.launch.check.findings import Report
from rollscope.rllib.launch.check.sources import Project, is_library, module_at, package_folder
from rollscope.rllib.launch.check.statements import Walker
from rollscope.rllib.launch.install import install
from rollscope.utils.imports import import_from

# The walk takes several frames for each level of the program's own nesting.
_RECURSION_LIMIT = 20_000


def check_script(script: Path, arguments: Sequence[str] = ()) -> Report:
    """Return what a script and its local imports use that the front lacks.

    It calls `install()`, and runs none of the program's code.

    Args:
        script: The program's file.
        arguments: Its command line, which decides the branches that depend on its argparse flags.
    """
    script = script.resolve()
    with _apart_from(script.parent):
        return _check(script, Project(script.parent), arguments)


def check_module(name: str, arguments: Sequence[str] = ()) -> Report:
    """Do as `check_script` does, for the module that `python -m` would run."""
    with _apart_from(Path.cwd()):
        project = Project(Path.cwd())
        return _check(_main_file(name, project), project, arguments)


def _main_file(name: str, project: Project) -> Path:
    top, *parts = name.split(".")
    project.own_packages.add(top)
    path = project.find(top) if all(part.isidentifier() for part in (top, *parts)) else None
    for part in parts:
        folder = package_folder(path) if path else None
        path = module_at(folder / part) if folder else None
    if path is not None and (folder := package_folder(path)):
        path = folder / "__main__.py"
    if path is None or not path.is_file():
        raise ConfigError(f"There is no module {name!r} that `python -m` could run from this folder.")
    return path.resolve()


def _check(file: Path, project: Project, arguments: Sequence[str]) -> Report:
    install()
    walker = Walker(project, arguments)
    walker.modules.run_main(file)
    walker.finish()
    return Report(walker.uses.findings(), walker.modules.file_count, project.not_found)


@contextlib.contextmanager
def _apart_from(folder: Path) -> Iterator[None]:
    """Keep the program's folders off the import path, or the front's own imports could run a namesake in them."""
    search_path = list(sys.path)
    project_finders = [each for each in sys.meta_path if type(each).__module__ == import_from.__module__]
    recursion_limit = sys.getrecursionlimit()
    own_folders = [each for each in (folder, Path.cwd()) if not is_library(each)]
    sys.path[:] = [entry for entry in search_path if Path(entry).resolve() not in own_folders]
    sys.meta_path[:] = [each for each in sys.meta_path if each not in project_finders]
    sys.setrecursionlimit(max(recursion_limit, _RECURSION_LIMIT))
    try:
        # The front warns of settings that have no effect, which a run will do again.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        sys.path[:] = search_path
        sys.meta_path.extend(project_finders)
        sys.setrecursionlimit(recursion_limit)

"""The helpers under `ray.rllib.examples`, run from the files of the installed Ray.

They are ordinary programs: envs, modules and callbacks that import RLlib as a user's code does.
"""

import functools
import importlib.machinery
from pathlib import Path
from typing import Any

PACKAGE = "ray.rllib.examples"

# Where later releases keep what lay in each of these packages.
_MOVED = {
    "env": ("envs/classes", "envs/classes/multi_agent"),
    "models": ("_old_api_stack/models",),
    "policy": ("_old_api_stack/policy",),
    "rl_module": ("rl_modules/classes",),
    "learner": ("learners/classes",),
}

# By module: the globals of its file, from the moment that the file starts to run.
_namespaces: dict[str, dict[str, Any]] = {}


@functools.cache
def source_of(module: str) -> Path | None:
    """Return the file that the installed Ray has for a module under `ray.rllib.examples`, or None."""
    ray = importlib.machinery.PathFinder.find_spec("ray")
    if ray is None or ray.origin is None or not module.startswith(f"{PACKAGE}."):
        return None
    root = Path(ray.origin).parent / "rllib" / "examples"
    package, *rest = module.removeprefix(f"{PACKAGE}.").split(".")
    for folder in (package, *_MOVED.get(package, ())):
        stem = root.joinpath(folder, *rest)
        for file in (stem.with_suffix(".py"), stem / "__init__.py"):
            if file.is_file():
                return file
    return None


def names_of(module: str) -> dict[str, Any]:
    """Return what an example's file defines, and run it first if need be. It is empty if there is no such file."""
    file = source_of(module)
    if file is None:
        return {}
    if module not in _namespaces:
        package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        namespace = {"__name__": module, "__file__": str(file), "__package__": package}
        _namespaces[module] = namespace
        try:
            exec(compile(file.read_bytes(), str(file), "exec"), namespace)
        except BaseException:
            del _namespaces[module]
            raise
    return _namespaces[module]

"""Which code a checkpoint may name. It may have come from a stranger, and loading weights must not run theirs.

Code is trusted if it is in an installed package or in the user's own project. It is not if it lies in the run folder,
arrived together with the run, or belongs to the standard library, which can do anything with the right arguments.
"""

import importlib.util
import sys
import sysconfig
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from rollscope.errors import CheckpointError
from rollscope.utils.imports import Missing, parameters, search_path
from rollscope.utils.serialization import any_code

# Saved data may name these, as the factory of a defaultdict for one.
_HARMLESS_BUILTINS = ("bool", "int", "float", "str", "list", "tuple", "set", "dict")
# What a function that makes a network may ask for.
_NETWORK_ARGUMENTS = {"observation_space", "action_space", "inputs", "outputs"}

_NOT_A_NETWORK = "which is not a network's code"
_NOT_THE_USERS = "which lies outside your project and your installed packages"


@dataclass(frozen=True)
class TrustedCodeFinder:
    """Finds a checkpoint's code in the user's project and in installed packages, and refuses any other."""

    folder: Path
    """The run folder, or the checkpoint's own if it stands alone."""
    was_written_here: bool
    """Whether the checkpoint lies where it was first written, so that nobody has sent it."""

    def find_code(self, reference: str) -> Any:
        """Return the class or function that a string names, or `Missing`. Nothing is imported before it is checked.

        Args:
            reference: `module:name` or `file.py:name`.

        Raises:
            CheckpointError: If the code is not trusted.
        """
        source, _, name = reference.rpartition(":")
        if source == "builtins" and name in _HARMLESS_BUILTINS:
            return any_code(reference)

        by_path = source.endswith(".py")
        if not by_path and _is_standard_module_or_program(source):
            raise self._refusal(reference, _NOT_A_NETWORK)
        file = Path(source).expanduser().resolve() if by_path else _find_module_file(source)
        if file is None or not file.exists():
            return Missing(reference)
        if not _is_already_imported(file, source) and not self._is_users_own(file, by_path=by_path):
            raise self._refusal(reference, _NOT_THE_USERS)

        code = any_code(reference)
        if isinstance(code, Missing):
            return code
        # A module also holds whatever it imports, as in `numpy:os.system`.
        package = str(getattr(code, "__module__", "")).partition(".")[0]
        if package in sys.stdlib_module_names or not callable(code):
            raise self._refusal(reference, _NOT_A_NETWORK)
        return code

    def find_network(self, reference: str, *, has_arguments: bool) -> Any:
        """Return the code of `model.module`, as `find_code` does.

        That code is going to be called with the checkpoint's own arguments, if it `has_arguments`. So an installed
        function that shows no sign of making a network, such as `numpy:savetxt`, is refused too.
        """
        code = self.find_code(reference)
        if isinstance(code, Missing) or _is_torch_module(code):
            return code
        if has_arguments and _is_from_installed_package(code) and _NETWORK_ARGUMENTS.isdisjoint(parameters(code)):
            raise self._refusal(reference, _NOT_A_NETWORK)
        return code

    def _is_users_own(self, file: Path, *, by_path: bool) -> bool:
        """Say whether the user wrote or installed a file. `by_path` says that it was named as `file.py:name`."""
        if file.is_relative_to(self.folder):
            return False
        if is_installed(file):
            # A path could lead to any script that a package ships, and a run names installed code by its module.
            return not by_path
        project = _project_of(file)
        if project is None:
            # An editable install is found by a hook, and need not be on the path.
            return not by_path
        if self.was_written_here:
            return True
        # A download that was unpacked inside the project holds its run and its code in one subfolder.
        subfolder = project / file.relative_to(project).parts[0]
        return not self.folder.is_relative_to(subfolder)

    def _refusal(self, reference: str, reason: str) -> CheckpointError:
        return CheckpointError(
            f"{self.folder} names the code {reference}, {reason}, so it was not run. If you trust it, pass "
            "trust_code=True, or --trust-code in a command. Or pass your own copy, as in module=MyNetwork."
        )


def _is_standard_module_or_program(module_name: str) -> bool:
    """Say whether a module is in the standard library, or is a package's `__main__`, which runs as it is imported."""
    package, *submodules = module_name.split(".")
    return package in sys.stdlib_module_names or "__main__" in submodules


def _find_module_file(module_name: str) -> Path | None:
    """Return the file that importing a dotted name would end at, without importing its packages."""
    package, *submodules = module_name.split(".")
    if not package.isidentifier():
        return None
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:
        # The running script has no spec.
        return None
    for submodule in submodules:
        if spec is None or spec.submodule_search_locations is None:
            return None
        spec = PathFinder.find_spec(submodule, list(spec.submodule_search_locations))
    if spec is None or not spec.origin:
        return None
    return Path(spec.origin).resolve()


def _project_of(file: Path) -> Path | None:
    """Return the innermost of the working folder and the user's import folders that holds a file."""
    folders = [Path(folder).resolve() for folder in (".", *search_path())]
    projects = [folder for folder in folders if file.is_relative_to(folder) and not is_installed(folder)]
    return max(projects, key=lambda folder: len(folder.parts), default=None)


def _file_of_imported(module_name: str) -> Path | None:
    """Return the file of a module that has been imported, or None if it has not been, or has no file."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return Path(file).resolve() if file else None


def _is_already_imported(file: Path, module_name: str) -> bool:
    """Say whether a file of the user's has already been run in this process."""
    if is_installed(file):
        return False
    return any(_file_of_imported(name) == file for name in (module_name, file.stem, "__main__"))


def _is_torch_module(code: object) -> bool:
    """Say whether code is a torch module, or the class of one. It cannot be unless torch has been imported."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    code_class = code if isinstance(code, type) else type(code)
    return issubclass(code_class, torch.nn.Module)


def _is_from_installed_package(code: object) -> bool:
    """Say whether code comes from an installed package. Code with no file, such as compiled code, is taken to."""
    file = _file_of_imported(getattr(code, "__module__", ""))
    return file is None or is_installed(file)


def is_installed(path: Path) -> bool:
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        return True
    standard_library = Path(sysconfig.get_path("stdlib")).resolve()
    return path.is_relative_to(standard_library)

"""Which code a checkpoint may name. It may have come from a stranger, and loading weights must not run theirs."""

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

# What a function that makes a network may ask for.
_NETWORK_ARGUMENTS = {"observation_space", "action_space", "inputs", "outputs"}


@dataclass(frozen=True)
class Trust:
    """Finds code in the user's project and in installed packages, and refuses any other."""

    folder: Path
    """The run folder, or the checkpoint's own if it stands alone."""
    was_written_here: bool
    """Whether the checkpoint lies where it was first written, so that nobody has sent it."""

    def find_code(self, reference: str) -> Any:
        """Return the class or function that a string names, or `Missing`. Nothing is imported before it is checked."""
        source, _, name = reference.rpartition(":")
        top, *inner = source.split(".")
        if source.endswith(".py"):
            file = Path(source).expanduser().resolve()
        elif source == "builtins" and name in ("bool", "int", "float", "str", "list", "tuple", "set", "dict"):
            return any_code(reference)
        elif top in sys.stdlib_module_names or "__main__" in inner:
            raise self._refusal(reference, "which is not a network's code")
        elif (found := _module_file(top, inner)) is not None:
            file = found
        else:
            return Missing(reference)
        if not file.exists():
            return Missing(reference)
        if not (_is_imported(file, source) or self._is_users_own(file, by_path=source.endswith(".py"))):
            raise self._refusal(reference, "which lies outside your project and your installed packages")
        code = any_code(reference)
        # A module also holds whatever it imports, as in `numpy:os.system`.
        owner = str(getattr(code, "__module__", "")).partition(".")[0]
        if not isinstance(code, Missing) and (owner in sys.stdlib_module_names or not callable(code)):
            raise self._refusal(reference, "which is not a network's code")
        return code

    def find_module(self, reference: str, has_arguments: bool) -> Any:
        """Do the same for `model.module`, which is going to be called with the checkpoint's own arguments."""
        code = self.find_code(reference)
        torch = sys.modules.get("torch")
        kind = code if isinstance(code, type) else type(code)
        if isinstance(code, Missing) or (torch and issubclass(kind, torch.nn.Module)):
            return code
        home = getattr(sys.modules.get(getattr(code, "__module__", "")), "__file__", None)
        is_installed = home is None or _is_installed(Path(home).resolve())
        if is_installed and has_arguments and not _NETWORK_ARGUMENTS & parameters(code).keys():
            raise self._refusal(reference, "which is not a network's code")
        return code

    def _is_users_own(self, file: Path, *, by_path: bool) -> bool:
        if file.is_relative_to(self.folder):
            return False
        if _is_installed(file):
            return not by_path
        projects = [Path(folder).resolve() for folder in (".", *search_path())]
        projects = [folder for folder in projects if file.is_relative_to(folder) and not _is_installed(folder)]
        if not projects:
            # An editable install is found by a hook, and need not be on the path.
            return not by_path
        innermost = max(projects, key=lambda folder: len(folder.parts))
        # A download that was unpacked inside the project holds its run and its code in one subfolder.
        subfolder = innermost / file.relative_to(innermost).parts[0]
        return self.was_written_here or not self.folder.is_relative_to(subfolder)

    def _refusal(self, reference: str, reason: str) -> CheckpointError:
        return CheckpointError(
            f"{self.folder} names the code {reference}, {reason}, so it was not run. If you trust it, pass "
            "trust_code=True, or --trust-code in a command. Or pass your own copy, as in module=MyNetwork."
        )


def _module_file(top: str, inner: list[str]) -> Path | None:
    """Return the file that importing a dotted name would end at, without importing its packages."""
    try:
        spec = importlib.util.find_spec(top) if top.isidentifier() else None
    except ValueError:
        # The running script has no spec.
        return None
    for part in inner:
        if spec is None or spec.submodule_search_locations is None:
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _is_imported(file: Path, module_name: str) -> bool:
    """Say whether a file of the user's has already been run in this process."""
    files = [getattr(sys.modules.get(name), "__file__", None) for name in (module_name, file.stem, "__main__")]
    return not _is_installed(file) and any(each and Path(each).resolve() == file for each in files)


def _is_installed(path: Path) -> bool:
    standard_library = Path(sysconfig.get_path("stdlib")).resolve()
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(standard_library)

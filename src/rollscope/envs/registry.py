"""Finding envs by id, also in processes where the script that registered them does not run."""

import contextlib
import importlib.util
import pickle
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rollscope.errors import ConfigError, suggest
from rollscope.ipc import pickling
from rollscope.utils.imports import resolve


class _EnvPackage(NamedTuple):
    """A well-known package that registers envs when it is imported."""

    id_pattern: str
    """A regular expression for how its ids begin."""
    module: str
    pip_name: str


_WELL_KNOWN_PACKAGES = (
    _EnvPackage(r"ALE/|\w+NoFrameskip-v", "ale_py", "ale-py"),
    _EnvPackage(r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    _EnvPackage(
        r"(highway|highway-fast|merge|roundabout|parking|intersection|racetrack)-v", "highway_env", "highway-env"
    ),
    _EnvPackage(
        r"PointMaze_|AntMaze_|Fetch(Reach|Push|Slide|PickAndPlace)", "gymnasium_robotics", "gymnasium-robotics"
    ),
)


@dataclass(frozen=True)
class OldGymId:
    """Makes an env that is registered with the old gym."""

    env_id: str

    def __call__(self, **arguments: Any) -> Any:
        return importlib.import_module("gym").make(self.env_id, **arguments)


def find_registered(env_id: str) -> EnvSpec | OldGymId:
    """Return what makes the env with this id, or raise ConfigError. An id with no version gives the newest."""
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    if _is_in_old_gym(env_id):
        return OldGymId(env_id)

    _import_package_of(env_id)
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]

    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == env_id]
    if versions:
        return max(versions, key=lambda spec: spec.version or 0)
    raise ConfigError(
        f"No env is registered as {env_id!r}. {suggest(env_id, gymnasium.registry, limit=8)} "
        "For your own env write file.py:name or module:name, and for an id that a package registers, package:id."
    )


def _is_in_old_gym(env_id: str) -> bool:
    """Say whether the user's program has imported the old gym, and that knows the id."""
    if "gym" not in sys.modules:
        return False
    try:
        importlib.import_module("gym").spec(env_id)
    except Exception:
        return False
    return True


def _import_package_of(env_id: str) -> None:
    """Import the package that registers an id, if it is a well-known one."""
    for package in _WELL_KNOWN_PACKAGES:
        if not re.match(package.id_pattern, env_id):
            continue
        if importlib.util.find_spec(package.module) is None:
            raise ConfigError(
                f"{env_id} comes from {package.pip_name}, which is not installed. Run: pip install {package.pip_name}"
            )
        importlib.import_module(package.module)


def self_contained(spec: EnvSpec) -> EnvSpec:
    """Return a spec that another process can use: one that holds its class, if that is in the running script."""
    if str(spec.entry_point).startswith("__main__:"):
        return replace(spec, entry_point=resolve(spec.entry_point))
    return spec


def pack_registry() -> tuple[bytes, ...]:
    """Return a pickle of each registered spec, for `register_missing`. Those that cannot be pickled are left out."""
    pickles = []
    for spec in gymnasium.registry.values():
        with contextlib.suppress(Exception):
            pickles.append(pickling.dumps(self_contained(spec)))
    return tuple(pickles)


def register_missing(pickles: Sequence[bytes]) -> bool:
    """Register those specs from `pack_registry` that this process lacks, and say whether there were any."""
    count_before = len(gymnasium.registry)
    for pickled in pickles:
        # A spec may need a package that is not installed here.
        with contextlib.suppress(Exception):
            spec = pickle.loads(pickled)
            gymnasium.registry.setdefault(spec.id, spec)
    return len(gymnasium.registry) > count_before

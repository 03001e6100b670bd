"""Filling Gymnasium's registry: from well-known packages, and in processes where the user's script does not run."""

import contextlib
import importlib.util
import pickle
import re
from collections.abc import Sequence
from dataclasses import replace

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rollscope.errors import ConfigError
from rollscope.ipc import pickling
from rollscope.utils.imports import resolve

# How the ids of some packages begin, with the module that registers them and the name that installs it.
_WELL_KNOWN = (
    (r"ALE/|\w+NoFrameskip-v", "ale_py", "ale-py"),
    (r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    (r"(highway|highway-fast|merge|roundabout|parking|intersection|racetrack)-v", "highway_env", "highway-env"),
    (r"PointMaze_|AntMaze_|Fetch(Reach|Push|Slide|PickAndPlace)", "gymnasium_robotics", "gymnasium-robotics"),
)


def import_package_of(id: str) -> None:
    """Import the package that registers an id, if it is a well-known one."""
    for pattern, module, package in _WELL_KNOWN:
        if re.match(pattern, id):
            if importlib.util.find_spec(module) is None:
                raise ConfigError(f"{id} comes from {package}, which is not installed. Run: pip install {package}")
            importlib.import_module(module)


def self_contained(spec: EnvSpec) -> EnvSpec:
    """Return a spec that holds its class, if that is in the running script and so cannot be imported."""
    entry = spec.entry_point
    return replace(spec, entry_point=resolve(entry)) if str(entry).startswith("__main__:") else spec


def pack_registry() -> tuple[bytes, ...]:
    """Return every spec that can be pickled."""
    packed = []
    for spec in gymnasium.registry.values():
        with contextlib.suppress(Exception):
            packed.append(pickling.dumps(self_contained(spec)))
    return tuple(packed)


def register_missing(packed: Sequence[bytes]) -> bool:
    """Add the specs that this process lacks, and say whether there were any."""
    before = len(gymnasium.registry)
    for each in packed:
        with contextlib.suppress(Exception):
            spec = pickle.loads(each)
            gymnasium.registry.setdefault(spec.id, spec)
    return len(gymnasium.registry) > before

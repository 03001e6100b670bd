"""Making `ray.rllib`, the old `gym` and `mlagents_envs` importable, in this process and in all that it starts."""

import os
import sys
from typing import Any

from rollscope.envs import numpy_compat
from rollscope.ipc.process import SETUP_VARIABLE
from rollscope.rllib.envs.unity import mlagents_finder
from rollscope.rllib.launch import aliases, pickle_patches, ray_patches
from rollscope.rllib.launch.lazy_modules import FALLBACK, FINDER, NameTable, when_imported
from rollscope.rllib.names import exists, load


def _table(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names}


_OLD_GYM = ".envs.old_gym"
_WRAPPERS = ".envs.old_gym_wrappers"
_CORE = _table(_OLD_GYM, "Env", "GoalEnv", "Wrapper", "ObservationWrapper", "RewardWrapper", "ActionWrapper")
_REGISTRY = _table(_OLD_GYM, "make", "register", "spec", "registry", "EnvSpec")
_TIME_LIMIT = _table(_OLD_GYM, "TimeLimit")
_MONITOR = _table(".envs.monitor", "Monitor", "capped_cubic_video_schedule")
_SPACE_MODULES = ("box", "dict", "discrete", "multi_binary", "multi_discrete", "space", "tuple", "utils")

# The modules of the old `gym`, for where it is not installed.
GYM_MODULES: dict[str, NameTable] = {
    "gym": {**_CORE, **_REGISTRY, "Space": "gymnasium:Space", "__version__": f"{_OLD_GYM}:VERSION"},
    "gym.core": {**_CORE, FALLBACK: "gymnasium.core"},
    "gym.envs": _REGISTRY,
    "gym.envs.registration": _REGISTRY,
    "gym.envs.classic_control": _table(_WRAPPERS, "CartPoleEnv", "PendulumEnv", "MountainCarEnv", "AcrobotEnv"),
    "gym.envs.classic_control.acrobot": _table(_WRAPPERS, "AcrobotEnv"),
    "gym.envs.classic_control.cartpole": _table(_WRAPPERS, "CartPoleEnv"),
    "gym.envs.classic_control.mountain_car": _table(_WRAPPERS, "MountainCarEnv"),
    "gym.envs.classic_control.pendulum": _table(_WRAPPERS, "PendulumEnv"),
    "gym.wrappers": _MONITOR | _TIME_LIMIT | _table(_WRAPPERS, "FlattenObservation", "FrameStack", "RecordVideo"),
    "gym.wrappers.monitor": _MONITOR,
    "gym.wrappers.monitoring": {},
    "gym.wrappers.monitoring.video_recorder": _table(_WRAPPERS, "VideoRecorder"),
    "gym.wrappers.time_limit": _TIME_LIMIT,
    "gym.utils": {FALLBACK: "gymnasium.utils"},
    "gym.utils.seeding": _table(_OLD_GYM, "np_random"),
    "gym.error": {FALLBACK: "gymnasium.error"},
    "gym.logger": {FALLBACK: "gymnasium.logger", "set_level": ".launch.utilities:mark"},
    "gym.spaces": {FALLBACK: "gymnasium.spaces"},
    **{f"gym.spaces.{name}": {FALLBACK: f"gymnasium.spaces.{name}"} for name in _SPACE_MODULES},
}


def _add_monitor(wrappers: Any) -> None:
    """Give an installed `gym.wrappers` the `Monitor` that its later releases dropped."""
    if not hasattr(wrappers, "Monitor"):
        wrappers.Monitor = load(".envs.monitor:Monitor")


def _add_compatibility(wrappers: Any) -> None:
    """Give `gymnasium.wrappers` the `EnvCompatibility` that its later releases dropped."""
    find_other = wrappers.__getattr__

    # Loaded on first use, since Gymnasium itself is still being imported now.
    def find(name: str) -> Any:
        return load(".envs.compatibility:EnvCompatibility") if name == "EnvCompatibility" else find_other(name)

    wrappers.__getattr__ = find


def install() -> None:
    """Make RLlib's import paths lead to this package. Call it before importing `ray.rllib`; twice does no harm.

    Raises:
        ImportError: If RLlib itself has been imported already.
    """
    if FINDER in sys.meta_path:
        return
    if "ray.rllib" in sys.modules:
        raise ImportError("RLlib itself has been imported. Call rollscope.rllib.install() before `import ray.rllib`.")
    # Asked before the finder is in place, since it would answer for them.
    has_gym = exists("gym")
    has_ray = exists("ray")
    sys.meta_path.insert(0, FINDER)
    FINDER.class_for_module = aliases.class_for_module
    numpy_compat.restore_names()
    pickle_patches.read_old_pickles()
    if has_gym:
        when_imported("gym", numpy_compat.mend_gym)
        when_imported("gym.wrappers", _add_monitor)
    else:
        FINDER.tables |= GYM_MODULES
    when_imported("gymnasium.wrappers", _add_compatibility)
    if has_ray:
        ray_patches.install()
    else:
        ray_patches.supply_ray()
    mlagents_finder.install()
    _install_in_child_processes()


def _install_in_child_processes() -> None:
    """Add `install` to the functions that each of rollscope's child processes calls at its start."""
    calls = [call for call in os.environ.get(SETUP_VARIABLE, "").split(",") if call]
    own_call = f"{__name__}:install"
    if own_call not in calls:
        calls.append(own_call)
    os.environ[SETUP_VARIABLE] = ",".join(calls)

"""Making `ray.rllib`, the old `gym` and `mlagents_envs` importable, in this process and in all that it starts."""

import os
import sys
from typing import Any

from rollscope.envs import numpy_compat
from rollscope.ipc.process import SETUP_VARIABLE
from rollscope.rllib.envs.unity import mlagents_finder
from rollscope.rllib.launch import aliases, pickle_patches, ray_patches
from rollscope.rllib.launch.lazy_modules import FINDER, when_imported
from rollscope.rllib.names import exists, load


def _from(module: str, names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


_GYM_CORE = _from(".envs.old_gym", "Env GoalEnv Wrapper ObservationWrapper RewardWrapper ActionWrapper")
_GYM_REGISTRY = _from(".envs.old_gym", "make register spec registry EnvSpec")
_MONITOR = _from(".envs.monitor", "Monitor capped_cubic_video_schedule")
_EXTRAS = ".envs.old_gym_wrappers"
_CLASSIC = {
    "cartpole": "CartPoleEnv",
    "pendulum": "PendulumEnv",
    "mountain_car": "MountainCarEnv",
    "acrobot": "AcrobotEnv",
}
_GYM = {
    "gym": {**_GYM_CORE, **_GYM_REGISTRY, "Space": "gymnasium:Space", "__version__": ".envs.old_gym:VERSION"},
    "gym.core": {**_GYM_CORE, "*": "gymnasium.core"},
    "gym.envs": _GYM_REGISTRY,
    "gym.envs.registration": _GYM_REGISTRY,
    "gym.wrappers": _MONITOR
    | _from(".envs.old_gym", "TimeLimit")
    | _from(_EXTRAS, "FlattenObservation FrameStack RecordVideo"),
    "gym.wrappers.monitoring": {},
    "gym.wrappers.monitoring.video_recorder": _from(_EXTRAS, "VideoRecorder"),
    "gym.envs.classic_control": _from(_EXTRAS, " ".join(_CLASSIC.values())),
    **{f"gym.envs.classic_control.{module}": _from(_EXTRAS, name) for module, name in _CLASSIC.items()},
    "gym.wrappers.monitor": _MONITOR,
    "gym.wrappers.time_limit": _from(".envs.old_gym", "TimeLimit"),
    "gym.utils": {"*": "gymnasium.utils"},
    "gym.utils.seeding": _from(".envs.old_gym", "np_random"),
    "gym.error": {"*": "gymnasium.error"},
    "gym.logger": {"*": "gymnasium.logger", "set_level": ".launch.utilities:mark"},
    "gym.spaces": {"*": "gymnasium.spaces"},
    **{
        f"gym.spaces.{name}": {"*": f"gymnasium.spaces.{name}"}
        for name in ("box", "dict", "discrete", "multi_binary", "multi_discrete", "space", "tuple", "utils")
    },
}


def _add_monitor(wrappers: Any) -> None:
    if not hasattr(wrappers, "Monitor"):
        wrappers.Monitor = load(_MONITOR["Monitor"])


def install() -> None:
    """Make RLlib's import paths lead to this package. Call it before importing `ray.rllib`; twice does no harm."""
    if FINDER in sys.meta_path:
        return
    if "ray.rllib" in sys.modules:
        raise ImportError("RLlib itself has been imported. Call rollscope.rllib.install() before `import ray.rllib`.")
    has_gym = exists("gym")
    has_ray = exists("ray")
    sys.meta_path.insert(0, FINDER)
    FINDER.claim = aliases.claim
    numpy_compat.restore_names()
    pickle_patches.read_old_pickles()
    if has_gym:
        when_imported("gym", numpy_compat.mend_gym)
        when_imported("gym.wrappers", _add_monitor)
    else:
        FINDER.tables |= _GYM
    if has_ray:
        ray_patches.install()
    else:
        ray_patches.supply_ray()
    mlagents_finder.install()
    calls = dict.fromkeys([*os.environ.get(SETUP_VARIABLE, "").split(","), f"{__name__}:install"])
    os.environ[SETUP_VARIABLE] = ",".join(filter(None, calls))

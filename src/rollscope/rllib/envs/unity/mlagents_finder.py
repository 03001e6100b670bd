"""Supplies `mlagents_envs` from this package where the real one cannot be imported."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

ROOT = "mlagents_envs"
_HERE = "rollscope.rllib.envs.unity"
_CORE = "rollscope.unity.channels"
# Each module under ROOT, with the module of ours that has its names, and those names.
MODULES = {
    "": (_HERE, ""),
    "environment": (f"{_HERE}.environment", "UnityEnvironment"),
    "base_env": (
        f"{_HERE}.steps",
        "ActionSpec ActionTuple AgentId BaseEnv BehaviorName BehaviorSpec DecisionStep DecisionSteps "
        "DimensionProperty GroupId ObservationSpec ObservationType TerminalStep TerminalSteps",
    ),
    "exception": (
        f"{_HERE}.exceptions",
        "UnityActionException UnityCommunicationException UnityCommunicatorStoppedException UnityEnvironmentException "
        "UnityException UnityObservationException UnitySideChannelException UnityTimeOutException "
        "UnityWorkerInUseException",
    ),
    "side_channel": (_CORE, "IncomingMessage OutgoingMessage SideChannel"),
    "side_channel.side_channel": (_CORE, "IncomingMessage OutgoingMessage SideChannel"),
    "side_channel.incoming_message": (_CORE, "IncomingMessage"),
    "side_channel.outgoing_message": (_CORE, "OutgoingMessage"),
    "side_channel.stats_side_channel": (
        f"{_HERE}.channels",
        "EnvironmentStats StatsAggregationMethod StatsSideChannel",
    ),
    "side_channel.environment_parameters_channel": (f"{_HERE}.channels", "EnvironmentParametersChannel"),
    "side_channel.engine_configuration_channel": (f"{_HERE}.channels", "EngineConfig EngineConfigurationChannel"),
    "side_channel.float_properties_channel": (f"{_HERE}.channels", "FloatPropertiesChannel"),
    "side_channel.raw_bytes_channel": (f"{_HERE}.channels", "RawBytesChannel"),
}


def install() -> None:
    """Supply `mlagents_envs` in this process, unless the real one can be imported. Nothing loads until it is used."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path) and not _real_one_works():
        sys.meta_path.insert(0, _Finder())


def _real_one_works() -> bool:
    if ROOT not in sys.modules and importlib.util.find_spec(ROOT) is None:
        return False
    try:
        importlib.import_module(f"{ROOT}.environment")
    except Exception:
        # Beside a current protobuf its generated code raises TypeError, and leaves the package half imported.
        half_imported = [name for name in sys.modules if name.partition(".")[0] == ROOT]
        for name in half_imported:
            del sys.modules[name]
        return False
    return True


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        root, _, inner = name.partition(".")
        if root != ROOT:
            return None
        if inner not in MODULES:
            raise ModuleNotFoundError(
                f"The real {ROOT} cannot be imported here, and rollscope's has no {name}. "
                "It has environment, base_env, exception and side_channel.",
                name=name,
            )
        return importlib.machinery.ModuleSpec(name, self, is_package=inner in ("", "side_channel"))

    def exec_module(self, module: ModuleType) -> None:
        inner = module.__name__.partition(".")[2]
        source, names = MODULES[inner]
        for name in names.split():
            setattr(module, name, getattr(importlib.import_module(source), name))
        if not inner:
            vars(module)["__version__"] = "1.1.0"
            # Programs reach `mlagents_envs.exception` with no import of their own, as the real package has loaded it.
            for child in filter(None, MODULES):
                importlib.import_module(f"{ROOT}.{child}")

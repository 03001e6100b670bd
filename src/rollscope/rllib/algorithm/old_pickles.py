"""Reading the pickles that Tune wrote under the first release, which name modules that this package no longer has."""

import importlib
import pickle
from collections.abc import Callable
from typing import Any

from rollscope.errors import CheckpointError
from rollscope.rllib.algorithm.migrations import public_reference
from rollscope.rllib.data.dicts import copied
from rollscope.rllib.names import PACKAGE, load

# Code without a public name that a config or an experiment may hold, and where it is today.
INTERNAL_CODE = {
    "config:SettingsDict": ".config.algorithm_config:SettingsDict",
    "config:_NotProvided": ".config.algorithm_config:_NotProvided",
    "config:_Overrides": ".config.algorithm_config:_Overrides",
    "config:Flag": ".data.flag:Flag",
    "envs:_Copies": ".envs.classes:_Copies",
    "lacking:_LackingType": ".data.unsupported:LackingType",
    "old_gym:EnvSpec": ".envs.old_gym:EnvSpec",
    "old_gym:_Generator": ".envs.old_gym:_Generator",
    "old_gym:_blank": ".envs.old_gym:_blank",
    "saving:Checkpoint": ".algorithm.checkpoints:Checkpoint",
    "saving:Saved": ".algorithm.checkpoints:Saved",
    "tune_loggers:LegacyLoggerCallback": ".launch.tune.loggers:LegacyLoggerCallback",
    "tuning:_Trial": ".launch.tune.trainable:_Trial",
    "unity.example_games:_pick": ".envs.unity.example_games:policy_of_agent",
}


def is_about_moved_code(error: ImportError | AttributeError) -> bool:
    """Say whether unpickling failed on a module of this package, or on a name in one."""
    return f"'{PACKAGE}." in str(error)


class OldUnpickler(pickle.Unpickler):
    """Finds each class and function of the first release where it is today."""

    def load(self) -> Any:
        value = super().load()
        # The memo holds every object of the pickle, those in a function's globals included.
        for unpickled in self.memo.copy().values():
            _add_later_settings(unpickled)
        return value

    def find_class(self, module: str, name: str) -> Any:
        try:
            code = super().find_class(module, name)
        except (ImportError, AttributeError):
            if not module.startswith(f"{PACKAGE}."):
                raise
            return _moved_code(module, name)
        if "cloudpickle" in module and name == "subimport":
            return _import_unless_moved
        if "cloudpickle" in module and name == "_class_setstate":
            return _with_stand_ins_updated(code)
        return code


def _moved_code(module: str, name: str) -> Any:
    old_reference = f"{module}:{name}"
    reference = INTERNAL_CODE.get(old_reference.removeprefix(f"{PACKAGE}.")) or public_reference(old_reference)
    if reference is None:
        raise CheckpointError(
            f"This pickle holds {module}.{name}, an internal part of the rollscope that wrote it, which this release "
            "lacks. Read it with that release, or go on from a trial's checkpoint with Algorithm.from_checkpoint."
        )
    # A method is named through its class.
    owner, _, qualified_name = reference.partition(":")
    code = load(owner)
    for part in qualified_name.split("."):
        code = getattr(code, part)
    return code


def _import_unless_moved(name: str) -> Any:
    """Import a module for a pickled function. cloudpickle lists every sub-module that one of its names might mean."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        if not name.startswith(f"{PACKAGE}."):
            raise
        return importlib.import_module(PACKAGE)


def _with_stand_ins_updated(set_class_state: Callable[[type, Any], type]) -> Callable[[type, Any], type]:
    """Wrap cloudpickle's filling of a class. The first release kept a stand-in's name in another attribute."""

    def set_state(cls: type, state: Any) -> type:
        members = state[0]
        if "_is_stand_in" in members and "_rllib_name" in members:
            members["__rllib_name__"] = members.pop("_rllib_name")
        return set_class_state(cls, state)

    return set_state


def _add_later_settings(value: object) -> None:
    """Give an `AlgorithmConfig` the defaults of the settings that have been added since it was pickled."""
    from rollscope.rllib.config.algorithm_config import AlgorithmConfig

    if isinstance(value, AlgorithmConfig):
        for name, default in vars(AlgorithmConfig()).items():
            vars(value).setdefault(name, copied(default))

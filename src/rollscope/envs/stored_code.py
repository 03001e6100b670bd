"""Turning the names under which a run stored its env and wrappers back into the code that training had."""

from collections.abc import Mapping
from typing import Any

from rollscope.config import Config
from rollscope.envs.factory import locate_source
from rollscope.utils.imports import reference_to, resolve


def with_env_code(config: Config) -> Config:
    """Return the settings with each `module:name` of the env and its wrappers replaced by that class or function.

    A module that is loaded here may be one that no other process can import, as under pytest. Its name would
    fail in a worker or a remote env, whereas the code itself is sent along, as it was in training.
    """
    env = _code_or_name(config.env, locate_source(config.env))
    return config.replace(env=env, wrappers=[_with_wrapper_code(entry) for entry in config.wrappers])


def _with_wrapper_code(entry: Any) -> Any:
    if isinstance(entry, Mapping) and "class" in entry:
        return {**entry, "class": _with_wrapper_code(entry["class"])}
    if isinstance(entry, str) and ":" in entry:
        return _code_or_name(entry, resolve(entry))
    return entry


def _code_or_name(name: Any, code: Any) -> Any:
    """Return `code` if `name` is how a run stores it.

    Any other name stays: a file can be loaded by every process, and an id or an object may not survive pickling.
    """
    is_stored_name = isinstance(name, str) and ".py:" not in name and reference_to(code) == name
    return code if is_stored_name else name

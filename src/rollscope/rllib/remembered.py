"""A config as JSON, with no pickle. Code is written by name, and found again among what this process has seen."""

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from rollscope import plain_data, spaces
from rollscope.errors import ConfigError
from rollscope.references import Missing, reference_to, resolve
from rollscope.rllib.envs import copied_env, make_multi_agent
from rollscope.rllib.settings import RENAMED

_PLAIN = (type(None), bool, int, float, str, np.generic)
# By setting and label: the code and objects of every config that this process has built, or handed to Tune.
_SEEN: dict[tuple[str, str], Any] = {}


class Described:
    """A settings object of this package that is written field by field."""


def _label(value: Any, key: Any) -> str:
    name = getattr(value, "__qualname__", None) if callable(value) else None
    if not isinstance(name, str):
        return f"{key} (a {type(value).__qualname__})"
    code = getattr(value, "__code__", None)
    return f"{name} at line {code.co_firstlineno}" if code and "<" in name else name


def remember(settings: Mapping[str, Any]) -> None:
    """Note a config's code and objects, so that a checkpoint that names them can be loaded in this process."""
    for key, value in _flat(settings).items():
        _note(value, RENAMED.get(key, key), key, 0)


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "multiagent"} | (settings.get("multiagent") or {})


def _note(value: Any, setting: str, key: Any, depth: int) -> None:
    if isinstance(value, _PLAIN) or depth > plain_data.MAX_DEPTH:
        return
    if copied_env(value):
        _note(copied_env(value), setting, key, depth + 1)
    value = vars(value) if isinstance(value, Described) else value
    if isinstance(value, dict) or type(value) in (list, tuple, set):
        for name, each in value.items() if isinstance(value, dict) else ((key, each) for each in value):
            _note(each, setting, key if name == "grid_search" else name, depth + 1)
    else:
        _SEEN[setting, _label(value, key)] = value


def describe(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings as strict JSON."""
    return {str(key): _describe(value, key, 0) for key, value in _flat(settings).items()}


def _describe(value: Any, key: Any, depth: int) -> Any:
    def inner(each: Any, name: Any = key) -> Any:
        return _describe(each, name, depth + 1)

    if isinstance(value, _PLAIN) or (isinstance(value, np.ndarray) and value.size <= 10_000):
        return {"plain": plain_data.encode(value)}
    if depth < plain_data.MAX_DEPTH:
        if isinstance(value, dict):
            return {"dict": [[inner(name), inner(each, name)] for name, each in value.items()]}
        if type(value) in (list, tuple, set):
            return {type(value).__name__: [inner(each) for each in value]}
        if copied_env(value):
            return {"multi_agent": inner(copied_env(value))}
        if isinstance(value, Described):
            return {"spec": [reference_to(type(value)), inner(vars(value))]}
    if isinstance(value, gymnasium.Space):
        try:
            return {"space": spaces.to_json(spaces.as_gymnasium(value))}
        except ConfigError:
            pass
    reference = reference_to(value) if callable(value) else None
    return {"code": [_label(value, key), reference if isinstance(reference, str) else None]}


def recall(described: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Undo `describe`. Returns the settings that could be rebuilt, and for each of the rest what it lacks."""
    settings, lost = {}, {}
    for key, value in described.items():
        missing: list[str] = []
        settings[key] = _recall(value, RENAMED.get(key, key), missing)
        if missing:
            lost[RENAMED.get(key, key)] = missing[0]
            del settings[key]
    return settings, lost


def _recall(described: Mapping[str, Any], setting: str, missing: list[str]) -> Any:
    ((kind, value),) = described.items()
    if kind == "plain":
        return plain_data.decode(value)
    if kind == "space":
        return spaces.from_json(value)
    if kind == "dict":
        return {_recall(key, setting, missing): _recall(each, setting, missing) for key, each in value}
    if kind == "multi_agent":
        return make_multi_agent(_recall(value, setting, missing))
    if kind == "spec":
        spec_class = resolve(value[0])
        if not (isinstance(spec_class, type) and issubclass(spec_class, Described)):
            raise ConfigError(f"The checkpoint's {setting!r} names {value[0]}, which is no settings class.")
        spec = object.__new__(spec_class)
        vars(spec).update(_recall(value[1], setting, missing))
        return spec
    if kind != "code":
        return {"list": list, "tuple": tuple, "set": set}[kind](_recall(each, setting, missing) for each in value)
    found = _find(setting, *value)
    if isinstance(found, Missing):
        missing.append(found.name)
    return found


def _is_made_class(value: Any, label: str) -> bool:
    return isinstance(value, type) and value.__qualname__ == label


def _find(setting: str, label: str, reference: str | None) -> Any:
    if (setting, label) in _SEEN:
        return _SEEN[setting, label]
    if (reference is None or ".py:" in reference) and hasattr(sys.modules["__main__"], label):
        return getattr(sys.modules["__main__"], label)
    # What a function returns, such as the class from `make_multi_agent`, has another name than the program gave it.
    made = {id(each): each for each in vars(sys.modules["__main__"]).values() if _is_made_class(each, label)}
    if reference is None and len(made) == 1:
        return made.popitem()[1]
    try:
        return resolve(reference) if reference else Missing(label)
    except ConfigError:
        return Missing(label)

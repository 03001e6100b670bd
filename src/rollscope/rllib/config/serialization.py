"""A config as JSON, with no pickle. Code is written by name, and found again among what this process has seen."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from rollscope import spaces
from rollscope.errors import CheckpointError, ConfigError
from rollscope.rllib.config.keys import RENAMED
from rollscope.rllib.config.secret_settings import without_secrets
from rollscope.rllib.data.specs import Described
from rollscope.rllib.envs.classes import copied_env, make_multi_agent
from rollscope.rllib.names import PACKAGE, stored_reference
from rollscope.utils import serialization
from rollscope.utils.imports import Missing, resolve
from rollscope.utils.serialization import CodeFinder, Secret

_PLAIN = (type(None), bool, int, float, str, np.generic)
# By setting and label: the code and objects of every config that this process has built, or handed to Tune.
_SEEN: dict[tuple[str, str], Any] = {}
# By place: each different secret that those configs have had there.
_SEEN_SECRETS: dict[str, list[Any]] = {}


def _label(value: Any, key: Any) -> str:
    name = getattr(value, "__qualname__", None) if callable(value) else None
    if not isinstance(name, str):
        return f"{key} (a {type(value).__qualname__})"
    code = getattr(value, "__code__", None)
    return f"{name} at line {code.co_firstlineno}" if code and "<" in name else name


def remember_code(settings: Mapping[str, Any]) -> None:
    """Note a config's code and objects, so that a checkpoint that names them can be loaded in this process."""
    for key, value in _flat(settings).items():
        _note(value, RENAMED.get(key, key), key, 0)
    without_secrets(_flat(settings), _note_secret)


def _is_written(value: Any) -> bool:
    """Say whether a value's contents would be written, and not just its name."""
    return isinstance(value, (*_PLAIN, Described))


def _note_secret(place: str, value: Any) -> None:
    seen = _SEEN_SECRETS.setdefault(place, [])
    if _is_written(value) and value not in seen:
        seen.append(value)


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "multiagent"} | (settings.get("multiagent") or {})


def _note(value: Any, setting: str, key: Any, depth: int) -> None:
    if isinstance(value, _PLAIN) or depth > serialization.MAX_DEPTH:
        return
    if copied_env(value):
        _note(copied_env(value), setting, key, depth + 1)
    value = vars(value) if isinstance(value, Described) else value
    if isinstance(value, dict) or type(value) in (list, tuple, set):
        for name, each in value.items() if isinstance(value, dict) else ((key, each) for each in value):
            _note(each, setting, key if name == "grid_search" else name, depth + 1)
    else:
        _SEEN[setting, _label(value, key)] = value


def describe_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings as strict JSON. Of a secret, only its place is kept."""
    public = without_secrets(_flat(settings), lambda place, value: Secret(place) if _is_written(value) else value)
    return {str(key): _describe(value, key, 0) for key, value in public.items()}


def _describe(value: Any, key: Any, depth: int) -> Any:
    def inner(each: Any, name: Any = key) -> Any:
        return _describe(each, name, depth + 1)

    if isinstance(value, Secret):
        return {"secret": value.name}
    if isinstance(value, _PLAIN) or (isinstance(value, np.ndarray) and value.size <= 10_000):
        return {"plain": serialization.encode(value)}
    if depth < serialization.MAX_DEPTH:
        if isinstance(value, dict):
            return {"dict": [[inner(name), inner(each, name)] for name, each in value.items()]}
        if type(value) in (list, tuple, set):
            return {type(value).__name__: [inner(each) for each in value]}
        if copied_env(value):
            return {"multi_agent": inner(copied_env(value))}
        if isinstance(value, Described):
            return {"spec": [stored_reference(type(value)), inner(vars(value))]}
    if isinstance(value, gymnasium.Space):
        try:
            return {"space": spaces.to_json(spaces.as_gymnasium(value))}
        except ConfigError:
            pass
    reference = stored_reference(value) if callable(value) else None
    return {"code": [_label(value, key), reference]}


def recall_settings(
    described: Mapping[str, Any], finder_for: Callable[[str], CodeFinder]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Rebuild what `describe_settings` wrote. Returns the settings, and for each that is left out what it lacks.

    `finder_for` gives, for a setting, what imports the code that this process has not seen.
    """
    settings = {}
    lost = {}
    for key, value in described.items():
        setting = RENAMED.get(key, key)
        missing: list[str] = []
        settings[key] = _recall(value, setting, missing, finder_for(setting))
        if missing:
            lost[setting] = missing[0]
            del settings[key]
    return settings, lost


def _recall(described: Mapping[str, Any], setting: str, missing: list[str], finder: CodeFinder) -> Any:
    def inner(each: Mapping[str, Any]) -> Any:
        return _recall(each, setting, missing, finder)

    ((kind, value),) = described.items()
    if kind == "plain":
        return serialization.decode(value)
    if kind == "space":
        return spaces.from_json(value)
    if kind == "dict":
        return {inner(key): inner(each) for key, each in value}
    if kind == "multi_agent":
        return make_multi_agent(inner(value))
    if kind in ("list", "tuple", "set"):
        return {"list": list, "tuple": tuple, "set": set}[kind](inner(each) for each in value)
    if kind == "spec":
        found = _blank_spec(value[0], setting, finder)
        if not isinstance(found, Missing):
            vars(found).update(inner(value[1]))
    elif kind == "secret":
        seen = _SEEN_SECRETS.get(value, [])
        found = seen[0] if len(seen) == 1 else Missing(f"the secret {value} (no checkpoint holds a secret)")
    else:
        found = _find(setting, value[0], value[1], finder)
    if isinstance(found, Missing):
        missing.append(found.name)
    return found


def _blank_spec(reference: str, setting: str, finder: CodeFinder) -> Any:
    module, _, name = reference.rpartition(":")
    kind = resolve(reference) if module == PACKAGE else _find(setting, name, reference, finder)
    if isinstance(kind, Missing):
        return kind
    if not (isinstance(kind, type) and issubclass(kind, Described)):
        raise ConfigError(f"The checkpoint's {setting!r} names {reference}, which is no settings class.")
    return object.__new__(kind)


def _is_made_class(value: Any, label: str) -> bool:
    return isinstance(value, type) and value.__qualname__ == label


def _find(setting: str, label: str, reference: str | None, finder: CodeFinder) -> Any:
    if (setting, label) in _SEEN:
        return _SEEN[setting, label]
    if (reference is None or ".py:" in reference) and hasattr(sys.modules["__main__"], label):
        return getattr(sys.modules["__main__"], label)
    # What a function returns, such as the class from `make_multi_agent`, has another name than the program gave it.
    made = {id(each): each for each in vars(sys.modules["__main__"]).values() if _is_made_class(each, label)}
    if reference is None and len(made) == 1:
        return made.popitem()[1]
    try:
        found = finder(reference) if reference else None
    except CheckpointError:
        return Missing(f"{reference} (not imported, since it is not this project's code)")
    return Missing(label) if found is None or isinstance(found, Missing) else found

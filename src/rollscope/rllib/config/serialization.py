"""A config as JSON, with no pickle. Code is written by name, and found again among what this process has seen."""

import contextlib
import inspect
import sys
import uuid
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
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set}
_MAX_ARRAY_SIZE = 10_000

# By setting and label: the code and objects of every config that this process has built, or handed to Tune.
_SEEN: dict[tuple[str, str], Any] = {}
# By place: each different secret that those configs have had there.
_SEEN_SECRETS: dict[str, list[Any]] = {}


def _label(value: Any, key: Any) -> str:
    """Return the name under which a checkpoint lists code, or an object that stands under `key` in a config."""
    # A league makes one mapping after another from the same lines, and each holds other policies' ids.
    held = _plain_values_held_by(value) if key == "policy_mapping_fn" else []
    return f"{_name_of(value, key)} with {held}" if held else _name_of(value, key)


def _plain_values_held_by(function: Any) -> list[Any]:
    """Return the numbers and texts among a local function's defaults and enclosed variables, with secrets hidden."""
    plain = {name: value for name, value in _held_by(function).items() if isinstance(value, int | float | str)}
    return list(without_secrets(plain, lambda place, value: None).values())


def _held_by(function: Any) -> dict[str, Any]:
    """Return a local function's defaults and enclosed variables, by name."""
    if not inspect.isfunction(function) or "<" not in function.__qualname__:
        return {}
    held = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # A variable that has not been assigned yet has an empty cell.
        with contextlib.suppress(ValueError):
            held[name] = cell.cell_contents
    return held


def _name_of(value: Any, key: Any) -> str:
    name = getattr(value, "__qualname__", None) if callable(value) else None
    if not isinstance(name, str):
        return f"{key} (a {type(value).__qualname__})"
    code = getattr(value, "__code__", None)
    # Lambdas and local functions may share a name, such as "<lambda>".
    if code and "<" in name:
        return f"{name} at line {code.co_firstlineno}"
    return name


def remember_code(settings: Mapping[str, Any]) -> None:
    """Note a config's code and objects, so that a checkpoint that names them can be loaded in this process."""
    for key, value in _without_multiagent_level(settings).items():
        _note_code(value, RENAMED.get(key, key), key, depth=0)
    without_secrets(_without_multiagent_level(settings), _note_secret)


def _is_written(value: Any) -> bool:
    """Say whether a value's contents would be written, and not just its name."""
    return isinstance(value, (*_PLAIN, Described))


def _note_secret(place: str, value: Any) -> None:
    seen = _SEEN_SECRETS.setdefault(place, [])
    if _is_written(value) and value not in seen:
        seen.append(value)


def _without_multiagent_level(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with those under "multiagent" moved to the top."""
    top_level = {key: value for key, value in settings.items() if key != "multiagent"}
    return top_level | (settings.get("multiagent") or {})


def _note_code(value: Any, setting: str, key: Any, depth: int) -> None:
    """Add the code and objects anywhere inside one setting's value to `_SEEN`. `key` is the nearest key above."""
    if isinstance(value, _PLAIN) or depth > serialization.MAX_DEPTH:
        return
    single_env = copied_env(value)
    if single_env:
        _note_code(single_env, setting, key, depth + 1)
    if isinstance(value, Described):
        value = vars(value)

    if isinstance(value, dict):
        for inner_key, item in value.items():
            # In a trial, one of the grid's items stands where the grid did.
            _note_code(item, setting, key if inner_key == "grid_search" else inner_key, depth + 1)
    elif type(value) in _COLLECTIONS.values():
        for item in value:
            _note_code(item, setting, key, depth + 1)
    else:
        _SEEN[setting, _label(value, key)] = value
        # Format 1 has the name alone.
        _SEEN[setting, _name_of(value, key)] = value


def describe_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings as strict JSON. Of a secret, only its place is kept."""

    def hide(place: str, value: Any) -> Any:
        return Secret(place) if _is_written(value) else value

    public = without_secrets(_without_multiagent_level(settings), hide)
    return {str(key): _describe(value, key, depth=0) for key, value in public.items()}


def describe_replacement(setting: str, value: Any) -> dict[str, Any]:
    """Return one entry of `describe_settings`, for a value that took the place of the config's own during a run.

    A league may make its functions from the same lines as the config's, with other lists inside. One that its name
    cannot tell from those gets a mark that no other process knows.
    """
    is_known_by_name = inspect.isfunction(value) and all(
        isinstance(held, _PLAIN) or held is inspect.Parameter.empty for held in _held_by(value).values()
    )
    if is_known_by_name or not callable(value):
        remember_code({setting: value})
        return describe_settings({setting: value})[setting]
    label = f"{_label(value, setting)}, {uuid.uuid4().hex[:8]}"
    _SEEN[setting, label] = value
    return {"code": [label, None]}


def _describe(value: Any, key: Any, depth: int) -> dict[str, Any]:
    """Return a value as a dict with one entry, whose key is a tag that says how to rebuild it."""

    def describe_inner(inner: Any, inner_key: Any = key) -> dict[str, Any]:
        return _describe(inner, inner_key, depth + 1)

    if isinstance(value, Secret):
        return {"secret": value.name}
    is_small_array = isinstance(value, np.ndarray) and value.size <= _MAX_ARRAY_SIZE
    if isinstance(value, _PLAIN) or is_small_array:
        return {"plain": serialization.encode(value)}
    if depth < serialization.MAX_DEPTH:
        if isinstance(value, dict):
            return {"dict": [[describe_inner(name), describe_inner(item, name)] for name, item in value.items()]}
        if type(value) in _COLLECTIONS.values():
            return {type(value).__name__: [describe_inner(item) for item in value]}
        if copied_env(value):
            return {"multi_agent": describe_inner(copied_env(value))}
        if isinstance(value, Described):
            return {"spec": [stored_reference(type(value)), describe_inner(vars(value))]}
    if isinstance(value, gymnasium.Space):
        # A space that has no JSON form is written by name, like any other object.
        with contextlib.suppress(ConfigError):
            return {"space": spaces.to_json(spaces.as_gymnasium(value))}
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
        reader = _SettingReader(setting, finder_for(setting))
        rebuilt = reader.read(value)
        if reader.missing:
            lost[setting] = reader.missing[0]
        else:
            settings[key] = rebuilt
    return settings, lost


class _SettingReader:
    """Rebuilds the value of one setting, and lists what it names that this process lacks."""

    def __init__(self, setting: str, finder: CodeFinder) -> None:
        self.missing: list[str] = []
        self._setting = setting
        self._finder = finder

    def read(self, described: Mapping[str, Any]) -> Any:
        """Return the value that `_describe` was given, with `Missing` in place of whatever cannot be found."""
        ((tag, content),) = described.items()
        if tag == "plain":
            return serialization.decode(content)
        if tag == "space":
            return spaces.from_json(content)
        if tag == "dict":
            return {self.read(key): self.read(item) for key, item in content}
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.read(item) for item in content)
        if tag == "multi_agent":
            return make_multi_agent(self.read(content))

        if tag == "spec":
            value = self._read_spec(*content)
        elif tag == "secret":
            value = _find_secret(content)
        else:
            value = self._find_code(*content)
        if isinstance(value, Missing):
            self.missing.append(value.name)
        return value

    def _read_spec(self, reference: str, attributes: Mapping[str, Any]) -> Described | Missing:
        """Rebuild an object such as a `PolicySpec` from its attributes, without running its constructor."""
        module, _, name = reference.rpartition(":")
        spec_class = resolve(reference) if module == PACKAGE else self._find_code(name, reference)
        if isinstance(spec_class, Missing):
            return spec_class
        if not (isinstance(spec_class, type) and issubclass(spec_class, Described)):
            raise ConfigError(f"The checkpoint's {self._setting!r} names {reference}, which is no settings class.")
        spec = object.__new__(spec_class)
        vars(spec).update(self.read(attributes))
        return spec

    def _find_code(self, label: str, reference: str | None) -> Any:
        """Look among this process's configs, then in its main module, and last where `reference` points."""
        if (self._setting, label) in _SEEN:
            return _SEEN[self._setting, label]
        main = sys.modules["__main__"]
        was_in_a_script = reference is None or ".py:" in reference
        if was_in_a_script and hasattr(main, label):
            return getattr(main, label)
        if not reference:
            return _find_made_class(label)
        try:
            code = self._finder(reference)
        except CheckpointError:
            return Missing(f"{reference} (not imported, since it is not this project's code)")
        return Missing(label) if code is None or isinstance(code, Missing) else code


def _find_made_class(label: str) -> type | Missing:
    """Return the main module's only class of this name, whatever variable holds it.

    What a function returns, such as the class from `make_multi_agent`, has another name than the program gave it.
    """
    values = vars(sys.modules["__main__"]).values()
    classes = {id(value): value for value in values if isinstance(value, type) and value.__qualname__ == label}
    return next(iter(classes.values())) if len(classes) == 1 else Missing(label)


def _find_secret(place: str) -> Any:
    """Return the secret that this process's configs have had at a place, unless they had none or several."""
    seen = _SEEN_SECRETS.get(place, [])
    return seen[0] if len(seen) == 1 else Missing(f"the secret {place} (no checkpoint holds a secret)")

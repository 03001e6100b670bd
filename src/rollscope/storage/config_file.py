"""Settings as TOML: reading what people write, and writing what a later process can resume from."""

import codecs
import copy
import dis
import re
import tomllib
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.config import Config
from rollscope.config.section import Section
from rollscope.errors import ConfigError, brief, listing, suggest
from rollscope.plain_data import MAX_DEPTH, decode, encode
from rollscope.references import Missing, parameters, reference_to, resolve

MAX_BYTES = 16 * 2**20
# A run's own config.toml keeps its versions under this table, which is not a setting.
ABOUT = "rollscope"
_ATTRIBUTES = "$attributes"
# A value of env_config with more numbers than this is recorded by name only.
_MAX_ITEMS = 20_000
_CODE_SETTINGS = {"env", "policy_for", "module", "function", "baseline_agents"}
DATA_SETTINGS = {"env_config", "module_config"}
# Built-in callbacks and loggers by their short names, for flags and TOML.
_SHORT_NAMES = {
    "callbacks": {"memory": "rollscope:MemoryTracker", "actions": "rollscope:ActionCounts"},
    "loggers": {"wandb": "rollscope:WandB"},
}


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file in any encoding and line ending that an editor saves."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MB, so it is not a settings file.")
    try:
        text = _text(data).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
        return tomllib.loads(text)
    except UnicodeError:
        raise ConfigError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path} nests more than {MAX_DEPTH} levels deep.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_advice(text, str(error))}") from None


def _advice(text: str, error: str) -> str:
    number = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    causes = {
        r"[\u00a0\u2000-\u200b\u202f\ufeff]": "It holds a no-break or invisible space; type the line again.",
        r"[\u2018\u2019\u201c\u201d]": "Use straight quotes.",
        r"^\s*```": "Remove the Markdown fence.",
        r'"[^"]*\\': "A Windows path needs 'single' quotes.",
        r"=\s*(True|False|TRUE|FALSE)": "Write true and false in lower case.",
        r"=\s*-?\d+,\d": "Write decimals with a point, and thousands as 100_000.",
        r"=\s*[A-Za-z]": "Put text in quotes.",
    }
    cause = next((advice for pattern, advice in causes.items() if re.search(pattern, line)), "")
    return f"The line is {brief(line)}. {cause}".strip() if line else ""


def _text(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def read_settings(path: Path) -> dict[str, Any]:
    """Return a file's settings, for `Config(**settings)`. What was recorded by name only comes back as `Missing`."""
    return settings_in(read_toml(path), path.parent)


def settings_in(document: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Do the same for a file in `folder` that has been parsed."""
    return _beside(decode({key: value for key, value in document.items() if key != ABOUT}), folder)


def _beside(value: Any, folder: Path) -> Any:
    """Let `file.py:name` mean a file beside the settings file, when the working folder has none."""
    if isinstance(value, dict):
        return {key: each if key in DATA_SETTINGS else _beside(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_beside(each, folder) for each in value]
    if isinstance(value, str) and ".py:" in value:
        file = value.rpartition(":")[0]
        if not Path(file).exists() and (folder / file).exists():
            return str(folder / value)
    return value


def encode_section(section: Section, *, given_only: bool = False) -> dict[str, Any]:
    """Return a section as values that TOML and JSON can hold."""
    encoded = {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if (value is None and field.default is None) or (given_only and name not in section.model_fields_set):
            continue
        encoded[name] = _encode_setting(name, value, isinstance(section, Config))
    return encoded


def _encode_setting(name: str, value: Any, top_level: bool) -> Any:
    if isinstance(value, Section):
        return encode_section(value, given_only=not top_level)
    if name == "policies":
        return {policy: encode_section(spec) for policy, spec in value.items()}
    if name in ("model", "ppo"):
        return {key: _encode_setting(key, each, False) for key, each in value.items()}
    if name == "baselines":
        return {key: _encode_baseline(each) for key, each in value.items()}
    if name in ("callbacks", "loggers", "wrappers"):
        return [_encode_plugin(each) for each in value]
    if name == "env" and (spec := _encode_spec(value)):
        return spec
    if name in DATA_SETTINGS:
        return encode({key: Missing("large data") if _is_large(each) else each for key, each in value.items()})
    if name in _CODE_SETTINGS and (callable(value) or isinstance(value, str)):
        return _encode_code(value)
    if isinstance(value, Path):
        return str(value.resolve())
    return encode(value, exact=name in ("agent_groups", "baseline_agents"))


def _is_large(value: Any, limit: int = _MAX_ITEMS) -> bool:
    pending, count = [value], 0
    while pending and count <= limit:
        each = pending.pop()
        count += 1 + len(each) // 100 if isinstance(each, str) else each.size if isinstance(each, np.ndarray) else 1
        pending += each.values() if isinstance(each, Mapping) else each if isinstance(each, list | tuple | set) else ()
    return count > limit


def _encode_spec(env: Any) -> Any:
    """Record an id that is not Gymnasium's own with its spec, since a later process may not register it."""
    import gymnasium

    spec = gymnasium.registry.get(env) if isinstance(env, str) else env
    if not isinstance(spec, gymnasium.envs.registration.EnvSpec):
        return None
    entry = spec.entry_point
    if (isinstance(entry, str) and entry.startswith("gymnasium.")) or spec.additional_wrappers:
        return spec.id
    named = reference_to(resolve(entry) if str(entry).startswith("__main__:") else entry)
    kept = {"id": spec.id, "entry_point": named, "kwargs": spec.kwargs, "max_episode_steps": spec.max_episode_steps}
    return {"$spec": encode(kept)} if is_small_and_plain(kept) else spec.id


def _encode_code(code: Any) -> Any:
    # A callable that knows its own string, such as a Unity env, offers it as `reference`.
    own = None if isinstance(code, type) else getattr(code, "reference", None)
    return own if isinstance(own, str) else encode(reference_to(code))


def _encode_baseline(baseline: Any) -> Any:
    if isinstance(baseline, Section):
        return encode_section(baseline)
    if isinstance(baseline, str | Path) and baseline != "random" and Path(baseline).exists():
        return str(Path(baseline).resolve())
    return _encode_code(baseline)


def _encode_plugin(plugin: Any) -> Any:
    """Name a callback or logger. An instance can be made again if it takes no arguments, or has `init_arguments`."""
    if isinstance(plugin, Mapping):
        return {key: _encode_code(each) if key == "class" else encode(each) for key, each in plugin.items()}
    if isinstance(plugin, str | type | Missing):
        return _encode_code(plugin)
    # With workers, the object's class is a subclass of the user's that goes by the same name.
    name = type(plugin).__module__, type(plugin).__qualname__
    kind = [each for each in type(plugin).__mro__ if (each.__module__, each.__qualname__) == name][-1]
    owner = next((each for each in kind.__mro__ if vars(each).keys() & {"__init__", "init_arguments"}), object)
    # An inherited `init_arguments` says nothing about the arguments of a subclass's own `__init__`.
    if "init_arguments" in vars(owner):
        return _encode_plugin({"class": kind, **plugin.init_arguments()})
    if parameters(kind):
        return encode(Missing(f"{kind.__qualname__}(...)"))
    attributes = {name: each for name, each in _set_from_outside(plugin, kind).items() if is_small_and_plain(each)}
    return _encode_plugin({"class": kind, _ATTRIBUTES: attributes}) if attributes else _encode_code(kind)


def _set_from_outside(plugin: Any, kind: type) -> dict[str, Any]:
    """Return the attributes that were given to an object after it was made, as in `bonus.scale = 7`.

    What its constructor computes is never among them, as that may be a secret or hold only in this process.
    """
    attributes = dict(getattr(plugin, "__dict__", {}))
    methods = (each for base in kind.__mro__ for each in vars(base).values() if isinstance(each, types.FunctionType))
    for method in (each for each in methods if not each.__name__.startswith("on_")):
        steps = list(dis.get_instructions(method))
        for value, store in zip(steps, steps[2:], strict=False):
            if store.opname == "STORE_ATTR" and store.argval in attributes:
                constant, now = value.opname in ("LOAD_CONST", "LOAD_SMALL_INT"), attributes[store.argval]
                if not constant or (type(now) is type(value.argval) and now == value.argval):
                    del attributes[store.argval]
    return attributes


def is_small_and_plain(value: Any, items: int = _MAX_ITEMS) -> bool:
    """Say whether a value can be recorded and restored exactly, in at most this many items."""
    try:
        return not _is_large(value, items) and not any(find_missing(decode(encode(value))))
    except ConfigError:
        return False


def find_missing(value: Any, path: str = "") -> Iterator[str]:
    """Yield `setting (name)` for everything in the settings that was recorded by name only."""
    if isinstance(value, Missing):
        yield f"{path} ({value.name})"
    elif isinstance(value, Mapping | Section):
        for key, each in dict(value).items():
            yield from find_missing(each, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from find_missing(each, path)


def make_plugin(spec: Any, base: type, setting: str) -> Any:
    """Return a callback or logger from an instance, a class, a string, or a table with `class` and its arguments."""
    arguments = dict(spec) if isinstance(spec, Mapping) else {"class": spec}
    plugin = resolve(_full_name(arguments.pop("class", None), setting))
    attributes = arguments.pop(_ATTRIBUTES, {})
    if callable(plugin) and not isinstance(plugin, base):
        if not isinstance(plugin, type) and not isinstance(spec, str | Mapping):
            raise ConfigError(f"{setting} holds the function {plugin!r}. Make it a method of a rs.{base.__name__}.")
        _check_arguments(plugin, arguments, setting)
        plugin = plugin(**arguments)
        vars(plugin).update(copy.deepcopy(attributes))
    if not isinstance(plugin, base):
        raise ConfigError(f"{setting} holds a {type(plugin).__name__}, which must subclass rs.{base.__name__}.")
    return plugin


def _full_name(code: Any, setting: str) -> Any:
    if not isinstance(code, str) or ":" in code:
        return code
    names = _SHORT_NAMES.get(setting, {})
    if code.strip().lower() not in names:
        raise ConfigError(
            f"{setting} holds {code!r}, which does not name code. "
            f"Write module:name or file.py:name, or one of the built-in {setting}: {listing(names)}."
        )
    return names[code.strip().lower()]


def _check_arguments(code: Any, arguments: Mapping[str, Any], setting: str) -> None:
    known = parameters(code)
    if any(each.kind is each.VAR_KEYWORD for each in known.values()):
        return
    for name in arguments.keys() - known.keys():
        owner = getattr(code, "__name__", "it")
        raise ConfigError(f"In {setting}, {owner} takes no argument {name!r}. {suggest(name, known)}")


def require_present(settings: Any, cure: str) -> None:
    """Refuse settings that hold something recorded by name only."""
    if lost := list(find_missing(settings)):
        raise ConfigError(
            f"This run recorded by name only, as it cannot be imported: {', '.join(lost)}. Pass it again, as in "
            f"{cure}. Code at the top level of a module, or of a script with a __main__ guard, is found by itself."
        )

"""Settings as TOML: reading what people write, and writing what a later process can resume from."""

import codecs
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from rollscope.config import Config, Section
from rollscope.errors import ConfigError, brief, listing, suggest
from rollscope.plain_data import MAX_DEPTH, decode, encode
from rollscope.references import Missing, parameters, reference_to, resolve

MAX_BYTES = 16 * 2**20
# A run's own config.toml keeps its versions under this table, which is not a setting.
ABOUT = "rollscope"
_CODE_SETTINGS = {"env", "policy_for", "module", "function", "baseline_agents"}
_DATA_SETTINGS = {"env_config", "module_config"}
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
    document = read_toml(path)
    document.pop(ABOUT, None)
    return _beside(decode(document), path.parent)


def _beside(value: Any, folder: Path) -> Any:
    """Let `file.py:name` mean a file beside the settings file, when the working folder has none."""
    if isinstance(value, dict):
        return {key: each if key in _DATA_SETTINGS else _beside(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_beside(each, folder) for each in value]
    if isinstance(value, str) and ".py:" in value:
        file = value.rpartition(":")[0]
        if not Path(file).exists() and (folder / file).exists():
            return str(folder / value)
    return value


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def to_toml(config: Config, about: Mapping[str, Any]) -> str:
    """Return every setting as TOML, defaults included, so that a later release's defaults cannot change the run."""
    return tomli_w.dumps({**encode_section(config), ABOUT: about})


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
    if name in ("callbacks", "loggers"):
        return [_encode_plugin(each) for each in value]
    if name == "env" and hasattr(value, "entry_point"):
        return value.id
    if name in _CODE_SETTINGS and (callable(value) or isinstance(value, str)):
        return _encode_code(value)
    if isinstance(value, Path):
        return str(value.resolve())
    return encode(value, exact=name in _DATA_SETTINGS or name in ("agent_groups", "baseline_agents"))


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
        return {**encode(plugin), "class": _encode_code(plugin.get("class"))}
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
    return _encode_code(kind)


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
    if callable(plugin) and not isinstance(plugin, base):
        if not isinstance(plugin, type) and not isinstance(spec, str | Mapping):
            raise ConfigError(f"{setting} holds the function {plugin!r}. Make it a method of a rs.{base.__name__}.")
        _check_arguments(plugin, arguments, setting)
        plugin = plugin(**arguments)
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

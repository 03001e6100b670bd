"""Settings as data that TOML and JSON can hold, from which a later process can resume."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic.fields import FieldInfo

from rollscope.config.facts import Fact, entry_kinds, facts_of, fields_of, is_table, section_in
from rollscope.config.plugins import ATTRIBUTES, plugin_table
from rollscope.config.section import Section
from rollscope.errors import ConfigError, listing
from rollscope.utils.imports import Missing, reference_to, resolve
from rollscope.utils.serialization import MAX_INLINE_ARRAY, Secret, encode, find_missing, has_mark

# A run's own config.toml keeps its versions under this table, which is not a setting.
ABOUT = "rollscope"
# One of the user's own values with more items than this is recorded by name only.
MAX_ITEMS = 200_000


def encode_section(section: Section, *, given_only: bool = False) -> dict[str, Any]:
    """Return a section's settings. With `given_only`, those that stand at their defaults are left out."""
    encoded = {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        is_unset = (value is None and field.default is None) or (given_only and name not in section.model_fields_set)
        if not is_unset and Fact.UNRECORDED not in facts_of(field):
            encoded[name] = _encode_setting(field, value)
    return encoded


def _encode_setting(field: FieldInfo, value: Any) -> Any:
    facts, inner = facts_of(field), section_in(field)
    if isinstance(value, Section):
        # A policy's own `model` or `ppo` holds only its changes to the run's.
        return encode_section(value, given_only=field.default_factory is None)
    if inner is not None:
        return {name: _encode_setting(inner.model_fields[name], each) for name, each in value.items()}
    if entry_kinds(field):
        return {name: encode_section(each) for name, each in value.items()}
    if Fact.PLUGINS in facts:
        return [_encode_plugin(each) for each in value]
    if Fact.DATA in facts:
        return _encode_data(value)
    if Fact.CODE in facts and is_table(field):
        return {name: _encode_code_or_path(each) for name, each in value.items()}
    if Fact.CODE in facts and (spec := _encode_env_spec(value)):
        return spec
    if Fact.CODE in facts and (callable(value) or isinstance(value, str)):
        return _encode_code(value)
    if Fact.PATH in facts:
        return encode(str(Path(value).expanduser().resolve()))
    return encode(value, exact=Fact.IDS in facts)


def _encode_data(table: Mapping[str, Any]) -> Any:
    return encode({key: _by_name(each) if _is_large(each, MAX_ITEMS) else each for key, each in table.items()})


def _by_name(data: Any) -> Missing:
    """Name large data by a checksum, so that a run can tell when it is resumed on other data."""
    with contextlib.suppress(Exception):
        array = np.ascontiguousarray(data)
        content = repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes()
        return Missing(f"large data {hashlib.sha1(content).hexdigest()[:8]}")
    return Missing("large data")


def _is_large(value: Any, limit: int) -> bool:
    pending, count = [value], 0
    while pending and count <= limit:
        each = pending.pop()
        count += 1
        if isinstance(each, str | bytes):
            count += len(each) // 100
        elif isinstance(each, Mapping):
            pending += each.values()
        elif isinstance(each, list | tuple | set):
            pending += each
        elif hasattr(each, "__array__") and not isinstance(each, type):
            size = int(np.prod(getattr(each, "shape", ())))
            if size > MAX_INLINE_ARRAY:
                return True
            count += size
    return count > limit


def is_small_and_plain(value: Any, items: int = MAX_ITEMS) -> bool:
    """Say whether a value can be recorded and restored exactly, in at most this many items."""
    if _is_large(value, items):
        return False
    try:
        encoded = encode(value)
    except ConfigError:
        return False
    return not (has_mark(encoded, "$missing") or has_mark(encoded, "$secret"))


def _encode_env_spec(env: Any) -> Any:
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
    return encode(own if isinstance(own, str) else reference_to(code))


def _encode_code_or_path(value: Any) -> Any:
    if isinstance(value, Section):
        return encode_section(value)
    if isinstance(value, Mapping):
        return {key: _encode_code_or_path(each) if key in ("path", "function") else each for key, each in value.items()}
    if isinstance(value, str | Path) and value != "random" and Path(value).exists():
        return encode(str(Path(value).resolve()))
    return _encode_code(value)


def _encode_plugin(plugin: Any) -> Any:
    table = plugin_table(plugin)
    code = _encode_code(table.pop("class", None))
    attributes = table.pop(ATTRIBUTES, {})
    if not table and not attributes and not isinstance(plugin, Mapping):
        return code
    encoded = {"class": code, **_encode_data(table)}
    return encoded | {ATTRIBUTES: _encode_data(attributes)} if attributes else encoded


def map_locations(section: type[Section], settings: Any, change: Callable[[str], str]) -> Any:
    """Return encoded settings with `change` applied to each string that is a path or names code."""
    return _map_fields(section.model_fields, settings, change)


def _map_fields(fields: Mapping[str, FieldInfo], settings: Any, change: Callable[[str], str]) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {
        name: _map_setting(fields[name], each, change) if name in fields else each for name, each in settings.items()
    }


def _map_setting(field: FieldInfo, value: Any, change: Callable[[str], str]) -> Any:
    facts, inner = facts_of(field), section_in(field)
    if inner is not None:
        return _map_fields(inner.model_fields, value, change)
    if entry_kinds(field) and isinstance(value, dict):
        return {name: _map_fields(fields_of(entry_kinds(field)), each, change) for name, each in value.items()}
    if Fact.PLUGINS in facts:
        plugins = value if isinstance(value, list) else [value]
        return [_map_strings(each, change, "class", is_location=isinstance(each, str)) for each in plugins]
    return _map_strings(value, change, "", is_location=bool(facts & {Fact.CODE, Fact.PATH}))


def _map_strings(value: Any, change: Callable[[str], str], code_key: str, *, is_location: bool) -> Any:
    """Change every string if `is_location`, and otherwise those under `code_key` or marked as code."""
    if isinstance(value, str):
        return change(value) if is_location else value
    if isinstance(value, list):
        return [_map_strings(each, change, "", is_location=is_location) for each in value]
    if isinstance(value, dict):
        return {
            key: _map_strings(each, change, "", is_location=is_location or key in ("$code", code_key or "$code"))
            for key, each in value.items()
        }
    return value


def require_present(settings: Any, cure: str) -> None:
    """Refuse settings that hold something recorded by name only. `cure` is a call that passes it again."""
    lost = list(find_missing(settings))
    secrets = [place for place, each in lost if isinstance(each, Secret)]
    others = [f"{place} ({each.name})" for place, each in lost if not isinstance(each, Secret)]
    messages = []
    if secrets:
        messages.append(
            f"A run records no secret, so give this again: {listing(set(secrets))}. "
            f"Pass it as in {cure}, or in a command as --{secrets[0].replace('_', '-')} VALUE."
        )
    if others:
        messages.append(
            f"This run recorded by name only, as it cannot be imported: {', '.join(others)}. Pass it again, as in "
            f"{cure}. Code at the top level of a module, or of a script with a __main__ guard, is found by itself."
        )
    if messages:
        raise ConfigError("\n".join(messages))

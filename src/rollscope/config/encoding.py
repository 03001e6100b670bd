"""Settings as data that TOML and JSON can hold, from which a later process can resume.

Code is recorded as `module:name` or `file.py:name`, and paths are made absolute. What cannot be recorded, such as a
lambda, a secret or a large array, is recorded by name only: it decodes as `Missing`, and must be passed again.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic.fields import FieldInfo

from rollscope.config.facts import Fact, entry_fields, facts_of, is_table, section_in
from rollscope.config.plugins import ATTRIBUTES, plugin_table
from rollscope.config.schema import ALGORITHM_NAMES, Config, Learned
from rollscope.config.section import Section
from rollscope.config.user_attributes import is_restorable
from rollscope.errors import ConfigError, listing
from rollscope.utils.imports import Missing, reference_to, resolve
from rollscope.utils.serialization import MAX_INLINE_ARRAY, Secret, encode, find_missing

# A run's own config.toml keeps its format and versions under this table, which is not a setting.
ABOUT_TABLE = "rollscope"
FOUND_BY_ITSELF = 'Code is found by itself if it stands in a module, or in a script with `if __name__ == "__main__":`.'
# One of the user's own values with more items than this is recorded by name only.
MAX_ITEMS = 200_000
_CHARACTERS_PER_ITEM = 100


def encode_section(section: Section, *, given_only: bool = False) -> dict[str, Any]:
    """Return a section's settings as plain data.

    Args:
        section: A `Config`, or one of its sections.
        given_only: Leave out the settings that were not given, and so stand at their defaults.
    """
    encoded = {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if Fact.UNRECORDED in facts_of(field):
            continue
        if name in _unused_sections(section):
            continue
        if given_only and name not in section.model_fields_set:
            continue
        # TOML has no None, so one is spelt out only where it differs from the default.
        if value is None and field.default is None:
            continue
        encoded[name] = _encode_setting(field, value)
    return encoded


def _unused_sections(section: Section) -> set[str]:
    """Return the sections that are left out, since their defaults may differ when the run is read."""
    if isinstance(section, Learned):
        return {str(name) for name in ALGORITHM_NAMES if not getattr(section, name)}
    if isinstance(section, Config):
        unused = set[str](ALGORITHM_NAMES) - (section.algorithms_in_use() or {section.algorithm})
        if section.imitate.source is None:
            unused.add("imitate")
        if not section.self_play.model_fields_set:
            unused.add("self_play")
        return unused
    return set()


def _encode_setting(field: FieldInfo, value: Any) -> object:
    if isinstance(value, Section):
        # A policy's own `model` or `ppo`, which has no default factory, holds only its changes to the run's.
        return encode_section(value, given_only=field.default_factory is None)
    inner_section = section_in(field)
    if inner_section is not None:
        # The same changes, given as a dict.
        return {name: _encode_setting(inner_section.model_fields[name], change) for name, change in value.items()}
    if entry_fields(field):
        return {name: encode_section(entry) for name, entry in value.items()}

    facts = facts_of(field)
    if Fact.PLUGINS in facts:
        return [_encode_plugin(plugin) for plugin in value]
    if Fact.DATA in facts:
        return _encode_user_data(value)
    if Fact.CODE in facts:
        if is_table(field):
            return {name: _encode_baseline(baseline) for name, baseline in value.items()}
        if Fact.PATH in facts:
            return _encode_baseline(value)
        if env_spec := _encode_env_spec(value):
            return env_spec
        if callable(value) or isinstance(value, str):
            return _encode_code(value)
    if Fact.PATH in facts:
        return encode(str(Path(value).expanduser().resolve()))
    return encode(value, exact=Fact.IDS in facts)


def _encode_code(code: object) -> object:
    # A callable that knows its own string, such as a Unity env, offers it as `reference`.
    if not isinstance(code, type):
        own_reference = getattr(code, "reference", None)
        if isinstance(own_reference, str):
            return encode(own_reference)
    return encode(reference_to(code))


def _encode_env_spec(env: object) -> object:
    """Encode a Gymnasium id or `EnvSpec`. Return None for anything else.

    An id that is not Gymnasium's own is recorded with its spec, since a later process may not register it.
    """
    import gymnasium

    spec = gymnasium.registry.get(env) if isinstance(env, str) else env
    if not isinstance(spec, gymnasium.envs.registration.EnvSpec):
        return None
    entry_point = spec.entry_point
    is_built_in = isinstance(entry_point, str) and entry_point.startswith("gymnasium.")
    if is_built_in or spec.additional_wrappers:
        return spec.id

    if str(entry_point).startswith("__main__:"):
        # A later process has another `__main__`, so the code must be named by its file.
        entry_point = resolve(entry_point)
    described = {
        "id": spec.id,
        "entry_point": reference_to(entry_point),
        "kwargs": spec.kwargs,
        "max_episode_steps": spec.max_episode_steps,
    }
    if not is_small_and_plain(described):
        return spec.id
    return {"$spec": encode(described)}


def _encode_baseline(baseline: object) -> object:
    """Encode "random", code, the path of a run or checkpoint, or a `Scripted` or `Frozen` policy or its table."""
    if isinstance(baseline, Section):
        return encode_section(baseline)
    if isinstance(baseline, Mapping):
        table = dict(baseline)
        for key in table.keys() & {"path", "function"}:
            table[key] = _encode_baseline(table[key])
        return table
    if isinstance(baseline, str | Path) and baseline != "random" and Path(baseline).expanduser().exists():
        return encode(str(Path(baseline).expanduser().resolve()))
    return _encode_code(baseline)


def _encode_plugin(plugin: object) -> object:
    """Encode a callback, logger or wrapper as its class's name, or as a table if there is more to record."""
    arguments = plugin_table(plugin)
    code = _encode_code(arguments.pop("class", None))
    attributes = arguments.pop(ATTRIBUTES, {})
    if not arguments and not attributes and not isinstance(plugin, Mapping):
        return code
    table = {"class": code, **_encode_user_data(arguments)}
    if attributes:
        table[ATTRIBUTES] = _encode_user_data(attributes)
    return table


def _encode_user_data(table: Mapping[str, object]) -> dict[str, Any]:
    """Encode the user's own keyword arguments. A large value is recorded by name only."""
    recorded = {}
    for key, value in table.items():
        recorded[key] = _name_by_checksum(value) if _is_large(value, MAX_ITEMS) else value
    return encode(recorded)


def _name_by_checksum(data: object) -> Missing:
    """Name large data by a checksum, so that a run can tell when it is resumed on other data."""
    try:
        array = np.ascontiguousarray(data)
        # The bytes of an array of objects are addresses, which differ between processes.
        content = repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes()
        return Missing(f"large data {hashlib.sha1(content).hexdigest()[:8]}")
    except Exception:
        return Missing("large data")


def _is_large(value: object, max_items: int) -> bool:
    """Say whether a value holds more than `max_items` at all depths together, or an array too large to write inline."""
    pending = [value]
    count = 0
    while pending and count <= max_items:
        item = pending.pop()
        count += 1
        if isinstance(item, str | bytes):
            count += len(item) // _CHARACTERS_PER_ITEM
        elif isinstance(item, Mapping):
            pending.extend(item.values())
        elif isinstance(item, list | tuple | set):
            pending.extend(item)
        elif hasattr(item, "__array__") and not isinstance(item, type):
            size = int(np.prod(getattr(item, "shape", ())))
            if size > MAX_INLINE_ARRAY:
                return True
            count += size
    return count > max_items


def is_small_and_plain(value: object, items: int = MAX_ITEMS) -> bool:
    """Say whether a value can be recorded and restored exactly, and holds at most this many items."""
    if _is_large(value, items):
        return False
    try:
        return is_restorable(encode(value))
    except ConfigError:
        return False


def refuse_missing(settings: object, cure: str) -> None:
    """Raise `ConfigError` if decoded settings hold anything that was recorded by name only.

    Args:
        settings: Decoded settings.
        cure: An example, for the message, of a call that passes the missing value again.
    """
    secrets = []
    others = []
    for place, missing in find_missing(settings):
        if isinstance(missing, Secret):
            secrets.append(place)
        else:
            others.append(f"{place} ({missing.name})")

    messages = []
    if secrets:
        flag = secrets[0].replace("_", "-")
        messages.append(
            f"A run records no secret, so give this again: {listing(set(secrets))}. "
            f"Pass it as in {cure}, or in a command as --{flag} VALUE."
        )
    if others:
        messages.append(
            f"The run has this recorded by name only, since it cannot be imported: {', '.join(others)}. Pass it again, "
            f"as in {cure}, or in a command as in --env file.py:name. {FOUND_BY_ITSELF}"
        )
    if messages:
        raise ConfigError("\n".join(messages))

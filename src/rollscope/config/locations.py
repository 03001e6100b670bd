"""Rewriting the locations in encoded settings: the strings that are paths, or that name code."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from rollscope.config.facts import Fact, entry_fields, facts_of, section_in
from rollscope.config.section import Section

# Takes a location, and returns the one to use in its place.
LocationChange = Callable[[str], str]


def map_locations(section: type[Section], settings: object, change: LocationChange) -> Any:
    """Return a copy of a section's encoded settings, with `change` applied to each location.

    The settings have not been validated yet, so whatever is unknown or of the wrong type is left as it is.
    """
    return _map_fields(section.model_fields, settings, change)


def _map_fields(fields: Mapping[str, FieldInfo], settings: object, change: LocationChange) -> object:
    if not isinstance(settings, dict):
        return settings
    mapped = dict(settings)
    for name, value in settings.items():
        if name in fields:
            mapped[name] = _map_setting(fields[name], value, change)
    return mapped


def _map_setting(field: FieldInfo, value: object, change: LocationChange) -> object:
    inner_section = section_in(field)
    if inner_section is not None:
        return _map_fields(inner_section.model_fields, value, change)
    fields_of_entry = entry_fields(field)
    if fields_of_entry and isinstance(value, dict):
        return {name: _map_fields(fields_of_entry, entry, change) for name, entry in value.items()}

    facts = facts_of(field)
    if Fact.PLUGINS in facts:
        plugins = value if isinstance(value, list) else [value]
        return [_map_plugin(plugin, change) for plugin in plugins]
    if Fact.CODE in facts or Fact.PATH in facts:
        return _map_all_strings(value, change)
    return _map_marked_code(value, change)


def _map_plugin(plugin: object, change: LocationChange) -> object:
    """Change the name of a plugin's class, and any code among its arguments."""
    if isinstance(plugin, str):
        return change(plugin)
    return _map_marked_code(plugin, change, code_keys=("class", "$code"))


def _map_all_strings(value: object, change: LocationChange) -> object:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_map_all_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {key: _map_all_strings(item, change) for key, item in value.items()}
    return value


def _map_marked_code(value: object, change: LocationChange, code_keys: tuple[str, ...] = ("$code",)) -> object:
    """Change only what the user's own data marks as code. `code_keys` holds for the outermost table alone."""
    if isinstance(value, list):
        return [_map_marked_code(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    mapped = {}
    for key, item in value.items():
        if key in code_keys:
            mapped[key] = _map_all_strings(item, change)
        else:
            mapped[key] = _map_marked_code(item, change)
    return mapped

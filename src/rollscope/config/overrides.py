"""Laying changes over a saved run's settings, and telling what they change."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rollscope.config.facts import Fact, facts_of, fields_along, is_table
from rollscope.config.schema import Config
from rollscope.config.section import Section, merge
from rollscope.errors import ConfigError, brief
from rollscope.utils.readable_json import for_reading
from rollscope.utils.serialization import MAX_DEPTH


def changed(stored: Mapping[str, Any], changes: Mapping[str, Any], path: Sequence[str] = ()) -> dict[str, Any]:
    """Lay changes over stored settings. An empty table empties one, and None removes a baseline or a policy."""
    settings = dict(stored)
    parent = fields_along(Config, path)[-1] if path else None
    for key, value in changes.items():
        field = fields_along(Config, [*path, key])[-1]
        are_tables = isinstance(value, Mapping) and isinstance(stored.get(key), Mapping)
        if value is None and parent is not None and is_table(parent):
            settings.pop(key, None)
        elif not are_tables or (field is not None and is_table(field) and not value):
            settings[key] = value
        elif field is not None and Fact.DATA in facts_of(field):
            settings[key] = merge(stored[key], value)
        elif field is None and _is_another_kind(stored[key], value):
            settings[key] = value
        else:
            settings[key] = changed(stored[key], value, [*path, key])
    return settings


def _is_another_kind(stored: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """Say whether a policy or baseline becomes frozen or scripted, and so keeps none of its old settings."""
    return bool({"path", "function"} & given.keys() - stored.keys())


def settings_with(fact: Fact, encoded: Mapping[str, Any]) -> dict[str, Any]:
    """Return, by dotted name, those of a run's encoded settings that have a fact and are not at their defaults."""
    return dict(_settings_with(fact, encoded, []))


def _settings_with(fact: Fact, table: Mapping[str, Any], path: list[str]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        field = fields_along(Config, [*path, key])[-1]
        facts = facts_of(field) if field is not None else frozenset()
        if field is not None and fact in facts:
            # A setting that a later release adds, at its default, must not make two runs differ.
            if value not in (field.default, [], {}):
                yield ".".join([*path, key]), value
        elif isinstance(value, Mapping) and Fact.DATA not in facts:
            yield from _settings_with(fact, value, [*path, key])


def refuse_training_settings(changes: Mapping[str, Any], job: str, path: Sequence[str] = ()) -> None:
    """Raise for a setting that would be ignored, since only training uses it. `job` says what is done instead."""
    for key, value in changes.items():
        field = fields_along(Config, [*path, key])[-1]
        if isinstance(value, Section):
            value = {name: getattr(value, name) for name in value.model_fields_set}
        if field is not None and Fact.TRAINING in facts_of(field):
            inner = list(value)[:1] if isinstance(value, Mapping) else []
            name = ".".join([*path, key, *inner])
            raise ConfigError(f"Only training uses {name}, so it would do nothing in {job}. Leave it out.")
        if field is not None and isinstance(value, Mapping) and not is_table(field):
            refuse_training_settings(value, job, [*path, key])


def other_scoring(changes: Mapping[str, Any]) -> str:
    """Describe the changes under which an evaluation's scores are not the run's own. Usually there are none."""
    described = []
    for path, value in _leaves(changes, []):
        facts = {fact for field in fields_along(Config, path) if field is not None for fact in facts_of(field)}
        # More episodes, or other ones, measure the same thing.
        is_sample_only = path in (["evaluation", "episodes"], ["evaluation", "seed"])
        if facts & {Fact.TASK, Fact.SCORING} and not is_sample_only:
            name = ".".join(map(str, path))
            described.append(f"{name} = {brief(for_reading({name: value})[name])}")
    return ", ".join(described)


def _leaves(table: Mapping[str, Any], path: list[str]) -> Iterator[tuple[list[str], Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping) and value and len(path) < MAX_DEPTH:
            yield from _leaves(value, [*path, key])
        else:
            yield [*path, key], value

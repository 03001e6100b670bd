"""Applying a user's changes to a saved run's settings, and telling what those changes affect.

A `path` here is a setting's dotted name as a list of parts, such as `["ppo", "lr"]`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rollscope.config.facts import Fact, facts_of, field_at, fields_along, is_table
from rollscope.config.schema import Config
from rollscope.config.section import Section, given_settings, merge
from rollscope.errors import ConfigError, brief
from rollscope.utils.readable_json import to_readable
from rollscope.utils.serialization import MAX_DEPTH

# More episodes, or other ones, measure the same thing.
_CHOICE_OF_EPISODES = (["evaluation", "episodes"], ["evaluation", "seed"])


def apply_changes(stored: Mapping[str, Any], changes: Mapping[str, Any], path: Sequence[str] = ()) -> dict[str, Any]:
    """Return stored settings with changes applied.

    Tables are merged, with two exceptions. An empty table empties a setting such as `env_config`, and None removes
    an entry from one, such as a baseline or a policy.

    Args:
        stored: The run's settings, or those at `path`.
        changes: The user's changes to them.
        path: Where both lie in `Config`.
    """
    settings = dict(stored)
    has_users_keys = is_table(field_at(Config, path))
    for key, change in changes.items():
        if change is None and has_users_keys:
            settings.pop(key, None)
        elif isinstance(change, Mapping) and isinstance(stored.get(key), Mapping):
            settings[key] = _changed_table(stored[key], change, [*path, key])
        else:
            settings[key] = change
    return settings


def _changed_table(stored: Mapping[str, Any], changes: Mapping[str, Any], path: Sequence[str]) -> Mapping[str, Any]:
    field = field_at(Config, path)
    if is_table(field) and not changes:
        return changes
    if Fact.DATA in facts_of(field):
        # In the user's own data, None is a value like any other.
        return merge(stored, changes)
    if field is None and _becomes_frozen_or_scripted(stored, changes):
        # It keeps none of its old settings, which belong to another class.
        return changes
    return apply_changes(stored, changes, path)


def _becomes_frozen_or_scripted(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> bool:
    new_keys = changes.keys() - stored.keys()
    return "path" in new_keys or "function" in new_keys


def settings_with(fact: Fact, encoded: Mapping[str, Any], path: Sequence[str] = ()) -> dict[str, Any]:
    """Return, by dotted name, those of a run's encoded settings that have a fact and are not at their defaults."""
    selected = {}
    for key, value in encoded.items():
        key_path = [*path, key]
        field = field_at(Config, key_path)
        facts = facts_of(field)
        if field is not None and fact in facts:
            # A setting that a later release adds, at its default, must not make two runs differ.
            if value not in (field.default, [], {}):
                selected[".".join(key_path)] = value
        elif isinstance(value, Mapping) and Fact.DATA not in facts:
            selected.update(settings_with(fact, value, key_path))
    return selected


def refuse_training_settings(changes: Mapping[str, Any], job: str, path: Sequence[str] = ()) -> None:
    """Raise `ConfigError` for a change that would be ignored, since only training uses the setting.

    Args:
        changes: The user's changes to a saved run's settings, or to those at `path`.
        job: What is being done instead of training, for the message, such as "an evaluation".
        path: Where the changes lie in `Config`.
    """
    for key, value in changes.items():
        key_path = [*path, key]
        field = field_at(Config, key_path)
        if field is None:
            continue
        if isinstance(value, Section):
            value = given_settings(value)
        if Fact.TRAINING in facts_of(field):
            if isinstance(value, Mapping) and value:
                # Name what the user typed, such as `ppo.lr`, and not only its section.
                key_path.append(next(iter(value)))
            name = ".".join(key_path)
            raise ConfigError(f"Only training uses {name}, so it would do nothing in {job}. Leave it out.")
        if isinstance(value, Mapping) and not is_table(field):
            refuse_training_settings(value, job, key_path)


def describe_scoring_changes(changes: Mapping[str, Any]) -> str:
    """List the changes that make an evaluation's scores incomparable with the run's own, as `name = value, ...`.

    Usually there are none, and the text is empty.
    """
    described = []
    for path, value in _leaves(changes, []):
        if _affects_scores(path):
            name = ".".join(str(part) for part in path)
            # The value goes in under its name, which may show it to be a secret.
            shown = to_readable({name: value})[name]
            described.append(f"{name} = {brief(shown)}")
    return ", ".join(described)


def _affects_scores(path: list[str]) -> bool:
    if path in _CHOICE_OF_EPISODES:
        return False
    return any(facts_of(field) & {Fact.TASK, Fact.SCORING} for field in fields_along(Config, path))


def _leaves(table: Mapping[str, Any], path: list[str]) -> Iterator[tuple[list[str], Any]]:
    """Yield the path and the value of everything in nested tables. An empty table counts as a value."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value and len(path) < MAX_DEPTH:
            yield from _leaves(value, [*path, key])
        else:
            yield [*path, key], value

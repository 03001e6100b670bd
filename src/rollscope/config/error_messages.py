"""Wording what is wrong with a setting, and guessing which one an unknown name was meant to be."""

import difflib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from rollscope.errors import brief, listing
from rollscope.utils.redaction import mask_secrets

# How alike two names must be, from 0 to 1, for one to be taken as a misspelling of the other.
_VERY_ALIKE = 0.8
_SOMEWHAT_ALIKE = 0.6


def explain_fault(section: type[BaseModel], fault: Mapping[str, Any]) -> str:
    """Return the message for one entry of pydantic's `ValidationError.errors()`."""
    path = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "extra_forbidden":
        return explain_unknown(section, path)
    if fault["type"] == "missing":
        return f"The setting {path!r} is required."

    if fault["type"] == "model_type":
        problem = "is a section, and takes a table or dict of settings"
    else:
        problem = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")

    # A check of a whole section or table names the values at fault itself.
    if fault["type"] == "value_error" and isinstance(fault["input"], Mapping):
        return f"{path}: {problem}" if path else problem
    return f"{path} {problem}; it is {mask_secrets(brief(fault['input']))}."


def explain_unknown(section: type[BaseModel], path: str) -> str:
    """Return the message for a dotted name that is no setting, with the likeliest one or else the choices."""
    descriptions = _descriptions(section)
    parent, _, name = path.lower().rpartition(".")
    if likely := _likely_settings(parent, name, descriptions):
        advice = f"Did you mean {' or '.join(map(repr, likely))}?"
    else:
        advice = f"The choices are: {listing(_settings_in(parent, descriptions).values())}."
    return f"There is no setting {path!r}. {advice}"


def _descriptions(section: type[BaseModel]) -> dict[str, str]:
    """Return the description of each section and setting, by dotted name."""
    descriptions = {}
    for name, field in section.model_fields.items():
        descriptions[name] = field.description or ""
        factory = field.default_factory
        if isinstance(factory, type) and issubclass(factory, BaseModel):
            for inner_name, description in _descriptions(factory).items():
                descriptions[f"{name}.{inner_name}"] = description
    return descriptions


def _settings_in(parent: str, descriptions: Mapping[str, str]) -> dict[str, str]:
    """Return the dotted names of one section's settings, by their last parts."""
    paths = {}
    for path in descriptions:
        section, _, name = path.rpartition(".")
        if section == parent:
            paths[name] = path
    return paths


def _likely_settings(parent: str, name: str, descriptions: Mapping[str, str]) -> list[str]:
    """Return the settings that an unknown `name` in `parent` may stand for, by the surest rule that fits."""
    # Only last parts are compared, since a shared section would make any two names look alike.
    siblings = _settings_in(parent, descriptions)
    words = name.split("_")

    # Swapped letters, as in `rl` for `lr`.
    if anagrams := [path for sibling, path in siblings.items() if sorted(sibling) == sorted(name)]:
        return anagrams
    # A slip, as in `gama`.
    if misspelt := _closest(name, siblings, _VERY_ALIKE):
        return misspelt
    # The right name in the wrong section.
    if misplaced := [path for path in descriptions if path.rpartition(".")[2] == name]:
        return misplaced
    # Another library's name, as in `learning_rate`.
    if described := [path for path, text in descriptions.items() if path.startswith(parent) and _mentions(text, words)]:
        return described
    # A setting's name with more words, as in `clip_range`.
    if contained := [siblings[word] for word in words if word in siblings]:
        return contained
    return _closest(name, siblings, _SOMEWHAT_ALIKE)


def _closest(name: str, siblings: Mapping[str, str], cutoff: float) -> list[str]:
    return [siblings[match] for match in difflib.get_close_matches(name, siblings, n=1, cutoff=cutoff)]


def _mentions(description: str, words: list[str]) -> bool:
    """Say whether each of several words starts a word of a description. One word, or a short one, matches too much."""
    if len(words) < 2 or any(len(word) <= 2 for word in words):
        return False
    text = " " + " ".join(description.lower().split())
    return all(f" {word}" in text for word in words)

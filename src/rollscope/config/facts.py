"""Facts about settings, such as "this one holds code" or "saved weights depend on this one".

A fact is written once, in the annotation of the setting's field. Code that treats some settings specially asks for
the fact, and keeps no list of names of its own.
"""

import enum
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo


class Fact(enum.Enum):
    """A fact about a setting, given as in `env_config: Annotated[dict[str, Any], Fact.TASK, Fact.DATA]`."""

    TASK = enum.auto()
    """It decides what an episode is, so returns from before and after a change cannot be compared."""
    SCORING = enum.auto()
    """It decides how an evaluation is scored."""
    COMPARISON = enum.auto()
    """It decides what an evaluation compares the policy with."""
    WEIGHTS = enum.auto()
    """Saved weights depend on it, so a resume may not change it."""
    CODE = enum.auto()
    """It holds code, or strings that name code."""
    PLUGINS = enum.auto()
    """It lists objects, each given as itself, as code, or as a table with `class` and its arguments."""
    PATH = enum.auto()
    """It names a file or folder. Together with CODE, it names either."""
    DATA = enum.auto()
    """It is a table of the user's own keyword arguments, which are recorded exactly and never interpreted."""
    IDS = enum.auto()
    """It holds agents' ids, so a tuple must be recorded as a tuple and not as a list."""
    SEVERAL = enum.auto()
    """It takes a list, for which a flag gives several words."""
    LIMIT = enum.auto()
    """It ends a run."""
    TRAINING = enum.auto()
    """Only training uses it, so evaluating or replaying a saved run refuses it."""
    INCIDENTAL = enum.auto()
    """Runs that differ only in such settings are repeats of one experiment."""
    UNRECORDED = enum.auto()
    """The caller must give it each time, so it is neither written to a run nor read from one."""


@dataclass(frozen=True)
class Entries:
    """Goes in the annotation of a table whose values are sections, such as `policies`, and lists their classes."""

    classes: tuple[type[BaseModel], ...]


def facts_of(field: FieldInfo | None) -> frozenset[Fact]:
    """Return the facts in a field's annotation. A key that has no field has none."""
    if field is None:
        return frozenset()
    return frozenset(item for item in field.metadata if isinstance(item, Fact))


def names_with(section: type[BaseModel], fact: Fact) -> list[str]:
    """Return the names of a section's own settings that have a fact."""
    return [name for name, field in section.model_fields.items() if fact in facts_of(field)]


def types_of(annotation: Any) -> Iterator[Any]:
    """Yield the alternatives of an annotation, without their metadata: `str` and `NoneType` for `str | None`."""
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        yield from types_of(typing.get_args(annotation)[0])
    elif origin in (typing.Union, types.UnionType):
        for alternative in typing.get_args(annotation):
            yield from types_of(alternative)
    else:
        yield annotation


def is_table(field: FieldInfo | None) -> bool:
    """Say whether a setting is a dict whose keys the user chooses, such as `env_config`."""
    if field is None:
        return False
    return all(typing.get_origin(alternative) is dict for alternative in types_of(field.annotation))


def section_in(field: FieldInfo) -> Any:
    """Return the class of the section that a field holds, or None if it holds a plain setting."""
    for alternative in types_of(field.annotation):
        if isinstance(alternative, type) and issubclass(alternative, BaseModel):
            return alternative
    return None


def entry_fields(field: FieldInfo) -> dict[str, FieldInfo]:
    """Return the fields that an entry may have in a table of sections. For any other setting there are none.

    For `policies`, these are the fields of `Learned`, `Scripted` and `Frozen` together.
    """
    fields: dict[str, FieldInfo] = {}
    for item in field.metadata:
        if isinstance(item, Entries):
            for section in item.classes:
                fields.update(section.model_fields)
    return fields


def fields_along(section: type[BaseModel], path: Sequence[str]) -> list[FieldInfo | None]:
    """Return the field of each part of a dotted name. A key that the user chose, or an unknown name, has None.

    For `policies.red.ppo.lr` that is the field `policies`, None for `red`, the field `ppo` and the field `lr`.
    """
    along: list[FieldInfo | None] = []
    fields_here: Mapping[str, FieldInfo] = section.model_fields
    # The fields that follow if the next part is a key that the user chose.
    fields_of_entry: Mapping[str, FieldInfo] = {}
    for part in path:
        field = fields_here.get(part)
        along.append(field)
        if field is None:
            fields_here = fields_of_entry
            fields_of_entry = {}
        else:
            inner_section = section_in(field)
            fields_here = inner_section.model_fields if inner_section else {}
            fields_of_entry = entry_fields(field)
    return along


def field_at(section: type[BaseModel], path: Sequence[str]) -> FieldInfo | None:
    """Return the field that a dotted name ends at, or None if its last part is no setting."""
    if not path:
        return None
    return fields_along(section, path)[-1]

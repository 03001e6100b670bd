"""Facts about settings. Each is written once, on its field, and everything that needs one looks it up here."""

import enum
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo


class Fact(enum.Enum):
    """Goes in a field's annotation, as in `env_config: Annotated[dict[str, Any], Fact.TASK, Fact.DATA]`."""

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
    """It holds agents' ids, in which a tuple is not a list."""
    SEVERAL = enum.auto()
    """It takes a list, for which a flag gives several words."""
    LIMIT = enum.auto()
    """It ends a run."""
    TRAINING = enum.auto()
    """Only training uses it, so evaluating or replaying a saved run refuses it."""
    UNRECORDED = enum.auto()
    """It is the caller's to give each time, so it is neither written to a run nor read from one."""


@dataclass(frozen=True)
class Entries:
    """Goes in the annotation of a table whose values are sections, and lists their classes."""

    kinds: tuple[type[BaseModel], ...]


def facts_of(field: FieldInfo) -> frozenset[Fact]:
    """Return the facts in a field's annotation."""
    return frozenset(each for each in field.metadata if isinstance(each, Fact))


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


def is_table(field: FieldInfo) -> bool:
    """Say whether a setting is a dict whose keys the user chooses."""
    return all(typing.get_origin(each) is dict for each in types_of(field.annotation))


def section_in(field: FieldInfo) -> Any:
    """Return the class of the section that a field holds, or None if it holds a plain setting."""
    for each in types_of(field.annotation):
        if isinstance(each, type) and issubclass(each, BaseModel):
            return each
    return None


def names_with(section: type[BaseModel], fact: Fact) -> list[str]:
    """Return the names of a section's own settings that have a fact."""
    return [name for name, field in section.model_fields.items() if fact in facts_of(field)]


def fields_of(kinds: Iterable[type[BaseModel]]) -> dict[str, FieldInfo]:
    """Return the fields of several sections together, as an entry of `policies` may be any of three."""
    return {name: field for kind in kinds for name, field in kind.model_fields.items()}


def entry_kinds(field: FieldInfo) -> tuple[type[BaseModel], ...]:
    """Return the sections that the values of a table may be, if they are sections."""
    return next((each.kinds for each in field.metadata if isinstance(each, Entries)), ())


def fields_along(section: type[BaseModel], path: Sequence[str]) -> list[FieldInfo | None]:
    """Return the field of each part of a dotted name. A key that the user chose, or an unknown name, has None."""
    found: list[FieldInfo | None] = []
    fields: Mapping[str, FieldInfo] = section.model_fields
    entries: Mapping[str, FieldInfo] = {}
    for part in path:
        field = fields.get(part)
        found.append(field)
        if field is None:
            fields, entries = entries, {}
        else:
            inner = section_in(field)
            fields = inner.model_fields if inner else {}
            entries = fields_of(entry_kinds(field))
    return found

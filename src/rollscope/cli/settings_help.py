"""The list of settings under a command's `--help`, made from the fields of `Config`."""

import itertools
import textwrap
from collections.abc import Iterable

from pydantic.fields import FieldInfo

from rollscope.cli.commands import Command
from rollscope.config import Config
from rollscope.config.facts import Fact, facts_of, fields_along, section_in

_LINE_WIDTH = 110
_DESCRIPTION_COLUMN = 33


def all_settings() -> dict[str, FieldInfo]:
    """Return the field of every setting, by dotted name."""
    fields = {}
    for name, field in Config.model_fields.items():
        if section := section_in(field):
            fields.update({f"{name}.{key}": inner for key, inner in section.model_fields.items()})
        else:
            fields[name] = field
    return fields


def settings_help(command: Command) -> str:
    """Return the flag of each setting that a command uses, with its description. The common ones come first."""
    others = [name for name in all_settings() if name not in command.common and _is_used(name, command)]
    sections = itertools.groupby(others, key=lambda name: name.rpartition(".")[0])
    listed = "\n\n".join(_described(names) for _, names in sections)
    if not command.common:
        return f"settings:\n{listed}"
    return f"common settings:\n{_described(command.common)}\n\nother settings:\n{listed}"


def _is_used(name: str, command: Command) -> bool:
    if not command.trains and any(Fact.TRAINING in facts_of(field) for field in fields_along(Config, name.split("."))):
        return False
    # The setting's own name overrules that of its section.
    for key in (name, name.rpartition(".")[0], ""):
        if key in command.ignored:
            return False
        if key in command.settings:
            return True
    return False


def _described(names: Iterable[str]) -> str:
    fields = all_settings()
    lines = []
    for name in names:
        flag = f"  --{name} ".replace("_", "-")
        default = default_text(fields[name])
        text = f"{fields[name].description} [{default}]" if default else str(fields[name].description)
        first_indent = flag.ljust(_DESCRIPTION_COLUMN)
        indent = " " * _DESCRIPTION_COLUMN
        lines.append(textwrap.fill(text, _LINE_WIDTH, initial_indent=first_indent, subsequent_indent=indent))
    return "\n".join(lines)


def default_text(field: FieldInfo) -> str:
    """Return a setting's default, spelt as in a flag, or nothing if it is empty."""
    default = list(field.default) if isinstance(field.default, tuple) else field.default
    if field.is_required() or default is None or default in ({}, []):
        return ""
    return str(default).lower()

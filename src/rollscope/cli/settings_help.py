"""The list of settings under a command's `--help`, made from the fields of `Config`."""

import textwrap
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from rollscope.config import Config
from rollscope.config.facts import section_in
from rollscope.config.section import Section

_LINE_WIDTH = 110
_DESCRIPTION_COLUMN = 33


def settings_help() -> str:
    """Return each setting's flag, with its description and its default."""
    return "\n".join(["settings:", *_section_lines(Config, prefix="")])


def _section_lines(section: type[Section], prefix: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        subsection = section_in(field)
        if subsection is not None:
            yield ""
            yield from _section_lines(subsection, prefix=f"{name}.")
        elif not field.is_required():
            flag = f"  --{prefix}{name}".replace("_", "-")
            yield textwrap.fill(
                f"{field.description}{_default_note(field)}",
                _LINE_WIDTH,
                initial_indent=flag.ljust(_DESCRIPTION_COLUMN),
                subsequent_indent=" " * _DESCRIPTION_COLUMN,
            )


def _default_note(field: FieldInfo) -> str:
    """Return the default in brackets, spelt as in a flag, or nothing if the default is empty."""
    default = field.default
    if isinstance(default, tuple):
        default = list(default)
    if default is None or default in ({}, []):
        return ""
    return f" [{str(default).lower()}]"

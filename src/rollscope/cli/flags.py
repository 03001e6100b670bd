"""Settings as flags: `--section.key VALUE`. How each is read follows from its field."""

import argparse
import re
import textwrap
import tomllib
import types
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic.fields import FieldInfo

from rollscope.config import Config
from rollscope.config.facts import Fact, facts_of, fields_along, is_table, section_in, types_of
from rollscope.config.section import Section, merge, refuse_unknown
from rollscope.config.toml_file import read_settings
from rollscope.errors import ConfigError, brief
from rollscope.utils.redaction import is_password_name, is_secret_name, masked
from rollscope.utils.serialization import MAX_DEPTH

_SWITCH_WORDS = {"true", "false", "yes", "no", "on", "off", "1", "0"}


class _Flag:
    """One `--section.key`, with what its field says about the value."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.path = _path(text)
        self.is_negated = False
        fields = fields_along(Config, self.path)
        if fields[-1] is None and self.path[-1].startswith("no_"):
            positive = [*self.path[:-1], self.path[-1].removeprefix("no_")]
            if (field := fields_along(Config, positive)[-1]) is not None and field.annotation is bool:
                self.path, self.is_negated, fields[-1] = positive, True, field
        self.field = fields[-1]
        self.is_switch = self.field is not None and self.field.annotation is bool
        self.takes_several = self.field is not None and Fact.SEVERAL in facts_of(self.field)
        # Whether it names a key of `env_config` or the like, whose value is the user's own.
        self._is_data = any(field is not None and Fact.DATA in facts_of(field) for field in fields[:-1])
        # An entry of `agent_groups` is a list, as the table's annotation says.
        owner = fields[-2] if len(fields) > 1 else None
        self.takes_several |= owner is not None and is_table(owner) and Fact.IDS in facts_of(owner)

    def _kinds(self) -> list[Any]:
        return list(types_of(self.field.annotation)) if self.field is not None else []

    def _item_kinds(self) -> list[Any]:
        lists = [kind for kind in self._kinds() if typing.get_origin(kind) is tuple]
        return [each for kind in lists for each in types_of(typing.get_args(kind)[0])]

    def takes(self, word: str, taken: int) -> bool:
        """Say whether the next word of the command belongs to this flag, which has taken some already."""
        if word.startswith("--") or self.is_negated:
            return False
        if self.is_switch:
            return not taken and word.lower() in _SWITCH_WORDS
        if not taken or not self.takes_several:
            return not taken
        for kind in self._item_kinds():
            if kind is int:
                return re.fullmatch(r"[\d_.,e\[\]]+", word) is not None
            if typing.get_origin(kind) is Literal:
                return word.strip(",").lower() in typing.get_args(kind)
        return True

    def value(self, words: list[str]) -> Any:
        """Return the setting that the flag's words give."""
        if not words:
            if self.is_switch or self.field is None:
                return not self.is_negated
            raise ConfigError(f"{self.text} needs a value.")
        kinds, text = self._kinds(), words[0]
        if self.takes_several:
            return self._several(words)
        if text.strip().lower() == "none" and types.NoneType in kinds:
            return None
        if self._is_data and is_password_name(self.path[-1]):
            return text
        if (
            self._is_data
            and is_secret_name(self.path[-1])
            and not re.fullmatch(r"\d{1,6}|true|false|none|[\[{].*", text)
        ):
            return text
        is_code = self.field is not None and Fact.CODE in facts_of(self.field) and not is_table(self.field)
        if {str, Path, int} & set(kinds) or (is_code and text.strip().lower() != "none"):
            # A count is read by its field, which can tell 100.000 from 100.
            return text
        return _value(text)

    def joined(self, earlier: list[Any], value: list[Any]) -> list[Any]:
        """Return the list of a flag that may have been given before."""
        if earlier and self.field is not None and Fact.WEIGHTS in facts_of(self.field) and int in self._item_kinds():
            raise ConfigError(f"{self.text} is given twice. Give it once, with all its sizes.")
        return earlier + value if value else []

    def _several(self, words: list[str]) -> Any:
        are_plugins = self.field is not None and Fact.PLUGINS in facts_of(self.field)
        if are_plugins and any(word.startswith("{") and word.endswith("}") for word in words):
            return [_value(word) if word.startswith("{") else word for word in words]
        if words[0].lstrip().startswith(("[", "{")):
            return _value(" ".join(words))
        if [word.lower() for word in words] == ["none"]:
            return None if self.field is not None and self.field.default is None else []
        parts = [part.strip() for word in words for part in word.split(",") if part.strip()]
        if int not in self._item_kinds():
            return list(map(_value, parts)) if self.field is None or Fact.IDS in facts_of(self.field) else parts
        for word in words:
            if re.search(r"(^|,)[1-9],\d{3}(,|$)|,0\d", word):
                raise ConfigError(
                    f"In {self.text} {word}, a comma may part two numbers or mark thousands. "
                    "Write thousands with no comma, and part numbers with spaces."
                )
        return parts


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Return a command's own arguments, and the settings that the other flags give."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    if {"-h", "--help"} & set(arguments):
        parser.epilog = "\n".join(["settings:", *_help_lines(Config)])
    own: list[str] = []
    given: list[tuple[_Flag, list[str]]] = []
    pending = list(arguments)
    while pending:
        word = pending.pop(0)
        name, equals, text = word.partition("=")
        if not word.startswith("--") or name in parser._option_string_actions:
            own.append(word)
            continue
        flag, words = _Flag(name), [text] if equals else []
        while pending and not equals and flag.takes(pending[0], len(words)):
            words.append(pending.pop(0))
        given.append((flag, words))
    own += _swallowed_arguments(parser, own, given)
    settings: dict[str, Any] = {}
    lists: dict[tuple[str, ...], list[Any]] = {}
    for flag, words in given:
        value = flag.value(words)
        if flag.takes_several and isinstance(value, list):
            value = lists[tuple(flag.path)] = flag.joined(lists.get(tuple(flag.path), []), value)
        for key in reversed(flag.path):
            value = {key: value}
        settings = merge(settings, value)
    args = parser.parse_intermixed_args(own)
    refuse_unknown(Config, settings)
    return args, settings


def _swallowed_arguments(
    parser: argparse.ArgumentParser, own: list[str], given: list[tuple[_Flag, list[str]]]
) -> list[str]:
    """Take back ENV or RUN from the end of a list, as in `train --callbacks memory CartPole-v1`."""
    if any(word.partition("=")[0] == "--config" for word in own) and parser.prog.endswith(("train", "check")):
        return []
    options = parser._option_string_actions
    values = sum(word in options and options[word].nargs != 0 for word in own)
    lacking = len(parser._get_positional_actions()) - (sum(not word.startswith("-") for word in own) - values)
    for flag, words in reversed(given):
        if 0 < lacking < len(words) and flag.takes_several:
            taken = words[-lacking:]
            del words[-lacking:]
            return taken
    return []


def _path(flag: str) -> list[str]:
    """Split a flag into keys. Hyphens become underscores, except in a name of the user's own, such as a baseline's."""
    parts = flag.removeprefix("--").split(".")
    if len(parts) > MAX_DEPTH:
        raise ConfigError(f"The flag {brief(flag, 40)} nests more than {MAX_DEPTH} levels deep.")
    path: list[str] = []
    for part in parts:
        owner = fields_along(Config, path)[-1] if path else None
        is_users_name = owner is not None and is_table(owner) and Fact.DATA not in facts_of(owner)
        path.append(part if is_users_name else part.replace("-", "_"))
    return path


def _value(text: str) -> Any:
    """Read a value as TOML would, and as text if TOML cannot."""
    word = text.strip().lower()
    if word in ("true", "false", "none"):
        return {"true": True, "false": False, "none": None}[word]
    try:
        # With a # or a line end, TOML would read only the part before it.
        is_bare = not text.lstrip().startswith(("[", "{", '"', "'"))
        value = text if is_bare and re.search(r"[#\n]", text) else tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        if text.lstrip().startswith(("[", "{")):
            raise ConfigError(
                f"Cannot read {brief(masked(text), 200)}. Write lists and tables as in TOML: [1, 2] or {{a = 1}}."
            ) from None
        return float(text) if re.fullmatch(r"[-+]?(\.\d+|\d+\.)(e[-+]?\d+)?", word) else text
    return value if isinstance(value, int | float | str | list | dict) else text


def _help_lines(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if (inner := section_in(field)) is not None:
            yield ""
            yield from _help_lines(inner, f"{name}.")
        elif not field.is_required():
            flag = f"  --{prefix}{name}".replace("_", "-")
            text = f"{field.description}{_shown_default(field)}"
            yield textwrap.fill(text, 110, initial_indent=f"{flag:<33}", subsequent_indent=" " * 33)


def _shown_default(field: FieldInfo) -> str:
    default = list(field.default) if isinstance(field.default, tuple) else field.default
    return "" if default is None or default in ({}, []) else f" [{str(default).lower()}]"


def add_env_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the commands that start from an env."""
    parser.add_argument("env", metavar="ENV", nargs="?", help="a registered id, module:name or file.py:name")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="settings, which flags override")


def env_config(parser: argparse.ArgumentParser, args: argparse.Namespace, flags: dict[str, Any]) -> Config:
    """Return the settings of the file, the flags and ENV, each overriding the one before."""
    settings = merge(read_settings(args.config) if args.config else {}, flags)
    if args.env:
        settings["env"] = args.env
    if not any(key.lower() == "env" for key in settings):
        parser.error("give an ENV, or a --config file that sets env")
    return Config(**settings)

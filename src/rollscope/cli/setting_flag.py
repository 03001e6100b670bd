"""Reading one `--section.key VALUE` flag. The setting's field in `Config` decides how its value is read."""

import re
import tomllib
import types
import typing
from pathlib import Path
from typing import Any, Literal

from pydantic.fields import FieldInfo

from rollscope.config import Config
from rollscope.config.facts import Fact, facts_of, fields_along, is_table, types_of
from rollscope.errors import ConfigError, brief
from rollscope.utils.redaction import is_password_name, is_secret_name, mask_secrets
from rollscope.utils.serialization import MAX_DEPTH

_SWITCH_WORDS = {"true", "false", "yes", "no", "on", "off", "1", "0"}
_CONSTANTS = {"true": True, "false": False, "none": None}
# A word that may be part of a list of counts, such as `64`, `1e3` or `[64,`.
_COUNT_LIST_WORD = re.compile(r"[\d_.,e\[\]]+")
_COUNT_WITH_EXPONENT = re.compile(r"\d+(\.\d+)?[eE]\d")
# As in `1,024` or `64,000`.
_COMMA_THAT_MAY_MARK_THOUSANDS = re.compile(r"(^|,)[1-9],\d{3}(,|$)|,0\d")
# `.5` and `5.`, which TOML refuses.
_FLOAT_WITH_BARE_POINT = re.compile(r"[-+]?(\.\d+|\d+\.)(e[-+]?\d+)?")
# Values that are no secret, whatever their key is called: a small number, a constant, a list or a table.
_NOT_A_SECRET = re.compile(r"\d{1,6}|true|false|none|[\[{].*")


class SettingFlag:
    """One flag of a command line that changes a setting."""

    def __init__(self, name: str) -> None:
        """Look up the setting of a flag, whose `name` is as it was typed, such as `--ppo.max-grad-norm`."""
        self.name = name
        self.words: list[str] = []
        """The words of the flag's value. The caller adds them, for as long as `accepts` says so."""

        path = _setting_path(name)
        negated_switch = _negated_switch(path)
        self._is_negated = negated_switch is not None
        self.path = negated_switch or path
        """The keys that lead to the setting, such as `("ppo", "max_grad_norm")`."""

        # The field is None for a key that the user chose, as in `env_config`, and for a misspelt one.
        *parent_fields, field = fields_along(Config, self.path)
        self._field = field
        self._facts = _facts(field)
        self._types = list(types_of(field.annotation)) if field is not None else []
        self._item_types = _item_types(self._types)
        self._is_switch = _is_switch(field)
        self._is_user_data = any(Fact.DATA in _facts(parent) for parent in parent_fields)
        is_agent_group = bool(parent_fields) and _is_table_of_agent_lists(parent_fields[-1])
        self.takes_list = Fact.SEVERAL in self._facts or is_agent_group

    def accepts(self, word: str) -> bool:
        """Say whether `word`, the next of the command line, is part of this flag's value."""
        if word.startswith("--") or self._is_negated:
            return False
        if self._is_switch:
            return not self.words and word.lower() in _SWITCH_WORDS
        if not self.words:
            return True
        return self.takes_list and self._may_be_list_item(word)

    def _may_be_list_item(self, word: str) -> bool:
        for item_type in self._item_types:
            if item_type is int:
                return _COUNT_LIST_WORD.fullmatch(word) is not None
            if typing.get_origin(item_type) is Literal:
                return word.strip(",").lower() in typing.get_args(item_type)
        return True

    def value(self) -> Any:
        """Return the value that the flag's words give to its setting."""
        if self.words:
            return self._list_value() if self.takes_list else self._single_value(self.words[0])
        if self._is_switch or self._field is None:
            return not self._is_negated
        raise ConfigError(f"{self.name} needs a value.")

    def _single_value(self, text: str) -> Any:
        says_none = text.strip().lower() == "none"
        if says_none and types.NoneType in self._types:
            return None
        if self._may_be_secret(text):
            # A secret stays exactly as it was typed, even if it looks like a number.
            return text
        if str in self._types or Path in self._types:
            return text
        if self._names_code() and not says_none:
            return text
        if int in self._types:
            return _count_or_text(text)
        return _toml_value(text)

    def _may_be_secret(self, text: str) -> bool:
        if not self._is_user_data:
            return False
        key = self.path[-1]
        return is_password_name(key) or (is_secret_name(key) and not _NOT_A_SECRET.fullmatch(text))

    def _names_code(self) -> bool:
        return self._field is not None and Fact.CODE in self._facts and not is_table(self._field)

    def _list_value(self) -> Any:
        """Read a list, which may be written as `a b`, as `a,b`, in TOML, or as `none`."""
        words = self.words
        has_table = any(word.startswith("{") and word.endswith("}") for word in words)
        if Fact.PLUGINS in self._facts and has_table:
            # Each callback or logger is one word: a name, or a table with its arguments.
            return [_toml_value(word) if word.startswith("{") else word for word in words]
        if _starts_list_or_table(words[0]):
            return _toml_value(" ".join(words))
        if len(words) == 1 and words[0].lower() == "none":
            defaults_to_none = self._field is not None and self._field.default is None
            return None if defaults_to_none else []
        if str in self._types and len(words) == 1 and "," not in words[0]:
            # The setting tells a word from a list of that one word.
            return words[0]

        items = [item.strip() for item in ",".join(words).split(",") if item.strip()]
        if int in self._item_types:
            self._refuse_ambiguous_commas()
            return [_count_or_text(item) for item in items]
        if self._field is None or Fact.IDS in self._facts:
            # An agent's id may be a number.
            return [_toml_value(item) for item in items]
        return items

    def _refuse_ambiguous_commas(self) -> None:
        for word in self.words:
            if _COMMA_THAT_MAY_MARK_THOUSANDS.search(word):
                raise ConfigError(
                    f"In {self.name} {word}, a comma may part two numbers or mark thousands. "
                    "Write thousands with no comma, and part numbers with spaces."
                )

    def extend(self, earlier_items: list[Any], new_items: list[Any]) -> list[Any]:
        """Return the list of a flag that may have been given before. With no new items, as for `none`, it is empty."""
        lists_layer_sizes = Fact.WEIGHTS in self._facts and int in self._item_types
        if earlier_items and lists_layer_sizes:
            raise ConfigError(f"{self.name} is given twice. Give it once, with all its sizes.")
        if not new_items:
            return []
        return earlier_items + new_items


def _setting_path(flag_name: str) -> tuple[str, ...]:
    """Split a flag into keys. Hyphens become underscores, except in a name of the user's own, such as a baseline's."""
    parts = flag_name.removeprefix("--").split(".")
    if len(parts) > MAX_DEPTH:
        raise ConfigError(f"The flag {brief(flag_name, 40)} nests more than {MAX_DEPTH} levels deep.")
    path: list[str] = []
    for part in parts:
        parent = fields_along(Config, path)[-1] if path else None
        # The keys of a DATA table, such as `env_config`, are keyword arguments, and so have no hyphens.
        is_users_name = parent is not None and is_table(parent) and Fact.DATA not in facts_of(parent)
        path.append(part if is_users_name else part.replace("-", "_"))
    return tuple(path)


def _negated_switch(path: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return the path of the switch that a flag such as `--no-progress` turns off, or None for any other flag."""
    if not path[-1].startswith("no_") or fields_along(Config, path)[-1] is not None:
        return None
    switch_path = (*path[:-1], path[-1].removeprefix("no_"))
    return switch_path if _is_switch(fields_along(Config, switch_path)[-1]) else None


def _is_switch(field: FieldInfo | None) -> bool:
    return field is not None and field.annotation is bool


def _is_table_of_agent_lists(field: FieldInfo | None) -> bool:
    return field is not None and is_table(field) and Fact.IDS in facts_of(field)


def _facts(field: FieldInfo | None) -> frozenset[Fact]:
    return frozenset() if field is None else facts_of(field)


def _item_types(setting_types: list[object]) -> list[object]:
    """Return the types that a list setting's items may have: `int` for `tuple[int, ...] | None`."""
    item_types: list[object] = []
    for setting_type in setting_types:
        if typing.get_origin(setting_type) is tuple:
            item_types.extend(types_of(typing.get_args(setting_type)[0]))
    return item_types


def _starts_list_or_table(text: str) -> bool:
    return text.lstrip().startswith(("[", "{"))


def _count_or_text(text: str) -> int | str:
    """Read a count such as `20`, `100_000` or `1e5`. Other text is left to its field, which tells 100.000 from 100."""
    if _COUNT_WITH_EXPONENT.fullmatch(text) and float(text).is_integer():
        return int(float(text))
    try:
        return int(text)
    except ValueError:
        return text


def _toml_value(text: str) -> Any:
    """Read a value as TOML would, and as text if TOML cannot."""
    word = text.strip().lower()
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    is_delimited = text.lstrip().startswith(("[", "{", '"', "'"))
    if not is_delimited and ("#" in text or "\n" in text):
        # TOML would read only the part before the # or the line end.
        return text
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        if _starts_list_or_table(text):
            shown = brief(mask_secrets(text), 200)
            raise ConfigError(f"Cannot read {shown}. Write lists and tables as in TOML: [1, 2] or {{a = 1}}.") from None
        return float(text) if _FLOAT_WITH_BARE_POINT.fullmatch(word) else text
    # Text that TOML takes for a date or a time stays text.
    return value if isinstance(value, int | float | str | list | dict) else text

"""The values of a program's argparse flags: those on the command line, and otherwise their defaults."""

from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.rllib.launch.check.values import Call, External, Literal, Value, text_of

_SWITCHES = {"store_true": True, "store_false": False}
_TYPES = {"builtins.str": str, "builtins.int": int, "builtins.float": float}


class FlagValues:
    """Follows the calls that declare flags, on whichever parser."""

    def __init__(self, arguments: Sequence[str]) -> None:
        # By spelling: the word after each flag on the command line, or None if there is none.
        self._words: dict[str, str | None] = {}
        for argument, following in zip(arguments, [*arguments[1:], None], strict=False):
            if argument.startswith("-"):
                spelling, equals, word = argument.partition("=")
                self._words[spelling] = word if equals else following
        self._defaults: dict[str, Value] = {}
        self._chosen: dict[str, Value] = {}

    def value_of(self, name: str) -> Value:
        """Return what `args.<name>` would be."""
        return self._chosen.get(name, self._defaults.get(name))

    def assign(self, name: str, value: Value) -> None:
        """Follow `args.<name> = value`."""
        self._chosen[name] = value

    def set_defaults(self, call: Call) -> None:
        """Follow a call of `set_defaults`."""
        self._defaults.update({name: given.value for name, given in call.keywords.items()})

    def take_defaults(self, defaults: Mapping[str, Any]) -> None:
        """Follow a parser that the front makes."""
        for name, default in defaults.items():
            self._defaults[name] = Literal(default)
            spelling = f"--{name.replace('_', '-')}"
            if spelling not in self._words:
                continue
            if isinstance(default, bool):
                self._chosen[name] = Literal(True)
            else:
                self._chosen[name] = _converted(self._words[spelling], type(default))

    def add_argument(self, call: Call) -> None:
        """Follow a call of `add_argument`. Positional arguments stay unknown."""
        spellings = [text for given in call.positional if (text := text_of(given.value)) and text.startswith("-")]
        if not spellings:
            return
        long_spelling = next((spelling for spelling in spellings if spelling.startswith("--")), spellings[0])
        name = text_of(call.argument(None, "dest")) or long_spelling.lstrip("-").replace("-", "_")
        switched_to = _SWITCHES.get(text_of(call.argument(None, "action")) or "")
        is_plain = not call.keywords.keys() & {"action", "nargs"}
        converter = call.argument(None, "type") if "type" in call.keywords else External("builtins.str")
        kind = _TYPES.get(converter.name) if isinstance(converter, External) and is_plain else None

        if "default" in call.keywords:
            default = call.argument(None, "default")
            # argparse converts a default that is text, as it does a word.
            text = text_of(default)
            self._defaults[name] = default if text is None else _converted(text, kind)
        elif switched_to is not None:
            self._defaults[name] = Literal(not switched_to)
        elif is_plain and "required" not in call.keywords:
            self._defaults[name] = Literal(None)

        for spelling in self._words.keys() & spellings:
            is_switch = switched_to is not None
            self._chosen[name] = Literal(switched_to) if is_switch else _converted(self._words[spelling], kind)


def _converted(word: str | None, kind: type | None) -> Value:
    if word is None or kind is None or kind not in _TYPES.values():
        return None
    try:
        return Literal(kind(word))
    except ValueError:
        return None

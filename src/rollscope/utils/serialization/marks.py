"""The parts of the stored format that the encoder and the decoder share."""

import base64
import datetime
import decimal
import fractions
from collections.abc import Callable
from typing import Any, NamedTuple

# How deeply users' data may nest. The limit also catches a value that holds itself.
MAX_DEPTH = 32


class TextMark(NamedTuple):
    """How the values of one type are written as text, and read back."""

    name: str
    write: Callable[[Any], str]
    read: Callable[[str], Any]


def _to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


TEXT_MARKS: dict[type, TextMark] = {
    datetime.datetime: TextMark("$datetime", datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.date: TextMark("$date", datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: TextMark("$time", datetime.time.isoformat, datetime.time.fromisoformat),
    decimal.Decimal: TextMark("$decimal", str, decimal.Decimal),
    fractions.Fraction: TextMark("$fraction", str, fractions.Fraction),
    complex: TextMark("$complex", repr, complex),
    bytes: TextMark("$bytes", _to_base64, base64.b64decode),
}


def has_mark(encoded: object, mark: str) -> bool:
    """Say whether encoded data holds a mark, such as "$missing", at any depth."""
    if isinstance(encoded, dict):
        return mark in encoded or any(has_mark(value, mark) for value in encoded.values())
    if isinstance(encoded, list):
        return any(has_mark(item, mark) for item in encoded)
    return False

"""Reading settings files as people write and save them."""

import functools
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.config.encoding import ABOUT_TABLE
from rollscope.config.facts import Fact, field_at, names_with, types_of
from rollscope.config.locations import map_locations
from rollscope.config.schema import Config
from rollscope.config.section import THOUSANDS_WITH_POINTS, explain_ambiguous_count
from rollscope.errors import ConfigError, brief
from rollscope.utils.redaction import mask_secrets
from rollscope.utils.serialization import MAX_DEPTH, any_code, decode

_MAX_MEGABYTES = 64
_MAX_BYTES = _MAX_MEGABYTES * 2**20
# Ctrl-Z, with which some Windows tools end a text file.
_END_OF_FILE_MARK = "\x1a"

# tomllib takes quadratic time and memory over a dotted key, so a long one is caught before it is parsed.
# The quantifiers are possessive (`*+`, `++`), so that this search does not backtrack either.
_KEY_START = r"(?:^|[\[{,])[ \t]*+"
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""  # bare, "quoted" or 'literal'
_DOT = r"[ \t]*+\.[ \t]*+"
_TOO_LONG_KEY = re.compile(f"{_KEY_START}(?:{_KEY_PART}{_DOT}){{{MAX_DEPTH + 1}}}", re.MULTILINE)

# Patterns in a line that is not valid TOML, with the advice for each. The first that matches is used.
_COMMON_MISTAKES = {
    r"[\u00a0\u2000-\u200b\u202f\ufeff]": "It holds a no-break or invisible space; type the line again.",
    r"[\u2018\u2019\u201c\u201d]": "Use straight quotes.",
    r"^\s*```": "Remove the Markdown fence.",
    r'"[^"]*\\': "A Windows path needs 'single' quotes.",
    r"=\s*(True|False|TRUE|FALSE)": "Write true and false in lower case.",
    r"=\s*-?\d+,\d": "Write decimals with a point, and thousands as 100_000.",
    r"=\s*[A-Za-z]": "Put text in quotes.",
}


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file in UTF-8 or UTF-16, with any line ends."""
    return _parse(_read_text(path), path)


def read_settings(path: Path) -> dict[str, Any]:
    """Return a file's settings, for `Config(**settings)`. What was recorded by name only comes back as `Missing`."""
    text = _read_text(path)
    document = _parse(text, path)
    may_have_ambiguous_count = re.search(r"\d\.\d{3}\b", text)
    if may_have_ambiguous_count:
        _refuse_ambiguous_counts(tomllib.loads(text, parse_float=str), [])
    return decode_settings(document, path.parent)


def decode_settings(document: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return the settings in a parsed file that lies in `folder`. This imports any code that is marked `$code`."""
    settings = dict(document)
    is_runs_own_file = ABOUT_TABLE in settings
    if is_runs_own_file:
        # A run must not give itself a setting such as `trust_code`.
        for name in (ABOUT_TABLE, *names_with(Config, Fact.UNRECORDED)):
            settings.pop(name, None)
    settings = map_locations(Config, settings, functools.partial(_look_beside_file, folder))
    return decode(settings, code=any_code)


def _look_beside_file(folder: Path, location: str) -> str:
    """Let `file.py:name` mean a file in the settings file's folder, when the working folder has none."""
    file = location.rpartition(":")[0]
    if file.endswith(".py") and not Path(file).exists() and (folder / file).exists():
        return str(folder / location)
    return location


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is over {_MAX_MEGABYTES} MB, so it is not a settings file.")

    try:
        # json's detector tells the Unicode encodings apart, with or without a byte order mark.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path} is not UTF-8 or UTF-16 (see line {line_number}), and its code page cannot be told from its bytes. "
            "Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip(_END_OF_FILE_MARK)


def _parse(text: str, path: Path) -> dict[str, Any]:
    if key := _TOO_LONG_KEY.search(text):
        raise ConfigError(f"The key {brief(key.group(), 40)} in {path} nests more than {MAX_DEPTH} levels deep.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path} nests more than {MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_explain_bad_line(text, str(error))}") from None


def _explain_bad_line(text: str, error: str) -> str:
    """Quote the line that tomllib's error points at, with advice if its mistake is a common one."""
    place = re.search(r"at line (?P<number>\d+)", error)
    if place is None:
        return ""
    line = text.split("\n")[int(place["number"]) - 1]
    if not line:
        return ""
    quoted = f"The line is {brief(mask_secrets(line))}."
    for pattern, advice in _COMMON_MISTAKES.items():
        if re.search(pattern, line):
            return f"{quoted} {advice}"
    return quoted


def _refuse_ambiguous_counts(table: Mapping[str, Any], path: list[str]) -> None:
    """Catch `env_steps = 100.000`, which TOML reads as 100. The table holds its floats as the text that was typed."""
    for key, value in table.items():
        key_path = [*path, key]
        field = field_at(Config, key_path)
        if isinstance(value, dict):
            # A policy's id is no setting, but there are settings below it.
            if field is not None or path == ["policies"]:
                _refuse_ambiguous_counts(value, key_path)
            continue
        is_count = field is not None and int in types_of(field.annotation)
        if is_count and THOUSANDS_WITH_POINTS.fullmatch(str(value)):
            raise ConfigError(f"{'.'.join(key_path)} {explain_ambiguous_count(value)}.")

"""Reading settings files as people write and save them."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.config.encoding import ABOUT, map_locations
from rollscope.config.facts import Fact, fields_along, names_with, types_of
from rollscope.config.schema import Config
from rollscope.config.section import THOUSANDS_WITH_POINTS, ambiguous_count
from rollscope.errors import ConfigError, brief
from rollscope.utils.redaction import masked
from rollscope.utils.serialization import MAX_DEPTH, any_code, decode

MAX_BYTES = 64 * 2**20
# tomllib takes quadratic time and memory over a dotted key, so a long one is caught before it is parsed.
_LONG_KEY = re.compile(
    rf"""(?:^|[\[{{,])[ \t]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_DEPTH + 1}}}""",
    re.MULTILINE,
)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file in UTF-8 or UTF-16, with any line ends."""
    return _parse(_read_text(path), path)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MB, so it is not a settings file.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path} is not UTF-8 or UTF-16 (see line {line}), and its code page cannot be told from its bytes. "
            "Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _parse(text: str, path: Path) -> dict[str, Any]:
    if key := _LONG_KEY.search(text):
        raise ConfigError(f"The key {brief(key[0], 40)} in {path} nests more than {MAX_DEPTH} levels deep.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path} nests more than {MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_advice(text, str(error))}") from None


def _advice(text: str, error: str) -> str:
    number = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    causes = {
        r"[\u00a0\u2000-\u200b\u202f\ufeff]": "It holds a no-break or invisible space; type the line again.",
        r"[\u2018\u2019\u201c\u201d]": "Use straight quotes.",
        r"^\s*```": "Remove the Markdown fence.",
        r'"[^"]*\\': "A Windows path needs 'single' quotes.",
        r"=\s*(True|False|TRUE|FALSE)": "Write true and false in lower case.",
        r"=\s*-?\d+,\d": "Write decimals with a point, and thousands as 100_000.",
        r"=\s*[A-Za-z]": "Put text in quotes.",
    }
    cause = next((advice for pattern, advice in causes.items() if re.search(pattern, line)), "")
    return f"The line is {brief(masked(line))}. {cause}".strip() if line else ""


def read_settings(path: Path) -> dict[str, Any]:
    """Return a file's settings, for `Config(**settings)`. What was recorded by name only comes back as `Missing`."""
    text = _read_text(path)
    document = _parse(text, path)
    if re.search(r"\d\.\d{3}\b", text):
        _refuse_ambiguous_counts(tomllib.loads(text, parse_float=str), [])
    return settings_in(document, path.parent)


def _refuse_ambiguous_counts(table: Mapping[str, Any], path: list[str]) -> None:
    """Catch `env_steps = 100.000`, which TOML reads as 100. The table holds its floats as they were typed."""
    for key, value in table.items():
        fields = fields_along(Config, [*path, key])
        if not fields or fields[-1] is None:
            if isinstance(value, dict) and path[:1] == ["policies"] and len(path) == 1:
                _refuse_ambiguous_counts(value, [*path, key])
        elif isinstance(value, dict):
            _refuse_ambiguous_counts(value, [*path, key])
        elif int in types_of(fields[-1].annotation) and THOUSANDS_WITH_POINTS.fullmatch(str(value)):
            raise ConfigError(f"{'.'.join([*path, key])} {ambiguous_count(value)}.")


def settings_in(document: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return the settings of a file in `folder` that has been parsed."""

    def beside(location: str) -> str:
        """Let `file.py:name` mean a file beside the settings file, when the working folder has none."""
        file = location.rpartition(":")[0]
        if file.endswith(".py") and not Path(file).exists() and (folder / file).exists():
            return str(folder / location)
        return location

    unread = {ABOUT, *names_with(Config, Fact.UNRECORDED)} if ABOUT in document else set()
    settings = {key: value for key, value in document.items() if key not in unread}
    return decode(map_locations(Config, settings, beside), code=any_code)

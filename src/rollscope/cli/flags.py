"""Settings as flags: `--section.key VALUE`."""

import argparse
import re
import textwrap
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rollscope.config import Config
from rollscope.config.section import Section, merge, refuse_unknown
from rollscope.errors import ConfigError
from rollscope.storage.config_file import read_settings

# Below these, keys are the user's own and keep their hyphens.
_OPEN_TABLES = {"env_config", "module_config", "baselines", "resources", "info_keys", "agent_groups", "inputs"}
_LISTS = {"hidden", "wrappers", "callbacks", "loggers", "info_keys", "lower_is_better", "baseline_agents"}
_TEXT = {"env", "run_dir", "best_by", "metric", "ray_address"}


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Return a command's own arguments, and the settings that the other flags give."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    if {"-h", "--help"} & set(arguments):
        parser.epilog = "\n".join(["settings:", *_help_lines(Config)])
    own: list[str] = []
    settings: dict[str, Any] = {}
    pending = list(arguments)
    while pending:
        word = pending.pop(0)
        flag, equals, text = word.partition("=")
        if not word.startswith("--") or flag in parser._option_string_actions:
            own.append(word)
            continue
        path, words = _path(flag), [text] if equals else []
        many = path[-1] in _LISTS or path[-2:] in (["video", "envs"], ["video", "workers"])
        while pending and not pending[0].startswith("--") and (not words or (many and own)):
            words.append(pending.pop(0))
        value: Any = _list(words) if many and words else words[0] if words and _is_text(path) else _value(*words)
        if not words and path[-1].startswith("no_") and not _OPEN_TABLES & set(path):
            path[-1], value = path[-1].removeprefix("no_"), False
        for key in reversed(path):
            value = {key: value}
        settings = merge(settings, value)
    args = parser.parse_args(own)
    refuse_unknown(Config, settings)
    return args, settings


def _is_text(path: list[str]) -> bool:
    return path[-1] in _TEXT and not _OPEN_TABLES & set(path)


def _path(flag: str) -> list[str]:
    path: list[str] = []
    for part in flag.removeprefix("--").split("."):
        keeps_hyphens = (_OPEN_TABLES - {"env_config", "module_config"}) & set(path) or path == ["policies"]
        path.append(part if keeps_hyphens else part.replace("-", "_"))
    return path


def _value(text: str = "true") -> Any:
    """Read a value as TOML would, and as text if TOML cannot."""
    word = text.strip().lower()
    if word in ("true", "false", "none"):
        return {"true": True, "false": False, "none": None}[word]
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        if text.lstrip().startswith(("[", "{")):
            raise ConfigError(
                f"Cannot read {text!r}. Write lists and tables as in TOML: [1, 2] or {{a = 1}}."
            ) from None
        return float(text) if re.fullmatch(r"[-+]?(\.\d+|\d+\.)(e[-+]?\d+)?", word) else text
    return value if isinstance(value, int | float | str | list | dict) else text


def _list(words: list[str]) -> Any:
    if words[0].lstrip().startswith(("[", "{")):
        return _value(" ".join(words))
    return [_value(part) for word in words for part in word.split(",") if part]


def _help_lines(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        inner = field.default_factory
        if isinstance(inner, type) and issubclass(inner, Section):
            yield ""
            yield from _help_lines(inner, f"{name}.")
        elif not field.is_required():
            default = list(field.default) if isinstance(field.default, tuple) else field.default
            shown = "" if default is None or default in ({}, []) else f" [{str(default).lower()}]"
            flag = f"  --{prefix}{name}".replace("_", "-")
            yield textwrap.fill(
                f"{field.description}{shown}", 110, initial_indent=f"{flag:<33}", subsequent_indent=" " * 33
            )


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

"""Splitting a command line into the command's own arguments and the settings that `--section.key VALUE` flags give."""

import argparse
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollscope.cli.parser import CommandParser
from rollscope.cli.setting_flag import SettingFlag
from rollscope.cli.settings_help import settings_help
from rollscope.config import Config
from rollscope.config.section import merge, refuse_unknown
from rollscope.config.toml_file import read_settings


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Read a command line.

    argparse cannot read the settings itself, since tables such as `--env-config.<key>` take any key.

    Args:
        parser: The command's `CommandParser`, to which its own arguments have been added.
        arguments: The words after the command's name.

    Returns:
        The command's own arguments, and the settings that the other flags give, nested as `Config` takes them.
    """
    assert isinstance(parser, CommandParser)
    if "-h" in arguments or "--help" in arguments:
        parser.epilog = settings_help(parser.command)
    own_words, setting_flags = _split(parser, arguments)
    own_words += _reclaim_positionals(parser, own_words, setting_flags)
    settings = _nested_settings(setting_flags)
    args = parser.parse_intermixed_args(own_words)
    refuse_unknown(Config, settings)
    return args, settings


def _split(parser: CommandParser, arguments: Sequence[str]) -> tuple[list[str], list[SettingFlag]]:
    """Return the words that argparse is to read, and the setting flags, each holding the words of its value."""
    own_words = []
    setting_flags = []
    remaining = deque(arguments)
    while remaining:
        word = remaining.popleft()
        name, equals, attached_value = word.partition("=")
        if not word.startswith("--") or name in parser.options:
            own_words.append(word)
            continue
        flag = SettingFlag(name)
        if equals:
            flag.words.append(attached_value)
        else:
            while remaining and flag.accepts(remaining[0]):
                flag.words.append(remaining.popleft())
        setting_flags.append(flag)
    return own_words, setting_flags


def _reclaim_positionals(parser: CommandParser, own_words: list[str], setting_flags: list[SettingFlag]) -> list[str]:
    """Remove and return an ENV or RUN that a list flag has swallowed, as in `train --callbacks memory CartPole-v1`."""
    missing = _count_missing_positionals(parser, own_words)
    if missing <= 0:
        return []
    for flag in reversed(setting_flags):
        if flag.takes_list and len(flag.words) > missing:
            reclaimed = flag.words[-missing:]
            del flag.words[-missing:]
            return reclaimed
    return []


def _count_missing_positionals(parser: CommandParser, own_words: list[str]) -> int:
    has_config_file = any(word.partition("=")[0] == "--config" for word in own_words)
    if has_config_file and all(action.nargs == argparse.OPTIONAL for action in parser.positionals):
        # The file may name the env.
        return 0
    bare_words = sum(not word.startswith("-") for word in own_words)
    option_values = sum(word in parser.options and parser.options[word].nargs != 0 for word in own_words)
    positionals_given = bare_words - option_values
    return len(parser.positionals) - positionals_given


def _nested_settings(setting_flags: list[SettingFlag]) -> dict[str, Any]:
    """Return the flags' values as nested tables. A repeated list flag adds to its list; any other replaces."""
    settings: dict[str, Any] = {}
    lists_so_far: dict[tuple[str, ...], list[Any]] = {}
    for flag in setting_flags:
        value = flag.value()
        if flag.takes_list and isinstance(value, list):
            value = flag.extend(lists_so_far.get(flag.path, []), value)
            lists_so_far[flag.path] = value
        for key in reversed(flag.path):
            value = {key: value}
        settings = merge(settings, value)
    return settings


def add_env_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the commands that start from an env."""
    parser.add_argument("env", metavar="ENV", nargs="?", help="a registered id, module:name or file.py:name")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="settings, which flags override")


def config_from_arguments(parser: argparse.ArgumentParser, args: argparse.Namespace, flags: dict[str, Any]) -> Config:
    """Return the `Config` of a command that starts from an env. ENV overrides the flags, which override the file.

    Args:
        parser: The command's parser, which reports a missing env.
        args: The command's own arguments, from `parse`.
        flags: The settings from `parse`.
    """
    file_settings = read_settings(args.config) if args.config else {}
    settings = merge(file_settings, flags)
    if args.env:
        settings["env"] = args.env
    if not any(key.lower() == "env" for key in settings):
        parser.error("give an ENV, or a --config file that sets env")
    return Config(**settings)

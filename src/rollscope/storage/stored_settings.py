"""Reading a run's `config.toml`."""

import contextlib
import itertools
import os
from pathlib import Path
from typing import Any

from rollscope.config import Config
from rollscope.config.encoding import ABOUT_TABLE
from rollscope.config.toml_file import decode_settings, read_toml
from rollscope.errors import ConfigError, suggest
from rollscope.storage.layout import CONFIG, FORMAT, AboutRun, explain_newer_format
from rollscope.storage.migrations import upgrade_settings
from rollscope.storage.relocation import Relocation
from rollscope.utils.imports import add_import_roots

_MAX_RUNS_SEARCHED = 1000


def stored_settings(run: Path) -> dict[str, Any]:
    """Return a run's `config.toml` as it is written. No code that it names is imported.

    Raises:
        ConfigError: If the folder is not a run, or the file is damaged or from a newer release.
    """
    file = run / CONFIG
    if not os.path.isfile(file):
        raise ConfigError(f"{run} is not a run folder: it has no {CONFIG}. {_suggest_run(run)}".rstrip())
    document = read_toml(file)
    about: AboutRun = document.get(ABOUT_TABLE, {})
    if message := explain_newer_format(file, about.get("format", FORMAT)):
        raise ConfigError(message)
    return document


def _suggest_run(path: Path) -> str:
    """Return a sentence about the run that a wrong path may have been meant for, or no text if none is near."""
    with contextlib.suppress(OSError):
        if path.is_file() and (path.parent / CONFIG).is_file():
            return f"Give the folder, {path.parent}."
        folder = path if path.is_dir() else path.parent
        config_files = itertools.islice(folder.glob(f"*/{CONFIG}"), _MAX_RUNS_SEARCHED)
        runs = [file.parent for file in config_files]
        if runs:
            return suggest(path, runs, limit=8)
    return ""


def run_settings(run: Path) -> dict[str, Any]:
    """Return the settings that a run was made with, for `Config(**settings)`. This imports the code that they name."""
    encoded = stored_settings(run)
    about: AboutRun = encoded.pop(ABOUT_TABLE, {})
    upgrade_settings(encoded, about.get("format", FORMAT))

    relocation = Relocation(about.get("folder"), run)
    add_import_roots(relocation.roots(about.get("roots", ())))
    encoded = relocation.settings(Config, encoded)

    # The table marks the file as a run's own, even if it had lost it, so that `trust_code` is not read from it.
    settings = decode_settings({ABOUT_TABLE: about, **encoded}, run)
    settings["run_dir"] = run
    return settings

"""Reading a run's `config.toml`."""

import contextlib
import itertools
import os
from pathlib import Path
from typing import Any

from rollscope.config import Config
from rollscope.config.encoding import ABOUT
from rollscope.config.toml_file import read_toml, settings_in
from rollscope.errors import ConfigError, suggest
from rollscope.storage.layout import CONFIG, FORMAT, newer_format
from rollscope.storage.migrations import upgrade_settings
from rollscope.storage.relocation import Relocation
from rollscope.utils.imports import add_roots


def stored_settings(run: Path) -> dict[str, Any]:
    """Return a run's `config.toml` as it is written. No code that it names is imported."""
    if not os.path.isfile(run / CONFIG):
        raise ConfigError(f"{run} is not a run folder: it has no {CONFIG}.{_runs_near(run)}")
    document = read_toml(run / CONFIG)
    if message := newer_format(run / CONFIG, document.get(ABOUT, {}).get("format", FORMAT)):
        raise ConfigError(message)
    return document


def _runs_near(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file() and (path.parent / CONFIG).is_file():
            return f" Give the folder, {path.parent}."
        folder = path if path.is_dir() else path.parent
        if runs := [each.parent for each in itertools.islice(folder.glob(f"*/{CONFIG}"), 1000)]:
            return f" {suggest(path, runs, limit=8)}"
    return ""


def run_settings(run: Path) -> dict[str, Any]:
    """Return the settings that a run was made with, for `Config(**settings)`. This imports the code that they name."""
    document = stored_settings(run)
    about = document.pop(ABOUT, {})
    upgrade_settings(document, about.get("format", FORMAT))
    relocation = Relocation(about.get("folder"), run)
    add_roots(relocation.roots(about.get("roots", ())))
    return settings_in({ABOUT: about, **relocation.settings(Config, document)}, run) | {"run_dir": run}

"""The runs' settings as rows of text, marked where they differ between runs or from the defaults."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from rollscope.config import Config
from rollscope.config.encoding import encode_section
from rollscope.config.schema import ALGORITHM_NAMES
from rollscope.report.limits import shortened
from rollscope.storage.run_reader import Run
from rollscope.utils.readable_json import to_readable


class SettingRow(TypedDict):
    """One row of the page's table of settings."""

    name: str
    values: list[str | None]
    """One for each run, and None for a run that lacks the setting."""
    differs: bool
    """Whether the runs differ in it."""
    changed: bool
    """Whether the runs differ in it, or it is not at its default."""


def setting_rows(runs: Sequence[Run]) -> list[SettingRow]:
    """Return a row for each setting, and each package version, that any of the runs has."""
    texts_by_run = [_setting_texts(run) for run in runs]
    names: dict[str, None] = {}
    for texts in texts_by_run:
        names.update(dict.fromkeys(texts))
    # It always differs, and the runs are named after it already.
    names.pop("run_dir", None)
    return [_row(name, [texts.get(name) for texts in texts_by_run]) for name in names]


def limit_rows(rows: list[SettingRow], max_rows: int) -> list[SettingRow]:
    """Return at most `max_rows` rows. If some must go, those in which the runs differ come first."""
    if len(rows) <= max_rows:
        return rows
    differing_first = sorted(rows, key=lambda row: not row["differs"])
    return differing_first[:max_rows]


def _row(name: str, values: list[str | None]) -> SettingRow:
    # Values are compared before they are cut short.
    differs = len(set(values)) > 1
    is_default = name.startswith("versions.") or values[0] == _default_texts().get(name)
    return {
        "name": shortened(name),
        "values": [None if value is None else shortened(value) for value in values],
        "differs": differs,
        "changed": differs or not is_default,
    }


def _setting_texts(run: Run) -> dict[str, str]:
    settings = _without_marks({**run.settings, "versions": run.versions})
    # A run of format 1 may hold secrets, which `to_readable` hides.
    return _flatten(to_readable(settings))


@functools.cache
def _default_texts() -> dict[str, str]:
    # A run holds only the sections of its own algorithms. The defaults outside those are the first algorithm's.
    defaults: dict[str, Any] = {}
    for algorithm in ALGORITHM_NAMES:
        defaults = encode_section(Config(env="", algorithm=algorithm)) | defaults
    return _flatten(_without_marks(defaults))


def _flatten(settings: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Return each setting as text, by its dotted name."""
    texts = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            texts.update(_flatten(value, f"{prefix}{name}."))
        elif isinstance(value, str):
            texts[prefix + name] = value
        else:
            texts[prefix + name] = json.dumps(value, ensure_ascii=False, default=str)
    return texts


def _without_marks(value: Any) -> Any:
    """Drop the marks, such as `{"$tuple": ...}`, by which `config.toml` holds what TOML lacks."""
    if isinstance(value, list):
        return [_without_marks(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    # A mark is the only key of its table.
    mark = next(iter(value)) if len(value) == 1 else ""
    if mark == "$none":
        return None
    if mark == "$items":
        return {str(_without_marks(key)): _without_marks(item) for key, item in value[mark]}
    if mark.startswith("$"):
        return _without_marks(value[mark])
    return {key: _without_marks(item) for key, item in value.items()}

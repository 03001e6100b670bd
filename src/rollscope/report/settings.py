"""A run's settings as rows of text, beside the defaults."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rollscope.config import Config
from rollscope.config.encoding import encode_section
from rollscope.report.limits import shortened
from rollscope.utils.readable_json import for_reading


def _plain(value: Any) -> Any:
    """Drop the marks, such as `{"$tuple": ...}`, by which `config.toml` holds what TOML lacks."""
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if not isinstance(value, Mapping):
        return value
    mark = next(iter(value)) if len(value) == 1 else ""
    if mark == "$items":
        return {str(_plain(key)): _plain(each) for key, each in value[mark]}
    if mark.startswith("$"):
        return None if mark == "$none" else _plain(value[mark])
    return {key: _plain(each) for key, each in value.items()}


def _rows(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _rows(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


@functools.cache
def _defaults() -> dict[str, str]:
    return dict(_rows(_plain(encode_section(Config(env="")))))


def setting_rows(runs: Sequence[Mapping[str, Any]], most: int) -> tuple[list[dict[str, Any]], int]:
    """Return at most `most` rows, each with one value for each run, and how many settings there are."""
    # A run of format 1 may hold secrets, which reading hides.
    columns = [dict(_rows(for_reading(_plain(settings)))) for settings in runs]
    rows = []
    for name in dict.fromkeys(name for column in columns for name in column if name != "run_dir"):
        values = [column.get(name) for column in columns]
        shown = [None if value is None else shortened(value) for value in values]
        # Compared before they are cut short.
        differs = len(set(values)) > 1
        changed = differs or (values[0] != _defaults().get(name) and not name.startswith("versions."))
        rows.append({"name": shortened(name), "values": shown, "differs": differs, "changed": changed})
    if len(rows) <= most:
        return rows, len(rows)
    return sorted(rows, key=lambda row: not row["differs"])[:most], len(rows)

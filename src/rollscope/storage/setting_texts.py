"""A run's stored settings as text by dotted name, which is the form in which runs are shown and told apart."""

import json
from collections.abc import Mapping
from typing import Any

from rollscope.utils.readable_json import to_readable

# A resume changes these as a matter of course.
_ROUTINE_CHANGES = ("stop.", "run_dir", "progress", "loggers")
# Stands for a setting that a run does not have.
UNSET = "none"


def setting_texts(encoded: Mapping[str, Any]) -> dict[str, str]:
    """Return each of some encoded settings as text. Secrets, which a run of format 1 may hold, are hidden."""
    return _flatten(to_readable(_without_marks(encoded)))


def changed_settings(before: Mapping[str, Any], after: Mapping[str, Any], *, only_shared: bool) -> dict[str, list[str]]:
    """Return the old and the new text of each setting that a resume has changed, apart from its limits.

    Args:
        before: The encoded settings of the checkpoint.
        after: Those of the resumed run.
        only_shared: Leaves out settings that only one side has, as when `before` is from an earlier release.
    """
    old = setting_texts(before)
    new = setting_texts(after)
    return {
        name: [old.get(name, UNSET), new.get(name, UNSET)]
        for name in old | new
        if old.get(name) != new.get(name)
        and not name.startswith(_ROUTINE_CHANGES)
        and (not only_shared or (name in old and name in new))
    }


def _flatten(settings: Mapping[str, object], prefix: str = "") -> dict[str, str]:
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

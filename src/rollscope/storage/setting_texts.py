"""A run's stored settings as text by dotted name, which is the form in which runs are shown and told apart."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rollscope.utils.readable_json import to_readable

# Runs that differ only in these are repeats of one experiment.
_NOT_PART_OF_THE_EXPERIMENT = ("seed", "run_dir", "progress", "loggers")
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


class SettingGroup(NamedTuple):
    """Runs that differ only in their seed."""

    settings: dict[str, str]
    """The text of those settings in which the groups differ."""
    members: list[int]
    """The runs' places in the list that was grouped."""

    @property
    def name(self) -> str:
        """Such as `ppo.lr=0.001,ppo.epochs=4`."""
        return ",".join(f"{name}={text}" for name, text in self.settings.items()) or "all seeds"


def group_by_settings(texts_by_run: Sequence[Mapping[str, str]]) -> list[SettingGroup]:
    """Group runs, each given by its `setting_texts`, in the order in which each group first appears."""
    all_names = dict.fromkeys(name for texts in texts_by_run for name in texts)
    differing = [
        name
        for name in all_names
        if name not in _NOT_PART_OF_THE_EXPERIMENT and len({texts.get(name) for texts in texts_by_run}) > 1
    ]
    algorithms = {texts.get("algorithm") for texts in texts_by_run}
    groups: dict[tuple[str, ...], SettingGroup] = {}
    for place, texts in enumerate(texts_by_run):
        values = tuple(texts.get(name, UNSET) for name in differing)
        if values not in groups:
            settings = dict(zip(differing, values, strict=True))
            groups[values] = SettingGroup(_without_other_algorithms(settings, texts_by_run, place, algorithms), [])
        groups[values].members.append(place)
    return list(groups.values())


def _without_other_algorithms(
    settings: dict[str, str], texts_by_run: Sequence[Mapping[str, str]], place: int, algorithms: set[str | None]
) -> dict[str, str]:
    """Keep an algorithm's own settings only where they tell apart runs of that algorithm."""
    algorithm = texts_by_run[place].get("algorithm")
    peers = [texts for texts in texts_by_run if texts.get("algorithm") == algorithm]
    return {
        name: text
        for name, text in settings.items()
        if name.partition(".")[0] not in algorithms or len({texts.get(name) for texts in peers}) > 1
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

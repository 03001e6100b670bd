"""The runs' settings as rows of text, marked where they differ between runs or from the defaults."""

import functools
from collections.abc import Sequence
from typing import Any, TypedDict

from rollscope.config import Config
from rollscope.config.encoding import encode_section
from rollscope.config.schema import ALGORITHM_NAMES
from rollscope.report.limits import PageData, shortened
from rollscope.storage.experiments import experiment_of, group_by_settings
from rollscope.storage.run_reader import Run
from rollscope.storage.setting_texts import setting_texts


class SettingRow(TypedDict):
    """One row of the page's table of settings."""

    name: str
    values: list[str | None]
    """One for each run, and None for a run that lacks the setting. If the runs agree, there is only one."""
    differs: bool
    """Whether the runs differ in it."""
    changed: bool
    """Whether the runs differ in it, or it is not at its default."""


def settings_for_page(runs: Sequence[Run], max_rows: int) -> PageData:
    """Return a row for each setting and package version that any run has, and the runs that differ only in seed."""
    texts_by_run = [setting_texts({**run.settings, "versions": run.versions}) for run in runs]
    names = dict.fromkeys(name for texts in texts_by_run for name in texts)
    # It always differs, and the runs are named after it already.
    names.pop("run_dir", None)
    rows = [_row(name, [texts.get(name) for texts in texts_by_run]) for name in names]
    if len(rows) > max_rows:
        rows.sort(key=lambda row: not row["differs"])
    experiments = [experiment_of(run) for run in runs]
    groups = [{"name": shortened(group.name), "runs": group.members} for group in group_by_settings(experiments)]
    return {"settings": rows[:max_rows], "settings_in_all": len(rows), "groups": groups}


def _row(name: str, values: list[str | None]) -> SettingRow:
    # Values are compared before they are cut short.
    differs = len(set(values)) > 1
    is_default = name.startswith("versions.") or values[0] == _default_texts().get(name)
    return {
        "name": shortened(name),
        "values": [None if value is None else shortened(value) for value in (values if differs else values[:1])],
        "differs": differs,
        "changed": differs or not is_default,
    }


@functools.cache
def _default_texts() -> dict[str, str]:
    # A run holds only the sections of its own algorithms. The defaults outside those are the first algorithm's.
    defaults: dict[str, Any] = {}
    for algorithm in ALGORITHM_NAMES:
        defaults = encode_section(Config(env="", algorithm=algorithm)) | defaults
    return setting_texts(defaults)

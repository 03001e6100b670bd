"""Which runs are repeats of one experiment: those whose settings differ only in the seed, or in what is recorded."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rollscope.config import Config
from rollscope.config.facts import Fact, facts_of, fields_along
from rollscope.storage.files import read_lines
from rollscope.storage.layout import CHANGES
from rollscope.storage.run_reader import Run
from rollscope.storage.setting_texts import UNSET, setting_texts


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


@functools.lru_cache(maxsize=4096)
def is_incidental(name: str) -> bool:
    """Say whether the setting with this dotted name leaves a run the same experiment, whatever its value."""
    return any(Fact.INCIDENTAL in facts_of(field) for field in fields_along(Config, name.split(".")))


def experiment_of(run: Run) -> dict[str, str]:
    """Return the text of each setting that counts. One that a resume has changed holds its earlier values too."""
    texts = setting_texts(run.settings)
    for resume in reversed(list(read_lines(run.path / CHANGES))):
        for name, (before, _) in resume["changes"].items():
            texts[name] = f"{before} then {texts.get(name, UNSET)}"
    return {name: text for name, text in texts.items() if not is_incidental(name)}


def group_by_settings(experiments: Sequence[Mapping[str, str]]) -> list[SettingGroup]:
    """Group runs, each given by `experiment_of`, in the order in which each group first appears."""
    all_names = dict.fromkeys(name for texts in experiments for name in texts)
    differing = [name for name in all_names if len({texts.get(name) for texts in experiments}) > 1]
    algorithms = {texts.get("algorithm") for texts in experiments}
    groups: dict[tuple[str | None, ...], SettingGroup] = {}
    for place, texts in enumerate(experiments):
        values = tuple(texts.get(name) for name in differing)
        if values not in groups:
            settings = {name: texts.get(name, UNSET) for name in differing}
            groups[values] = SettingGroup(_without_other_algorithms(settings, experiments, place, algorithms), [])
        groups[values].members.append(place)
    return list(groups.values())


def _without_other_algorithms(
    settings: dict[str, str], experiments: Sequence[Mapping[str, str]], place: int, algorithms: set[str | None]
) -> dict[str, str]:
    """Keep an algorithm's own settings only where they tell apart runs of that algorithm."""
    algorithm = experiments[place].get("algorithm")
    peers = [texts for texts in experiments if texts.get("algorithm") == algorithm]
    return {
        name: text
        for name, text in settings.items()
        if name.partition(".")[0] not in algorithms or len({texts.get(name) for texts in peers}) > 1
    }

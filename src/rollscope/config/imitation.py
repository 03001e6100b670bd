"""The settings for starting from the user's own controller, or from its logs."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from rollscope.config.facts import Fact
from rollscope.config.section import AsSeveral, Count, Positive, Section, Size
from rollscope.utils.imports import Missing

# What the source is called among the baselines.
SOURCE = "source"

# `module:name` or `file.py:name`. The colon of a Windows drive is followed by a slash, so it does not match.
_CODE_REFERENCE = re.compile(r".+:[\w.]+")


def _read_source(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str):
        return value.strip()
    if value is None or callable(value) or isinstance(value, Missing):
        return value
    raise ValueError("should be a function, 'file.py:name', a run with step logs, or a Minari data set")


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int) else value


_Id = Annotated[str, BeforeValidator(_as_text)]


class ImitateConfig(Section):
    """Starting a run from a clone of a controller, or of recorded episodes: the `imitate` section.

    The clone is made when the trainer is. Training then goes on from it with any algorithm, and every evaluation
    compares the policy with the source, under `eval/vs/source/`.

    Example:
        rs.Config(env="LunarLander-v3", imitate={"source": my_controller, "steps": 20_000})
    """

    source: Annotated[Any, BeforeValidator(_read_source), Fact.CODE, Fact.PATH, Fact.COMPARISON] = None
    """What to clone: a function as for rs.Scripted, a run with step logs, or a Minari data set's folder or id."""
    steps: Size | None = None
    """How many env steps to take from a function: 50,000 by default. Of recorded steps, take only the last so many."""
    episodes: Annotated[tuple[_Id, ...] | None, AsSeveral, Fact.SEVERAL] = None
    """Take only the recorded episodes that have these ids."""
    policies: Annotated[tuple[_Id, ...] | None, AsSeveral, Fact.SEVERAL, Fact.COMPARISON] = None
    """The learned policies that start as clones. The default is all of them."""
    epochs: Size | None = None
    """How many passes cloning makes over the steps: 50 by default, or fewer if the steps are very many."""
    lr: Positive | None = None
    """Adam's first learning rate in cloning, which falls to 0. The default suits the network."""
    anchor_steps: Count | None = None
    """Over how many env steps of training the pull towards the clone fades: 100,000, or with sac 30,000."""

    @model_validator(mode="before")
    @classmethod
    def _read_objects(cls, settings: Any) -> Any:
        """Take a source that is an `rs.Scripted`, a loaded run or a loaded Minari data set, in a form that is kept."""
        if not isinstance(settings, Mapping):
            return settings
        source = settings.get("source")
        class_name = type(source).__name__
        if isinstance(source, Section) and class_name == "Scripted":
            return {**settings, "source": dict(source)["function"]}
        if class_name == "Run" and isinstance(getattr(source, "path", None), Path):
            return {**settings, "source": vars(source)["path"]}
        if class_name == "MinariDataset":
            return {**_minari_settings(source), **{key: settings[key] for key in settings if key != "source"}}
        return settings

    @model_validator(mode="after")
    def _check_each_setting_has_a_use(self) -> Self:
        changed = [name for name, value in self if value != type(self).model_fields[name].default]
        if self.source is None and changed:
            raise ValueError(f"imitate.{changed[0]} is set, but there is no imitate.source to clone.")
        if self.kind == "function" and self.episodes is not None:
            raise ValueError("imitate.episodes picks recorded episodes, and imitate.source is a function.")
        return self

    @property
    def kind(self) -> Literal["function", "recorded"] | None:
        """What the source is, or None if there is none."""
        source = self.source
        if source is None:
            return None
        if not isinstance(source, str):
            return "function"
        names_code = _CODE_REFERENCE.fullmatch(source) and not os.path.exists(source)
        return "function" if names_code else "recorded"

    def clones(self, policy: str) -> bool:
        """Say whether the learned policy with this id starts as a clone."""
        return self.source is not None and (self.policies is None or policy in self.policies)


def _minari_settings(dataset: Any) -> dict[str, Any]:
    """Return the settings that stand for a loaded data set, which may be a part of the one on disk."""
    settings: dict[str, Any] = {"source": Path(dataset.storage.data_path).parent}
    episodes = [int(index) for index in dataset.episode_indices]
    if episodes != list(range(dataset.storage.total_episodes)):
        settings["episodes"] = episodes
    return settings

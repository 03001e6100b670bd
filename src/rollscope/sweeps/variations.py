"""What a sweep varies: lists and ranges of values by dotted name, and the settings that one choice of them gives."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollscope.config import Config
from rollscope.config.facts import Fact, facts_of, field_at, fields_along, types_of
from rollscope.config.section import Section
from rollscope.errors import ConfigError, brief

# Far above what anyone runs, so that a slip is refused before it fills the disk.
MAX_RUNS = 10_000
_NUMBER = r"\s*([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
_RANGE = re.compile(rf"{_NUMBER}:{_NUMBER}(?::\s*(\w+)\s*)?")
_SET_BY_THE_SWEEP = {"seed": "Give the number of seeds instead.", "run_dir": "Each run gets a folder in the sweep's."}

# One value for each setting that is varied, by dotted name.
ChosenValues = dict[str, Any]


class Range(NamedTuple):
    """The numbers from `low` to `high`."""

    low: float
    high: float
    is_log: bool
    is_whole: bool


Variations = dict[str, list[Any] | Range]


def looks_like_range(text: str) -> bool:
    """Say whether some text has the form `LOW:HIGH` or `LOW:HIGH:log`."""
    return _RANGE.fullmatch(text) is not None


def read_variations(vary: Mapping[str, Any], config: Config) -> Variations:
    """Check the `vary` of `rs.sweep`, and return each setting's list or range."""
    if not isinstance(vary, Mapping):
        raise ConfigError(f'vary should be a dict such as {{"ppo.lr": [1e-4, 1e-3]}}, and is {brief(vary)}.')
    variations: Variations = {}
    for key, values in vary.items():
        if key in _SET_BY_THE_SWEEP:
            raise ConfigError(f"{key} cannot be varied. {_SET_BY_THE_SWEEP[key]}")
        if isinstance(values, str) and looks_like_range(values):
            variations[key] = _read_range(key, values)
        elif isinstance(values, list | tuple | range | np.ndarray) and len(values):
            variations[key] = [value.item() if isinstance(value, np.generic) else value for value in values]
        else:
            raise ConfigError(
                f"{key} should be varied over a list, or a range such as '1e-5:1e-2:log', and not {brief(values)}."
            )
    ends = {key: _ends_of(values) if isinstance(values, Range) else values for key, values in variations.items()}
    # A fault in any one value shows now, and not when a search first draws it.
    firsts = {key: values[0] for key, values in ends.items()}
    for key, values in ends.items():
        for value in values:
            with_choice(config, firsts | {key: value})
    return variations


def _read_range(key: str, text: str) -> Range:
    match = _RANGE.fullmatch(text)
    assert match is not None
    low, high, scale = float(match[1]), float(match[2]), (match[3] or "").lower()
    if scale not in ("", "log") or not low < high < math.inf or (scale and low <= 0):
        raise ConfigError(f"The range of {key} is {text!r}. Write LOW:HIGH, or LOW:HIGH:log with LOW above 0.")
    field = field_at(Config, key.split("."))
    is_written_whole = not re.search("[.eE]", match[1] + match[2])
    # The user's own settings have no type to go by.
    is_whole = is_written_whole if field is None else int in types_of(field.annotation)
    if is_whole and (low % 1 or high % 1):
        raise ConfigError(f"{key} is a whole number, so the ends of its range must be too, and are {text!r}.")
    return Range(low, high, bool(scale), is_whole)


def _ends_of(values: Range) -> list[Any]:
    return [int(end) if values.is_whole else end for end in (values.low, values.high)]


def changes_the_task(key: str) -> bool:
    """Say whether returns under two values of the setting with this dotted name may mean different things."""
    return any(Fact.TASK in facts_of(field) for field in fields_along(Config, key.split(".")))


def all_choices(variations: Variations, seeds: int) -> list[ChosenValues]:
    """Return every combination of some lists."""
    for key, values in variations.items():
        if isinstance(values, Range):
            raise ConfigError(f"{key} has a range, which is searched. Say for how many trials, as in --trials 20.")
    run_count = math.prod(map(len, variations.values())) * seeds
    if run_count > MAX_RUNS:
        raise ConfigError(f"That is {run_count:,} runs, and a sweep makes at most {MAX_RUNS:,}. Search with --trials.")
    return [dict(zip(variations, values, strict=True)) for values in itertools.product(*variations.values())]


def with_choice(config: Config, choice: ChosenValues) -> Config:
    """Return the settings with some changed. They are checked together, since one may need another."""
    changes: dict[str, Any] = {}
    for key, value in choice.items():
        name, *rest = key.split(".")
        changes[name] = _with_value(changes.get(name, getattr(config, name, {})), rest, value)
    return config.replace(**changes)


def _with_value(current: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    name, *rest = path
    entries = dict(current) if isinstance(current, Mapping) else {}
    if isinstance(current, Section):
        entries = {given: getattr(current, given) for given in current.model_fields_set}
    return entries | {name: _with_value(entries.get(name), rest, value)}

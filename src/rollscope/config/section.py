"""What settings are made of: frozen sections, and field types that read values as people type them."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rollscope.config.error_messages import explain_fault, explain_unknown
from rollscope.config.facts import Fact
from rollscope.errors import ConfigError
from rollscope.utils.imports import Missing

# The keys of `info` by which envs say that an episode has succeeded.
SUCCESS_KEYS = ("is_success", "success")
# 100.000 is a hundred thousand in much of the world, and a hundred in the rest.
THOUSANDS_WITH_POINTS = re.compile(r"\s*[1-9]\d{0,2}(\.\d{3})+\s*")


class Section(BaseModel):
    """Frozen settings that refuse unknown names and report every fault at once.

    The docstring under a field is its description. `--help` prints it, and it is searched for the words of an
    unknown name, which is how `learning_rate` leads to `ppo.lr`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            messages = [explain_fault(type(self), fault) for fault in error.errors()]
            raise ConfigError("\n".join(messages)) from None

    # Without this mark pydantic calls __init__ for nested sections, and their faults lose their paths.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some settings changed.

        Args:
            **changes: New values, by name. A dict given for a section changes only the keys that it holds, so
                `config.replace(ppo={"lr": 3e-4})` keeps the rest of `ppo`. Any other value replaces the old one.

        Raises:
            ConfigError: If a name is unknown or a value is not valid.
        """
        settings = given_settings(self)
        for name, value in changes.items():
            current = getattr(self, name) if name in type(self).model_fields else None
            if isinstance(current, Section) and isinstance(value, Mapping):
                settings[name] = {**given_settings(current), **value}
            else:
                settings[name] = value
        return type(self)(**settings)


def given_settings(section: Section) -> dict[str, Any]:
    """Return the settings that were given when a section was made, without those left to their defaults."""
    return {name: getattr(section, name) for name in section.model_fields_set}


def refuse_unknown(section: type[Section], names: Iterable[str]) -> None:
    """Raise `ConfigError` for the first name that is not one of a section's own settings."""
    for name in names:
        if name not in section.model_fields:
            raise ConfigError(explain_unknown(section, str(name)))


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `base` with `changes` applied. Where both hold a table, the two tables are merged too."""
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = merge(merged[key], value)
        else:
            merged[key] = value
    return merged


# The readers below run before pydantic's own checks, and pass on what they do not recognise for it to refuse.
# The text of a `ValueError` follows the setting's name in the message.


def _read_number(value: Any) -> Any:
    """Take numbers as people type them: in quotes, with underscores, or as 1e5 where a count is meant."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return int(value)
        with contextlib.suppress(ValueError):
            return float(value)
    return value


def _read_count(value: object) -> object:
    if isinstance(value, str) and THOUSANDS_WITH_POINTS.fullmatch(value):
        raise ValueError(explain_ambiguous_count(value))
    return _read_number(value)


def explain_ambiguous_count(text: str) -> str:
    """Say what is wrong with a count that matches `THOUSANDS_WITH_POINTS`."""
    with_underscores = text.strip().replace(".", "_")
    return f"has a point, which may mark decimals or thousands. Write {with_underscores} for thousands"


def _read_word(value: object) -> object:
    """Take one of a fixed set of words in any case, and with spaces round it."""
    return value.strip().lower() if isinstance(value, str) else value


def _read_several(value: object) -> Iterable[object] | None:
    """Take a single value as a list of one."""
    if value is None or isinstance(value, list | tuple | set | range):
        return value
    return [value]


def _read_code(value: object) -> object:
    if value is None or callable(value) or isinstance(value, str | Missing):
        return value
    raise ValueError("should be a function, a class, or a string such as 'file.py:name'")


def _read_schedule(value: object) -> float | tuple[tuple[float, float], ...]:
    """Take a constant, or a list of `[env_steps, value]` points."""
    is_constant = not isinstance(value, list | tuple)
    pairs: Any = [(0, value)] if is_constant else value
    try:
        points = tuple((float(_read_number(step)), float(_read_number(level))) for step, level in pairs)
    except (TypeError, ValueError):
        raise ValueError("should be a number, or [env_steps, value] pairs such as [[0, 1e-3], [1e6, 0]]") from None

    steps = [step for step, _ in points]
    levels = [level for _, level in points]
    if not points or not all(math.isfinite(number) and number >= 0 for number in steps + levels):
        raise ValueError("should hold finite numbers that are not negative")
    if any(earlier >= later for earlier, later in itertools.pairwise(steps)):
        raise ValueError("should have its env steps in rising order")
    return levels[0] if is_constant else points


def read_reductions(value: object) -> object:
    """Take a table from `info` key to reduction, or a list of keys, each of which gets its usual reduction."""
    if isinstance(value, Mapping):
        return value
    keys = _read_several(value) or ()
    # Success is a fact about an episode's end, so a mean over its steps would mislead.
    return {key: "last" if key in SUCCESS_KEYS else "mean" for key in keys}


AsWord = BeforeValidator(_read_word)
AsSeveral = BeforeValidator(_read_several)

# Whole numbers: a count may be zero, and a size may not.
Count = Annotated[int, Field(ge=0), BeforeValidator(_read_count)]
Size = Annotated[int, Field(ge=1), BeforeValidator(_read_count)]

# Finite floats.
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_read_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]

Code = Annotated[Any, BeforeValidator(_read_code), Fact.CODE]
Schedule = Annotated[float | tuple[tuple[float, float], ...], BeforeValidator(_read_schedule)]
Direction = Annotated[Literal["max", "min"], AsWord]
Reduction = Annotated[Literal["mean", "sum", "min", "max", "last"], AsWord]

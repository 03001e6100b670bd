"""What settings are made of: frozen sections, and values read as people type them."""

import difflib
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rollscope.config.facts import Fact
from rollscope.errors import ConfigError, brief, listing
from rollscope.utils.imports import Missing
from rollscope.utils.redaction import masked

# The keys of `info` by which envs say that an episode has succeeded.
SUCCESS_KEYS = ("is_success", "success")


def _number(value: Any) -> Any:
    """Take numbers as people type them: in quotes, with underscores, or as 1e5 where a count is meant."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for kind in (int, float):
            try:
                return kind(value)
            except ValueError:
                continue
    return value


# 100.000 is a hundred thousand in much of the world, and a hundred in the rest.
THOUSANDS_WITH_POINTS = re.compile(r"\s*[1-9]\d{0,2}(\.\d{3})+\s*")


def ambiguous_count(text: str) -> str:
    """Word the fault of a count that matches THOUSANDS_WITH_POINTS."""
    return f"has a point, which may mark decimals or thousands. Write {text.strip().replace('.', '_')} for thousands"


def _count(value: Any) -> Any:
    if isinstance(value, str) and THOUSANDS_WITH_POINTS.fullmatch(value):
        raise ValueError(ambiguous_count(value))
    return _number(value)


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _several(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple | set | range) else [value]


def _code(value: Any) -> Any:
    if value is None or callable(value) or isinstance(value, str | Missing):
        return value
    raise ValueError("should be a function, a class, or a string such as 'file.py:name'")


def _schedule(value: Any) -> Any:
    try:
        if isinstance(value, list | tuple):
            points = tuple((float(_number(step)), float(_number(rate))) for step, rate in value)
        else:
            points = ((0.0, float(_number(value))),)
    except (TypeError, ValueError):
        raise ValueError("should be a number, or [env_steps, value] pairs such as [[0, 1e-3], [1e6, 0]]") from None
    if not points or any(not 0 <= number < float("inf") for point in points for number in point):
        raise ValueError("should hold finite numbers that are not negative")
    if any(a[0] >= b[0] for a, b in itertools.pairwise(points)):
        raise ValueError("should have its env steps in rising order")
    return points if isinstance(value, list | tuple) else points[0][1]


def reduction_by_key(value: Any) -> Any:
    """Give each key of a list its usual reduction. Success is a fact about an episode's end, and no mean over steps."""
    if isinstance(value, Mapping):
        return value
    return {key: "last" if key in SUCCESS_KEYS else "mean" for key in _several(value) or ()}


AsNumber = BeforeValidator(_number)
AsWord = BeforeValidator(_word)
AsSeveral = BeforeValidator(_several)
Count = Annotated[int, Field(ge=0), BeforeValidator(_count)]
Size = Annotated[int, Field(ge=1), BeforeValidator(_count)]
Real = Annotated[float, Field(allow_inf_nan=False), AsNumber]
Positive = Annotated[Real, Field(gt=0)]
Weight = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Code = Annotated[Any, BeforeValidator(_code), Fact.CODE]
Schedule = Annotated[float | tuple[tuple[float, float], ...], BeforeValidator(_schedule)]
Direction = Annotated[Literal["max", "min"], AsWord]
Reduce = Annotated[Literal["mean", "sum", "min", "max", "last"], AsWord]


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


class Section(BaseModel):
    """Frozen settings that refuse unknown names and report every fault at once."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise ConfigError("\n".join(_explain(type(self), fault) for fault in error.errors())) from None

    # Without this mark pydantic calls __init__ for nested sections, and their faults lose their paths.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some settings changed. A dict given for a section changes only the keys it holds."""
        settings = {name: getattr(self, name) for name in self.model_fields_set}
        for name, value in changes.items():
            current = getattr(self, name) if name in type(self).model_fields else None
            if isinstance(current, Section) and isinstance(value, Mapping):
                value = {**{key: getattr(current, key) for key in current.model_fields_set}, **value}
            settings[name] = value
        return type(self)(**settings)


def _descriptions(section: type[Section]) -> dict[str, str]:
    """Return what each section and setting is for, by dotted name."""
    found = {}
    for name, field in section.model_fields.items():
        found[name] = field.description or ""
        if isinstance(field.default_factory, type) and issubclass(field.default_factory, Section):
            found |= {f"{name}.{inner}": text for inner, text in _descriptions(field.default_factory).items()}
    return found


def _meant(section: type[Section], path: str) -> str:
    """Say which setting an unknown one may stand for: misplaced, misspelt, or called what other libraries call it."""
    described, (parent, _, leaf) = _descriptions(section), path.lower().rpartition(".")
    # Only last parts are compared, since a shared section would make any two names look alike.
    beside = {name.rpartition(".")[2]: name for name in described if name.rpartition(".")[0] == parent}
    words = leaf.split("_")

    def alike(cutoff: float) -> list[str]:
        return [beside[name] for name in difflib.get_close_matches(leaf, beside, n=1, cutoff=cutoff)]

    def describes(text: str) -> bool:
        return len(words) > 1 and all(len(word) > 2 and f" {word}" in f" {text.lower()}" for word in words)

    near = (
        [name for own, name in beside.items() if sorted(own) == sorted(leaf)]
        or alike(0.8)
        or [name for name in described if name.rpartition(".")[2] == leaf]
        or [name for name, text in described.items() if name.startswith(parent) and describes(text)]
        or [beside[word] for word in words if word in beside]
        or alike(0.6)
    )
    return f"Did you mean {' or '.join(map(repr, near))}?" if near else f"The choices are: {listing(beside.values())}."


def refuse_unknown(section: type[Section], names: Iterable[str]) -> None:
    """Raise for the first name that is not one of a section's own."""
    for name in names:
        if name not in section.model_fields:
            raise ConfigError(_explain(section, {"type": "extra_forbidden", "loc": (name,)}))


def _explain(section: type[Section], fault: Mapping[str, Any]) -> str:
    path = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"There is no setting {path!r}. {_meant(section, path)}"
    if fault["type"] == "missing":
        return f"The setting {path!r} is required."
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "model_type":
        message = "is a section, and takes a table or dict of settings"
    if isinstance(fault["input"], Mapping) and fault["type"] == "value_error":
        return f"{path}: {message}" if path else message
    return f"{path} {message}; it is {masked(brief(fault['input']))}."

"""Users' data as TOML and strict JSON can hold it, with no pickle."""

import json
import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.errors import ConfigError, brief
from rollscope.references import Missing, reference_to, resolve

MAX_DEPTH = 32
_MAX_INLINE_ARRAY = 10_000


def encode(value: Any, *, exact: bool = True, arrays: dict[str, np.ndarray] | None = None, depth: int = 0) -> Any:
    """Return data in a form that `decode` restores. A one-key table such as `{"$tuple": ...}` marks what TOML lacks.

    Arrays go into `arrays` if it is given. Anything else that has no such form is recorded by name, as `Missing`.
    Without `exact`, tuples become lists.
    """
    if depth > MAX_DEPTH:
        raise ConfigError(f"A value nests more than {MAX_DEPTH} levels deep, or holds itself.")

    def inner(each: Any) -> Any:
        return encode(each, exact=exact, arrays=arrays, depth=depth + 1)

    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is float and not math.isfinite(value):
        return {"$float": str(value)}
    if type(value) in (bool, int, float, str):
        return value
    if value is None:
        return {"$none": True}
    if isinstance(value, Path):
        return {"$path": str(value)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        if arrays is not None:
            arrays[name := f"array.{len(arrays)}"] = value
            return {"$stored": name}
        if value.size <= _MAX_INLINE_ARRAY:
            return {"$array": [str(value.dtype), inner(value.tolist())]}
    if type(value) in (list, tuple, set, deque):
        items = [inner(each) for each in value]
        if isinstance(value, deque):
            return {"$deque": [items, inner(value.maxlen)]}
        return {f"${type(value).__name__}": items} if exact and not isinstance(value, list) else items
    if isinstance(value, Counter | defaultdict):
        kind = "counter" if isinstance(value, Counter) else "defaultdict"
        factory = inner(getattr(value, "default_factory", None))
        return factory if "$missing" in factory else {f"${kind}": [factory, inner(dict(value))]}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: inner(each) for key, each in value.items()}
        return {"$items": [[inner(key), inner(each)] for key, each in value.items()]}
    reference = Missing(brief(value)) if isinstance(value, str) else reference_to(value)
    return {"$missing": reference.name} if isinstance(reference, Missing) else {"$code": reference}


def decode(value: Any, arrays: Mapping[str, np.ndarray] | None = None, depth: int = 0) -> Any:
    """Undo `encode`."""
    if depth > 3 * MAX_DEPTH:
        raise ConfigError(f"A value nests more than {MAX_DEPTH} levels deep.")
    if isinstance(value, list):
        return [decode(each, arrays, depth + 1) for each in value]
    if not isinstance(value, dict):
        return value
    decoded = {key: decode(each, arrays, depth + 1) for key, each in value.items()}
    mark = next(iter(decoded)) if len(decoded) == 1 else None
    if mark == "$stored" and arrays is not None:
        return arrays[decoded[mark]]
    return _MARKS[mark](decoded[mark]) if mark in _MARKS else decoded


def _code_if_present(reference: str) -> Any:
    try:
        return resolve(reference)
    except ConfigError:
        return Missing(reference)


def _spec(described: dict[str, Any]) -> Any:
    import gymnasium

    if described["id"] in gymnasium.registry:
        return described["id"]
    entry = _code_if_present(described["entry_point"])
    return (
        entry
        if isinstance(entry, Missing)
        else gymnasium.envs.registration.EnvSpec(**described | {"entry_point": entry})
    )


_MARKS: dict[str | None, Any] = {
    "$none": lambda _: None,
    "$float": float,
    "$path": Path,
    "$array": lambda pair: np.array(pair[1], pair[0]),
    "$tuple": tuple,
    "$set": set,
    "$deque": lambda pair: deque(*pair),
    "$items": dict,
    "$counter": lambda pair: Counter(pair[1]),
    "$defaultdict": lambda pair: pair[0] if isinstance(pair[0], Missing) else defaultdict(*pair),
    "$spec": _spec,
    "$missing": Missing,
    "$code": _code_if_present,
}


def for_reading(value: Any, depth: int = 0) -> Any:
    """Return data as strict JSON for people and tools to read: NaN becomes null, and unknown objects their repr."""
    if isinstance(value, np.ndarray | np.generic) or (hasattr(value, "detach") and hasattr(value, "tolist")):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, Mapping) and depth < MAX_DEPTH:
        return {_key_text(key, value): for_reading(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple | set | deque) and depth < MAX_DEPTH:
        return [for_reading(each, depth + 1) for each in value]
    return str(value) if isinstance(value, Path) else brief(value, 200)


def _key_text(key: Any, owner: Mapping[Any, Any]) -> str:
    text = str(tuple(for_reading(key)) if isinstance(key, tuple) else key)
    return f"{text} ({type(key).__name__})" if not isinstance(key, str) and text in owner else text


_STRICT = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def json_line(value: Any) -> str:
    """Return one line of strict JSON, with its newline."""
    try:
        return _STRICT.encode(value) + "\n"
    except (TypeError, ValueError):
        return _STRICT.encode(for_reading(value)) + "\n"

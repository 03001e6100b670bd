"""Bringing an `rllib.json` of an earlier format up to today's, as it is read. The file stays as it is."""

from typing import Any

from rollscope.rllib.names import PACKAGE, PUBLIC_NAMES, is_internal

# Format 1 named code by its module, as in `rollscope.rllib.policy:PolicySpec`. The public name is the one after the
# colon, but for these.
_PUBLIC_NAME_OF = {"Runner": "EnvRunner", "RunnerGroup": "EnvRunnerGroup", "stacked": "batch", "mark": "PublicAPI"}


def upgrade(described: dict[str, Any]) -> None:
    """Update a checkpoint's JSON in place. A checkpoint of format 1 still has no `format` key afterwards."""
    if "format" in described:
        return
    for value in described["config"].values():
        _use_public_names(value)


def public_reference(reference: str) -> str | None:
    """Return a reference of format 1 as it is stored today, or None for code that has no public name."""
    if not is_internal(reference):
        return reference
    name, dot, member = reference.partition(":")[2].partition(".")
    name = _PUBLIC_NAME_OF.get(name, name)
    if name not in PUBLIC_NAMES:
        return None
    return f"{PACKAGE}:{name}{dot}{member}"


def _use_public_names(described: dict[str, Any]) -> None:
    """Rewrite the references in one described value. Plain text that only looks like one is left alone."""
    ((kind, content),) = described.items()
    if kind == "code":
        label, reference = content
        if reference is not None:
            described[kind] = [label, public_reference(reference)]
    elif kind == "spec":
        reference, fields = content
        described[kind] = [public_reference(reference) or reference, fields]
        _use_public_names(fields)
    elif kind == "dict":
        for key, value in content:
            _use_public_names(key)
            _use_public_names(value)
    elif kind in ("list", "tuple", "set"):
        for item in content:
            _use_public_names(item)
    elif kind == "multi_agent":
        _use_public_names(content)

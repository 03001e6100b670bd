"""The errors and the warning that rollscope raises, and helpers that word them."""

import difflib
import importlib
import os
import re
import shlex
from collections.abc import Iterable
from types import ModuleType


class RollscopeError(Exception):
    """A problem whose message names the cause and the cure; the command line shows it without a traceback."""


class ConfigError(RollscopeError, ValueError):
    """A setting, callback or path that cannot be used."""


class EnvError(RollscopeError, ValueError):
    """An env returned something that breaks its own spaces or its interface."""


class EnvTimeoutError(RollscopeError, TimeoutError):
    """One env call outlasted `rollout.timeout_s`."""


class WorkerError(RollscopeError, RuntimeError):
    """A worker or a remote env's process died."""


class CheckpointError(RollscopeError, ValueError):
    """A checkpoint is absent, damaged or from a newer release."""


class DivergedError(RollscopeError, ArithmeticError):
    """An update gave weights that are not finite, and was undone."""


class RollscopeWarning(UserWarning):
    """Something was skipped or may mislead, and the run goes on."""


def suggest(name: object, known: Iterable[object], *, limit: int = 40, otherwise: str | None = None) -> str:
    """Return a sentence with the known name nearest to `name`. If none is near: `otherwise`, or a list of them."""
    names = {str(each).lower(): str(each) for each in known}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.6)
    if nearest:
        return f"Did you mean {names[nearest[0]]!r}?"
    return f"The choices are: {listing(names.values(), limit=limit)}." if otherwise is None else otherwise


def listing(names: Iterable[object], *, limit: int = 40) -> str:
    """Join names for a message, cutting a long list short."""
    shown = sorted(map(str, names))
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more if shown else "(none)"


def brief(value: object, limit: int = 80) -> str:
    """Return a one-line repr that is short enough for a message."""
    text = " ".join(repr(value).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def printable(text: object) -> str:
    """Escape control characters, so that a user's name cannot steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def shell_word(path: object) -> str:
    """Return a path as one argument of a command that the user may paste into a shell."""
    text = str(path)
    if text.startswith("-"):
        text = os.path.join(os.curdir, text)
    return f'"{text}"' if os.name == "nt" else shlex.quote(text)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or give the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module.partition(".")[0]:
            raise
        raise ConfigError(
            f"{purpose} needs {module}, which is not installed. "
            f'In your clone of rollscope, run: pip install ".[{extra}]"'
        ) from None

"""The errors and the warning that rollscope raises, and helpers that word them."""

import difflib
import importlib
import os
import re
import shlex
from collections.abc import Iterable
from types import ModuleType

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class RollscopeError(Exception):
    """A problem whose message says what went wrong and what to do. The command line shows it without a traceback."""


class ConfigError(RollscopeError, ValueError):
    """A setting, callback or path that cannot be used."""


class EnvError(RollscopeError, ValueError):
    """An env returned something that breaks its own spaces or its interface."""


class EnvTimeoutError(RollscopeError, TimeoutError):
    """One env call took longer than `rollout.timeout_s`."""


class WorkerError(RollscopeError, RuntimeError):
    """A worker or a remote env's process died."""


class CheckpointError(RollscopeError, ValueError):
    """A checkpoint is absent, damaged or from a newer release."""


class DivergedError(RollscopeError, ArithmeticError):
    """An update gave weights that are not finite, and was undone."""


class RollscopeWarning(UserWarning):
    """Something was skipped or may mislead, and the run goes on."""


def suggest(name: object, known: Iterable[object], *, limit: int = 40, otherwise: str | None = None) -> str:
    """Return a sentence that helps with a misspelt name, such as "Did you mean 'gamma'?".

    Args:
        name: The name that was not found.
        known: The names that exist. Case is ignored in comparing them.
        limit: The most names to list if none is close.
        otherwise: What to return if none is close, in place of that list.
    """
    by_lowercase = {str(choice).lower(): str(choice) for choice in known}
    closest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0.6)
    if closest:
        return f"Did you mean {by_lowercase[closest[0]]!r}?"
    if otherwise is not None:
        return otherwise
    return f"The choices are: {listing(by_lowercase.values(), limit=limit)}."


def listing(names: Iterable[object], *, limit: int = 40) -> str:
    """Sort names and join them for a message. Those beyond `limit` are only counted."""
    sorted_names = sorted(str(name) for name in names)
    if not sorted_names:
        return "(none)"
    text = ", ".join(sorted_names[:limit])
    if len(sorted_names) > limit:
        text += f" and {len(sorted_names) - limit} more"
    return text


def brief(value: object, limit: int = 80) -> str:
    """Return a value's repr on one line of at most `limit` characters."""
    text = " ".join(repr(value).split())
    if len(text) <= limit:
        return text
    return text[: limit - 3] + "..."


def printable(text: object) -> str:
    """Escape control characters, so that printing a user's text cannot send commands to the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match.group()).strip("'"), str(text))


def shell_word(path: object) -> str:
    """Quote a path as one argument of a command that the user may paste into a shell."""
    text = str(path)
    if text.startswith("-"):
        # It would be read as a flag.
        text = os.path.join(os.curdir, text)
    if os.name == "nt":
        return f'"{text}"'
    return shlex.quote(text)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency.

    Args:
        module: The module's dotted name.
        extra: The extra of rollscope that installs it.
        purpose: What needs it, as the start of a sentence.

    Raises:
        ConfigError: It is not installed. The message gives the command that installs it.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        wanted_package = module.partition(".")[0]
        missing_package = (error.name or "").partition(".")[0]
        if missing_package != wanted_package:
            # It is installed, but one of its own imports is not.
            raise
        raise ConfigError(
            f"{purpose} needs {module}, which is not installed. "
            f'In your clone of rollscope, run: pip install ".[{extra}]"'
        ) from None

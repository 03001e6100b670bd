"""Telling, at the end of a run, of the refusals that the program caught.

Each process appends them to one file (see `data/unsupported.py`). This module makes that file, and reads it.
"""

import contextlib
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rollscope.errors import RollscopeError, printable
from rollscope.rllib.data.unsupported import RECORD_VARIABLE, LackingMemberError, record_live_refusals
from rollscope.rllib.launch.check.handlers import names_caught_at
from rollscope.rllib.launch.check.sources import UnreadableError, is_library, parse, shown_path

_MOST_SHOWN = 20


@dataclass(frozen=True)
class _Caught:
    message: str
    # Whether it is also an AttributeError.
    is_member: bool
    # The file and line of each frame outside rollscope, from the one that caught it inwards.
    frames: list[tuple[str, int]]


@contextlib.contextmanager
def reported_at_end(script: Path) -> Iterator[None]:
    """Print to stderr, on leaving, each refusal that was caught meanwhile, here or in a process started from here."""
    descriptor, record = tempfile.mkstemp(prefix="rollscope-refusals-", suffix=".jsonl")
    os.close(descriptor)
    outer_record = os.environ.get(RECORD_VARIABLE)
    os.environ[RECORD_VARIABLE] = record
    process_id = os.getpid()
    ending = ""
    try:
        yield
    except BaseException as error:
        ending = _as_printed(error)
        raise
    finally:
        record_live_refusals()
        # A child that the program forked leaves through here too.
        if os.getpid() == process_id:
            os.environ.pop(RECORD_VARIABLE, None)
            if outer_record is not None:
                os.environ[RECORD_VARIABLE] = outer_record
            _print([caught for caught in _take(Path(record)) if caught.message not in ending], script)


def _as_printed(error: BaseException) -> str:
    """Return what the user will read of the error that ends the run."""
    if isinstance(error, RollscopeError | SystemExit | KeyboardInterrupt):
        return str(error)
    return "".join(traceback.format_exception(error))


def _take(record: Path) -> list[_Caught]:
    """Read the record, and delete it."""
    refusals = []
    # The temporary folder may have been emptied during a long run.
    with contextlib.suppress(OSError):
        for line in record.read_bytes().splitlines():
            # A worker may have been killed in the middle of a line.
            with contextlib.suppress(ValueError):
                refusals.append(_Caught(**json.loads(line)))
        record.unlink()
    return refusals


def _is_own(file: str, script: Path) -> bool:
    return Path(file) == script or not is_library(Path(file))


def _is_probe(caught: _Caught, script: Path) -> bool:
    """Say whether the code only asked if a member exists: by `hasattr`, a default, or `except AttributeError`."""
    if not caught.is_member:
        return False
    file, line = caught.frames[0]
    if not _is_own(file, script):
        return True
    try:
        names = names_caught_at(parse(Path(file)), line, LackingMemberError)
    except UnreadableError:
        return False
    # With no handler there, the error passed through a property or `__getattr__` on its way to `hasattr`.
    return not names or "AttributeError" in names


def _print(refusals: list[_Caught], script: Path) -> None:
    place_of: dict[str, str] = {}
    for caught in refusals:
        if caught.message not in place_of and not _is_probe(caught, script):
            places = [f"{shown_path(Path(file))}:{line}: " for file, line in caught.frames if _is_own(file, script)]
            place_of[caught.message] = places[-1] if places else ""
    if not place_of:
        return
    count = "1 refusal was" if len(place_of) == 1 else f"{len(place_of)} refusals were"
    lines = [f"warning: {count} caught during the run, so the program did not do all that it would on RLlib:"]
    lines += [f"  {place}{message}" for message, place in list(place_of.items())[:_MOST_SHOWN]]
    if len(place_of) > _MOST_SHOWN:
        lines.append(f"  and {len(place_of) - _MOST_SHOWN} more")
    # The program may have pointed `sys.stderr` at its own log, which is where the refusal went unseen.
    with contextlib.suppress(OSError, ValueError):
        print("\n".join(map(printable, lines)), file=sys.__stderr__, flush=True)

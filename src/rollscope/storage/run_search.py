"""From the folders that a user gives to the runs that they stand for."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rollscope.errors import ConfigError, brief
from rollscope.storage.layout import CONFIG
from rollscope.storage.stored_settings import stored_settings

StrPath = str | os.PathLike[str]

# Enough for `runs/<sweep>/<setting>/<seed>`.
_MAX_DEPTH = 3
# The `[rollscope]` table tells a run's `config.toml` from any other program's.
_MARK_OF_A_RUN = b"[rollscope]"


def flat_paths(arguments: Sequence[StrPath | Iterable[StrPath]], job: str) -> list[Path]:
    """Return the paths among a function's arguments, some of which may be lists. `job` starts the error's sentence."""
    paths: list[StrPath] = []
    for argument in arguments:
        if isinstance(argument, Iterable) and not isinstance(argument, str):
            paths.extend(argument)
        else:
            paths.append(argument)
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise ConfigError(f"{job} takes one or more run folders, such as trainer.run_dir, not {brief(paths)}.")
    return [Path(path).expanduser() for path in paths]


def find_runs(folders: Iterable[Path]) -> list[Path]:
    """Return each run that is, or lies in, one of some folders, once. Raises ConfigError for a folder that has none."""
    by_real_path: dict[Path, Path] = {}
    for folder in folders:
        runs = runs_in(folder)
        if not runs:
            # This raises the error that says what the folder lacks.
            stored_settings(folder)
        for run in runs:
            by_real_path.setdefault(run.resolve(), run)
    return list(by_real_path.values())


def runs_in(folder: Path) -> list[Path]:
    """Return a folder itself if it is a run, and otherwise the runs in it, by name, down to three levels."""
    if os.path.isfile(folder / CONFIG):
        return [folder]
    return list(_runs_below(folder, _MAX_DEPTH))


def _runs_below(folder: Path, depth: int) -> Iterator[Path]:
    children: list[Path] = []
    with contextlib.suppress(OSError):
        children = [Path(entry) for entry in os.scandir(folder) if entry.is_dir() and not entry.name.startswith(".")]
    for child in sorted(children, key=_natural_order):
        if _is_run(child):
            yield child
        elif depth > 1:
            yield from _runs_below(child, depth - 1)


def _is_run(folder: Path) -> bool:
    try:
        return _MARK_OF_A_RUN in (folder / CONFIG).read_bytes()
    except OSError:
        return False


def _natural_order(path: Path) -> list[str | int]:
    """Put `seed-2` before `seed-10`."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", path.name))]

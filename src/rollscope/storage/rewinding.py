"""Rewinding a run: setting aside what it did after some iteration, and bringing that back.

Each rewind has a stamp, which starts the name of everything that it puts in `discarded/`:

    <stamp>-rewind.json         what undoing it needs
    <stamp>-<log>.txt           the lines that it cut from a log
    <folder>/<stamp>-<name>     a checkpoint, a video, an image or a TensorBoard file
"""

import contextlib
import json
import os
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from rollscope.errors import ConfigError
from rollscope.storage.files import mend_last_line, read_lines, safe_name, write_atomically
from rollscope.storage.layout import CHECKPOINTS, CONFIG, DISCARDED, IMAGES, LOGS, METRICS, REPLAYS, TENSORBOARD, VIDEOS
from rollscope.utils.busy_files import when_free

_RECORD_FILE = "rewind.json"
# A search also finds the iteration of a torn line, which could not be parsed.
_ITERATION_FIELD = re.compile(rb'"iteration": ?(?P<number>\d+)')
# Stands for the iteration of a file or a line that names none, so that it is never later than any other.
_NO_ITERATION = -1


class _RewindRecord(TypedDict):
    """What undoing a rewind needs."""

    iteration: int
    """The iteration that the run went back to."""
    config: str | None
    """The text of `config.toml` before the rewind."""
    tensorboard: list[str]
    """The names of the TensorBoard files that there were before the rewind."""


@dataclass(frozen=True)
class Rewound:
    """What a rewind set aside: the iterations after `iteration`, up to `last_iteration`."""

    stamp: str
    iteration: int
    last_iteration: int


def rewind(run: Path, iteration: int) -> Rewound | None:
    """Move aside whatever came after an iteration, so that none is logged twice. Return None if nothing did."""
    later_files = _files_after(run, iteration)
    cut_offsets = {}
    for log in LOGS:
        offset = _offset_of_first_line_after(run / log, iteration)
        if offset is not None:
            cut_offsets[log] = offset
    if not later_files and not cut_offsets:
        return None

    stamp = str(time.time_ns())
    _write_record(run, iteration, stamp)
    # Checkpoints go first. If this is cut short, the next resume then starts from `iteration`, and finishes the job.
    for path in later_files:
        _move_aside(run, path, stamp)
    last_iteration = iteration + 1
    for log, offset in cut_offsets.items():
        last_in_log = _cut_log(run / log, _cut_lines_file(run, log, stamp), offset, iteration)
        if log == METRICS:
            last_iteration = last_in_log
    for path in _videos_of_forgotten_episodes(run):
        _move_aside(run, path, stamp)
    return Rewound(stamp, iteration, last_iteration)


def _write_record(run: Path, iteration: int, stamp: str) -> None:
    config_file = run / CONFIG
    record = _RewindRecord(
        iteration=iteration,
        config=config_file.read_text(encoding="utf-8") if config_file.is_file() else None,
        tensorboard=[path.name for path in (run / TENSORBOARD).glob("*")],
    )
    (run / DISCARDED).mkdir(exist_ok=True)
    write_atomically(run / DISCARDED / f"{stamp}-{_RECORD_FILE}", json.dumps(record).encode())


def _files_after(run: Path, iteration: int) -> list[Path]:
    """Return the checkpoints, and then the videos and images, whose names start with a later iteration."""
    later = []
    for folder in (CHECKPOINTS, VIDEOS, IMAGES):
        for path in (run / folder).glob("[0-9]*"):
            if _iteration_of_file(path) > iteration:
                later.append(path)
    return later


def _videos_of_forgotten_episodes(run: Path) -> list[Path]:
    """Return the videos that `rs.replay` made of episodes which are no longer in the logs."""
    videos = list((run / VIDEOS).glob("replay-*"))
    if not videos:
        return []
    logged = {f"replay-{safe_name(line['id'])}" for line in read_lines(run / REPLAYS)}
    return [video for video in videos if video.stem not in logged]


def _iteration_of_file(path: Path) -> int:
    number, _, _ = path.name.partition("-")
    return int(number) if number.isdigit() else _NO_ITERATION


def _iteration_of_line(line: bytes) -> int:
    match = _ITERATION_FIELD.search(line)
    return int(match["number"]) if match else _NO_ITERATION


def _offset_of_first_line_after(log: Path, iteration: int) -> int | None:
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        offset = 0
        for line in file:
            if _iteration_of_line(line) > iteration:
                return offset
            offset += len(line)
    return None


def _cut_lines_file(run: Path, log: str, stamp: str) -> Path:
    return run / DISCARDED / f"{stamp}-{log}.txt"


def _cut_log(log: Path, cut_lines_file: Path, offset: int, iteration: int) -> int:
    """Move a log's lines after an iteration, which start at `offset`, to a file. Return the last iteration of them."""
    last_iteration = iteration
    staying = []
    with log.open("r+b") as file, cut_lines_file.open("wb") as cut_lines:
        file.seek(offset)
        for line in file:
            line_iteration = _iteration_of_line(line)
            if line_iteration <= iteration and line.endswith(b"\n"):
                # An earlier checkpoint was evaluated after later iterations had been logged.
                staying.append(line)
            else:
                cut_lines.write(line)
                last_iteration = max(last_iteration, line_iteration)
        # The lines must be on the disk before they leave the log.
        cut_lines.flush()
        os.fsync(cut_lines.fileno())

        file.seek(offset)
        file.truncate()
        file.writelines(staying)
    return last_iteration


def _move_aside(run: Path, path: Path, stamp: str) -> None:
    folder = run / DISCARDED / path.parent.name
    folder.mkdir(parents=True, exist_ok=True)
    _move(path, folder / f"{stamp}-{path.name}")


def _move(path: Path, target: Path) -> None:
    if path.parent.stat().st_dev == target.parent.stat().st_dev:
        when_free(path.rename, target)
    else:
        # One of the folders is a link to another disk.
        shutil.move(path, target)


def undo_rewind(run: Path) -> int:
    """Bring back what the latest rewind set aside, and return the iteration at which the two histories part.

    What has been trained since is set aside in its place, so a second call undoes the first.

    Raises:
        ConfigError: If the run has no rewind to undo.
    """
    record_files = sorted((run / DISCARDED).glob(f"*-{_RECORD_FILE}"))
    if not record_files:
        raise ConfigError(f"{run} has no rewind to undo.")
    record_file = record_files[-1]
    stamp = record_file.name.partition("-")[0]
    record: _RewindRecord = json.loads(record_file.read_bytes())

    _set_aside_newer_history(run, record, stamp)
    _restore_log_lines(run, stamp)
    _restore_files(run, stamp)
    if record["config"] is not None:
        write_atomically(run / CONFIG, record["config"].encode())
    record_file.unlink()
    return record["iteration"]


def _set_aside_newer_history(run: Path, record: _RewindRecord, undone_stamp: str) -> None:
    """Move aside what the run has done since the rewind that is being undone."""
    rewound = rewind(run, record["iteration"])
    # Under the undone rewind's own stamp, the files would be brought straight back.
    stamp = rewound.stamp if rewound else f"{undone_stamp}.later"
    for path in list((run / TENSORBOARD).glob("*")):
        if path.name not in record["tensorboard"]:
            _move_aside(run, path, stamp)


def _restore_log_lines(run: Path, stamp: str) -> None:
    for log in LOGS:
        cut_lines_file = _cut_lines_file(run, log, stamp)
        if not cut_lines_file.is_file():
            continue
        mend_last_line(run / log)
        with cut_lines_file.open("rb") as cut_lines, (run / log).open("ab") as file:
            file.writelines(line for line in cut_lines if line.endswith(b"\n"))
        cut_lines_file.unlink()


def _restore_files(run: Path, stamp: str) -> None:
    for path in list((run / DISCARDED).glob(f"*/{stamp}-*")):
        folder = run / path.parent.name
        folder.mkdir(exist_ok=True)
        _move(path, folder / path.name.removeprefix(f"{stamp}-"))

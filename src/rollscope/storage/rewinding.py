"""Setting aside what a run did after some iteration, and bringing it back.

Everything that one rewind moves into `discarded/` has the same stamp at the start of its name, as has its record.
"""

import contextlib
import json
import os
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from rollscope.errors import ConfigError
from rollscope.storage.files import mend_last_line, read_lines, safe_name, write_atomically
from rollscope.storage.layout import CHECKPOINTS, CONFIG, DISCARDED, IMAGES, LOGS, METRICS, REPLAYS, TENSORBOARD, VIDEOS

_RECORD = "rewind.json"
_ITERATION = re.compile(rb'"iteration": ?(\d+)')


@dataclass(frozen=True)
class Rewound:
    """What a rewind set aside: the iterations after `iteration`, up to `last_iteration`."""

    stamp: str
    iteration: int
    last_iteration: int


def rewind(run: Path, iteration: int) -> Rewound | None:
    """Move aside whatever came after an iteration, so that none is logged twice. Returns None if nothing did."""
    later_files = [
        path
        for folder in (CHECKPOINTS, VIDEOS, IMAGES)
        for path in (run / folder).glob("[0-9]*")
        if _iteration_of_file(path) > iteration
    ]
    cuts = {log: cut for log in LOGS if (cut := _first_later_line(run / log, iteration)) is not None}
    if not later_files and not cuts:
        return None
    stamp = _record(run, iteration)
    # Checkpoints go first. If this is cut short, the next resume then starts from `iteration`, and finishes the job.
    for path in later_files:
        _move_aside(run, path, stamp)
    lasts = {log: _cut_log(run, log, cut, iteration, stamp) for log, cut in cuts.items()}
    if replays := list((run / VIDEOS).glob("replay-*")):
        kept = {f"replay-{safe_name(line['id'])}" for line in read_lines(run / REPLAYS)}
        for path in replays:
            if path.stem not in kept:
                _move_aside(run, path, stamp)
    return Rewound(stamp, iteration, lasts.get(METRICS, iteration + 1))


def _record(run: Path, iteration: int) -> str:
    """Write down what undoing a rewind needs, and return its stamp."""
    stamp = str(time.time_ns())
    (run / DISCARDED).mkdir(exist_ok=True)
    record = {
        "iteration": iteration,
        "config": (run / CONFIG).read_text(encoding="utf-8") if (run / CONFIG).is_file() else None,
        TENSORBOARD: [path.name for path in (run / TENSORBOARD).glob("*")],
    }
    write_atomically(run / DISCARDED / f"{stamp}-{_RECORD}", json.dumps(record).encode())
    return stamp


def _iteration_of_file(path: Path) -> int:
    number = path.name.partition("-")[0]
    return int(number) if number.isdigit() else -1


def _iteration_of_line(line: bytes) -> int:
    match = _ITERATION.search(line)
    return int(match[1]) if match else -1


def _first_later_line(log: Path, iteration: int) -> int | None:
    """Return where a log's first line after an iteration starts, if it has one."""
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        offset = 0
        for line in file:
            if _iteration_of_line(line) > iteration:
                return offset
            offset += len(line)
    return None


def _move_aside(run: Path, path: Path, stamp: str) -> None:
    aside = run / DISCARDED / path.parent.name
    aside.mkdir(parents=True, exist_ok=True)
    # The folder may be a link to another disk, where a plain rename fails.
    shutil.move(path, aside / f"{stamp}-{path.name}")


def _cut_log(run: Path, log: str, cut: int, iteration: int, stamp: str) -> int:
    """Move a log's later lines aside, and return the last iteration among them."""
    last, staying = iteration, []
    with (run / log).open("r+b") as file, (run / DISCARDED / f"{stamp}-{log}.txt").open("wb") as aside:
        file.seek(cut)
        for line in file:
            logged_at = _iteration_of_line(line)
            if logged_at <= iteration and line.endswith(b"\n"):
                # An earlier checkpoint was evaluated after later iterations had been logged.
                staying.append(line)
            else:
                aside.write(line)
                last = max(last, logged_at)
        aside.flush()
        os.fsync(aside.fileno())
        file.seek(cut)
        file.truncate()
        file.writelines(staying)
    return last


def undo_rewind(run: Path) -> int:
    """Bring back what the latest rewind set aside, and return the iteration at which the two histories part.

    What has been trained since is set aside in its place, so a second call undoes the first.
    """
    records = sorted((run / DISCARDED).glob(f"*-{_RECORD}"))
    if not records:
        raise ConfigError(f"{run} has no rewind to undo.")
    stamp = records[-1].name.partition("-")[0]
    record = json.loads(records[-1].read_bytes())
    iteration: int = record["iteration"]
    swapped = rewind(run, iteration)
    for path in list((run / TENSORBOARD).glob("*")):
        if path.name not in record[TENSORBOARD]:
            _move_aside(run, path, swapped.stamp if swapped else f"{stamp}.later")
    for log in LOGS:
        if (aside := run / DISCARDED / f"{stamp}-{log}.txt").is_file():
            mend_last_line(run / log)
            with aside.open("rb") as source, (run / log).open("ab") as target:
                target.writelines(line for line in source if line.endswith(b"\n"))
            aside.unlink()
    for path in list((run / DISCARDED).glob(f"*/{stamp}-*")):
        (run / path.parent.name).mkdir(exist_ok=True)
        shutil.move(path, run / path.parent.name / path.name.removeprefix(f"{stamp}-"))
    if record["config"] is not None:
        write_atomically(run / CONFIG, record["config"].encode())
    records[-1].unlink()
    return iteration

"""Reading a run back, as records and as CSV."""

import csv
import itertools
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from rollscope.config.encoding import ABOUT
from rollscope.errors import ConfigError, suggest
from rollscope.storage import files, layout
from rollscope.storage.stored_settings import stored_settings
from rollscope.utils.readable_json import json_line

Record = dict[str, Any]
TABLES = {
    "metrics": layout.METRICS,
    "episodes": layout.EPISODES,
    "steps": layout.STEPS,
    "evaluations": layout.EVALUATIONS,
    "histograms": layout.HISTOGRAMS,
    "media": layout.MEDIA,
}
_FORMULA_STARTS = ("=", "+", "-", "@")


def load_run(run: str | os.PathLike[str]) -> "Run":
    """Open a run folder for reading. The run may still be going, or may have been killed. None of its code is run."""
    return Run(Path(run).expanduser())


class Run:
    """A run's logs. Each table is a list of dicts for `pandas.DataFrame`, read when it is first used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = stored_settings(path)
        """As `config.toml` holds them."""
        self.versions: dict[str, str] = self.settings.pop(ABOUT, {}).get("versions", {})

    def __repr__(self) -> str:
        return f"<Run {str(self.path)!r}: {', '.join(name for name in TABLES if self.file(name).is_file())}>"

    @cached_property
    def metrics(self) -> list[Record]:
        """One result for each iteration. A metric with no values in an iteration has no keys there."""
        return list(self.read("metrics"))

    @cached_property
    def episodes(self) -> list[Record]:
        """Every finished episode, of training and evaluation, with its metrics under `metrics/<name>`."""
        return list(self.read("episodes"))

    @cached_property
    def steps(self) -> list[Record]:
        """The rows of the step log."""
        return list(self.read("steps"))

    @cached_property
    def evaluations(self) -> list[Record]:
        """The results of `trainer.evaluate()`. Scheduled evaluations are in `metrics`."""
        return list(self.read("evaluations"))

    def steps_of(self, episode: str) -> list[Record]:
        """Return one episode's rows in the order in which the actions were taken, without holding the whole log."""
        rows, known = [], set()
        for row in self.read("steps"):
            known.add(row["episode"])
            if row["episode"] == episode:
                rows.append(row)
        if not rows:
            hint = suggest(episode, known, limit=8) if known else "Train with step_log.every set."
            raise ConfigError(f"The step log of {self.path} has no episode {episode!r}. {hint}")
        return sorted(rows, key=lambda row: row["episode_step"])

    def file(self, table: str) -> Path:
        """Return the path of a table's log, which need not exist."""
        if table not in TABLES:
            raise ConfigError(f"A run has no table {table!r}. {suggest(table, TABLES)}")
        return self.path / TABLES[table]

    def read(self, table: str) -> Iterator[Record]:
        """Yield a table's records one at a time, from the file as it is now."""
        records = files.read_lines(self.file(table))
        if table == "histograms":
            return itertools.chain.from_iterable(map(_histogram_records, records))
        return map(_episode_record, records) if table == "episodes" else records

    def to_csv(self, table: str = "metrics", path: str | os.PathLike[str] | None = None) -> Path:
        """Write a table as CSV, by default to `<table>.csv` in the run folder, and return the path.

        The log is read twice, so a column that first appears late is kept and no rows are held in memory.
        """
        columns: Record = {}
        count = 0
        for record in self.read(table):
            columns.update(record)
            count += 1
        if not count:
            hint = " Train with step_log.every set." if table == "steps" else ""
            raise ConfigError(f"{self.path} has no {table} to export.{hint}")
        target = files.output_path(path, self.path, f"{table}.csv")
        with files.text_output(target) as file:
            writer = csv.writer(file)
            writer.writerow(map(_cell, columns))
            # Lines that a running trainer has added since the first pass may have columns that the header lacks.
            for record in itertools.islice(self.read(table), count):
                writer.writerow([_cell(record.get(column)) for column in columns])
        return target


def _episode_record(line: Record) -> Record:
    for name, value in line.pop("metrics", {}).items():
        line[f"metrics/{name}"] = value
    return line


def _histogram_records(line: Record) -> list[Record]:
    binned = line.pop("histograms")
    return [line | {"key": key} | histogram for key, histogram in binned.items()]


def _cell(value: Any) -> Any:
    """Return a value for one cell. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, list | dict):
        return json_line(value).rstrip()
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value

"""Reading a run back, as records and as CSV."""

import csv
import itertools
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from rollscope.config.encoding import ABOUT_TABLE
from rollscope.errors import ConfigError, suggest
from rollscope.storage import files, layout
from rollscope.storage.stored_settings import stored_settings
from rollscope.utils import notebook_html
from rollscope.utils.readable_json import json_line

# One row of a table. Its keys depend on what the run logged.
Record = dict[str, Any]

# The file of each table, by the name that users give.
TABLES = {
    "metrics": layout.METRICS,
    "episodes": layout.EPISODES,
    "steps": layout.STEPS,
    "evaluations": layout.EVALUATIONS,
    "histograms": layout.HISTOGRAMS,
    "media": layout.MEDIA,
}
_CHARTED_KEYS = {"train/return/mean": "training return", "eval/return/mean": "evaluation return"}
_TOTAL_KEYS = ("iteration", "env_steps", "episodes", "time/total_s", "train/return/recent", "eval/return/mean")
_HOW_TO_LOG_STEPS = "Train with step_log.every set."


def load_run(run: str | os.PathLike[str]) -> "Run":
    """Open a run folder for reading. The run may still be going, or may have been killed. None of its code is run.

    Args:
        run: The run folder, which holds `config.toml`.

    Returns:
        The run. Its logs are not read until they are used.

    Raises:
        ConfigError: If the folder is not a run, or was written by a newer release.

    Example:
        run = rs.load_run("runs/cartpole")
        returns = pandas.DataFrame(run.metrics).set_index("env_steps")["train/return/mean"]
    """
    return Run(Path(run).expanduser())


class Run:
    """The settings and logs of a run, as `rs.load_run` returns them.

    `metrics`, `episodes`, `steps` and `evaluations` are lists of dicts, which `pandas.DataFrame` takes as they are.
    Each is read when it is first used and then kept, so load the run again to see newer lines. `read` goes through
    a table without holding it in memory.

    A torn last line, as a crash or a running trainer leaves, is skipped. Damage anywhere else raises `ConfigError`.

    Attributes:
        path: The run folder.
        settings: The run's settings as `config.toml` holds them: nested dicts, with code given by its name.
        versions: The versions of Python, rollscope and the main packages that the run was trained with.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = stored_settings(path)
        about: layout.AboutRun = self.settings.pop(ABOUT_TABLE, {})
        self.versions = about.get("versions", {})

    def __repr__(self) -> str:
        logged = [table for table in TABLES if self.file(table).is_file()]
        return f"<Run {str(self.path)!r}: {', '.join(logged)}>"

    def _repr_html_(self) -> str:
        lines: dict[str, list[tuple[float, float]]] = {name: [] for name in _CHARTED_KEYS.values()}
        latest: Record = {}
        for result in self.read("metrics"):
            latest |= {key: result[key] for key in _TOTAL_KEYS if key in result}
            for key, name in _CHARTED_KEYS.items():
                if key in result:
                    lines[name].append((result["env_steps"], result[key]))
        if not latest:
            return notebook_html.paragraph(f"{self.path} has no results yet.")
        totals = notebook_html.table(list(latest), [list(latest.values())], caption=str(self.path))
        return totals + notebook_html.line_chart(lines, "env steps")

    @cached_property
    def metrics(self) -> list[Record]:
        """One result for each iteration. A metric with no values in an iteration has no keys there."""
        return list(self.read("metrics"))

    @cached_property
    def episodes(self) -> list[Record]:
        """Every finished episode, of training and evaluation, with its own metrics under `metrics/<name>`."""
        return list(self.read("episodes"))

    @cached_property
    def steps(self) -> list[Record]:
        """The rows of the step log. There are none unless the run set `step_log.every`."""
        return list(self.read("steps"))

    @cached_property
    def evaluations(self) -> list[Record]:
        """The results of `trainer.evaluate()` and `rollscope evaluate`. Scheduled evaluations are in `metrics`."""
        return list(self.read("evaluations"))

    def steps_of(self, episode: str) -> list[Record]:
        """Return one episode's rows of the step log, without holding the whole log in memory.

        Args:
            episode: The episode's id, such as "train-100".

        Returns:
            The rows, in the order in which their actions were taken.

        Raises:
            ConfigError: If the step log has no such episode.
        """
        rows = []
        logged_episodes = set()
        for row in self.read("steps"):
            logged_episodes.add(row["episode"])
            if row["episode"] == episode:
                rows.append(row)
        if not rows:
            hint = suggest(episode, logged_episodes, limit=8) if logged_episodes else _HOW_TO_LOG_STEPS
            raise ConfigError(f"The step log of {self.path} has no episode {episode!r}. {hint}")
        return sorted(rows, key=lambda row: row["episode_step"])

    def file(self, table: str) -> Path:
        """Return the path of a table's log, which need not exist.

        Args:
            table: The table's name, as for `read`.

        Raises:
            ConfigError: If no table has that name.
        """
        if table not in TABLES:
            raise ConfigError(f"A run has no table {table!r}. {suggest(table, TABLES)}")
        return self.path / TABLES[table]

    def read(self, table: str) -> Iterator[Record]:
        """Go through a table's records one at a time. Each call reads the file afresh.

        Args:
            table: "metrics", "episodes", "steps", "evaluations", "histograms" or "media".

        Returns:
            The records, oldest first. A table that the run never logged has none.

        Raises:
            ConfigError: If no table has that name.
        """
        lines = files.read_lines(self.file(table))
        if table == "episodes":
            return _episode_records(lines)
        if table == "histograms":
            return _histogram_records(lines)
        return lines

    def to_csv(self, table: str = "metrics", path: str | os.PathLike[str] | None = None) -> Path:
        """Write a table as CSV, with a column for every key that any record has. Lists and dicts are written as JSON.

        Args:
            table: The table's name, as for `read`.
            path: The file to write, or an existing folder to write `<table>.csv` in. The default is the run folder.

        Returns:
            The path of the file.

        Raises:
            ConfigError: If the table is unknown or empty, or the file cannot be written.
        """
        # The log is read twice, so that a column that first appears late is kept and no rows are held in memory.
        # The keys of this dict serve as an ordered set.
        columns: Record = {}
        row_count = 0
        for record in self.read(table):
            columns.update(record)
            row_count += 1
        if row_count == 0:
            hint = f" {_HOW_TO_LOG_STEPS}" if table == "steps" else ""
            raise ConfigError(f"{self.path} has no {table} to export.{hint}")

        target = files.output_path(path, self.path, f"{table}.csv")
        with files.text_output(target) as file:
            writer = csv.writer(file)
            writer.writerow([_csv_cell(column) for column in columns])
            # Lines that a running trainer has added since the first pass may have columns that the header lacks.
            for record in itertools.islice(self.read(table), row_count):
                writer.writerow([_csv_cell(record.get(column)) for column in columns])
        return target


def _episode_records(lines: Iterable[Record]) -> Iterator[Record]:
    """Flatten each episode's nested `metrics` into keys of the form `metrics/<name>`."""
    for line in lines:
        for name, value in line.pop("metrics", {}).items():
            line[f"metrics/{name}"] = value
        yield line


def _histogram_records(lines: Iterable[Record]) -> Iterator[Record]:
    """Split each line, which holds all the histograms of an iteration, into one record for each histogram."""
    for line in lines:
        histograms = line.pop("histograms")
        for key, histogram in histograms.items():
            yield {**line, "key": key, **histogram}


def _csv_cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json_line(value).rstrip()
    if isinstance(value, str) and _looks_like_formula(value):
        # The apostrophe makes a spreadsheet show the text, and not run it.
        return f"'{value}"
    return value


def _looks_like_formula(text: str) -> bool:
    return text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))

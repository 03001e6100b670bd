"""The episodes that the page lists: all of a small run, and of a large one those that a reader would look for."""

import heapq
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rollscope.report.limits import PageData, is_number, rounded, shortened

MAX_COLUMNS = 40
_CHUNK_ROWS = 10_000


class _Row(NamedTuple):
    """One episode."""

    line_number: int
    id: str
    iteration: int
    evaluation: bool
    seed: int | None
    terminated: bool
    replayable: bool
    values: dict[str, float]
    """Its return, its length and its metrics, by column."""


class EpisodeTable:
    """Reads episodes a chunk at a time, and keeps only those that may end up on the page.

    Of a full table's rows, two fifths are the highest and lowest returns, one fifth the highest and lowest of the other
    columns, three tenths an even sample, and one tenth the latest. So sorting the page's table by any column shows the
    true extremes, both of the whole run and of its last tenth.
    """

    def __init__(
        self, episode_count: int, last_iteration: int, max_rows: int, agents: Sequence[str], wanted_ids: Collection[str]
    ) -> None:
        """Prepare to read a run's episodes.

        Args:
            episode_count: The length of the run's log, which sets the spacing of the even sample.
            last_iteration: The run's last iteration, which sets where its last tenth begins.
            max_rows: About how many episodes to keep.
            agents: The agents whose returns get a column.
            wanted_ids: The episodes to keep whatever they scored.
        """
        self.overflowed = False
        """Whether a metric got no column."""
        self._expected_count = episode_count
        self._last_tenth_after = last_iteration * 9 // 10
        self._max_rows = max_rows
        self._agents = agents
        self._wanted_ids = wanted_ids
        # A dict serves as a set that keeps its order.
        self._columns: dict[str, None] = {"return": None, "length": None}
        self._rows: list[_Row] = []
        self._read_count = 0

    def read(self, lines: Iterable[Mapping[str, Any]]) -> None:
        """Take the lines of `episodes.jsonl`."""
        rows = (self._make_row(line_number, line) for line_number, line in enumerate(lines))
        while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
            self._read_count += len(chunk)
            self._rows += chunk
            if self._read_count > self._max_rows:
                self._thin_rows()

    def for_page(self) -> PageData:
        """Return the table."""
        return {
            "total": self._read_count,
            "late_after": self._last_tenth_after,
            "columns": [shortened(name) for name in self._columns],
            "rows": [self._cells(row) for row in self._rows],
        }

    def _cells(self, row: _Row) -> list[object]:
        """Return a row as a list, which is shorter in JSON than an object. `assets/episodes.js` knows the order."""
        values = [rounded(row.values[name]) if name in row.values else None for name in self._columns]
        # As text, since JavaScript's numbers would round it.
        seed = None if row.seed is None else str(row.seed)
        return [row.id, row.iteration, int(row.evaluation), seed, int(row.terminated), int(row.replayable), values]

    def _make_row(self, line_number: int, line: Mapping[str, Any]) -> _Row:
        values = {"return": line["return"], "length": line["length"], **line.get("metrics", {})}
        agent_returns = line.get("returns") or {}
        for agent in self._agents:
            if agent in agent_returns:
                values[f"agent/{agent}/return"] = agent_returns[agent]
        if not values.keys() <= self._columns.keys():
            self._add_columns(values)
        return _Row(
            line_number=line_number,
            id=line["id"],
            iteration=line["iteration"],
            evaluation=line["evaluation"],
            seed=line.get("seed"),
            terminated=line.get("terminated", False),
            replayable=line.get("replayable", False),
            values={name: value for name, value in values.items() if name in self._columns and is_number(value)},
        )

    def _add_columns(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._columns:
                continue
            if len(self._columns) == MAX_COLUMNS:
                self.overflowed = True
                return
            self._columns[name] = None

    def _thin_rows(self) -> None:
        """Keep about `max_rows` rows, shared out as the class's docstring says."""
        rows = self._rows
        # A run that is still going may have grown since its lines were counted.
        episode_count = max(self._expected_count, self._read_count)
        sample_stride = math.ceil(episode_count / max(self._max_rows * 0.3, 1))
        latest_count = max(self._max_rows // 10, 1)
        last_tenth = [row for row in rows if row.iteration > self._last_tenth_after]

        kept = [row for row in rows if row.line_number % sample_stride == 0 or row.id in self._wanted_ids]
        kept += rows[-latest_count:]
        for period in (rows, last_tenth):
            kept += self._extreme_returns(period)
            kept += self._extremes_of_other_columns(period)
        by_line_number = {row.line_number: row for row in kept}
        self._rows = [by_line_number[line_number] for line_number in sorted(by_line_number)]

    def _extreme_returns(self, rows: Sequence[_Row]) -> list[_Row]:
        """Return the best and worst episodes under each of the filters that the page offers."""
        training = [row for row in rows if not row.evaluation]
        replayable = [row for row in training if row.replayable]
        evaluation = [row for row in rows if row.evaluation]
        # Two fifths of the rows, over two periods, three groups and two ends.
        count = self._max_rows // 30
        extremes = []
        for group in (training, replayable, evaluation):
            extremes += _extremes(group, "return", count)
        return extremes

    def _extremes_of_other_columns(self, rows: Sequence[_Row]) -> list[_Row]:
        columns = [name for name in self._columns if name != "return"]
        # One fifth of the rows, over two periods, two ends and these columns.
        count = self._max_rows // 20 // len(columns)
        extremes = []
        for column in columns:
            extremes += _extremes(rows, column, count)
        return extremes


def _extremes(rows: Sequence[_Row], column: str, count: int) -> list[_Row]:
    """Return the `count` highest and lowest rows, and at least one of each. Among equals, replayable ones win."""
    count = max(count, 1)
    candidates = [row for row in rows if column in row.values]
    highest = heapq.nlargest(count, candidates, key=lambda row: (row.values[column], row.replayable))
    lowest = heapq.nlargest(count, candidates, key=lambda row: (-row.values[column], row.replayable))
    return highest + lowest

"""The episodes that the page lists: all of a small run, and of a large one those that a reader would look for."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollscope.report.limits import PageData, is_number, rounded, shortened

MAX_COLUMNS = 40
# Enough to tell apart returns such as 9,999.8 and 10,000.5, and times on a Unix clock.
_DIGITS = 10
# The last tenth of a run begins at a multiple of about this share of its length. So where it will begin as the run
# grows is known in advance, and the extremes that will be needed then are not dropped.
_LATE_GRID = 1 / 40


class _Row(NamedTuple):
    """One episode."""

    line_number: int
    id: str
    iteration: int
    evaluation: bool
    seed: int | None
    terminated: bool
    replayable: bool
    values: list[float]
    """Its return, its length and its metrics, in the order of the columns that there were by then. NaN is no value."""


class EpisodeTable:
    """Takes episodes in order, and keeps only those that may end up on the page.

    Of a full table's rows, two fifths are the highest and lowest returns, one fifth the highest and lowest of the other
    columns, three tenths an even sample, and one tenth the latest. So sorting the page's table by any column shows the
    true extremes, both of the whole run and of its last tenth.
    """

    def __init__(self, max_rows: int) -> None:
        self.overflowed = False
        """Whether a metric got no column."""
        self.last_iteration = 0
        """The run's, which sets where its last tenth begins."""
        self.agents: Sequence[str] = ()
        """The agents whose returns get a column."""
        self.wanted_ids: Collection[str] = ()
        """The episodes to keep whatever they scored."""
        self._max_rows = max_rows
        self._columns = ["return", "length"]
        self._known_columns = set(self._columns)
        self._rows: list[_Row] = []
        self._read_count = 0
        # The first of `_rows`, as the page has them.
        self._cells: list[list[object]] = []

    def add(self, lines: Iterable[Mapping[str, Any]]) -> None:
        """Take some more lines of `episodes.jsonl`."""
        for line in lines:
            self._rows.append(self._make_row(line))
            self._read_count += 1
        # While a long log is being read, thinning less often saves time.
        if len(self._rows) > 4 * self._max_rows:
            self._thin_rows()

    def for_page(self) -> PageData:
        """Return the table."""
        if len(self._rows) > self._max_rows:
            self._thin_rows()
        if len(self._cells) < len(self._rows):
            self._cells = self._cells + [_cells(row) for row in self._rows[len(self._cells) :]]
        return {
            "total": self._read_count,
            "late_after": self._late_starts()[0],
            "columns": [shortened(name) for name in self._columns],
            "rows": self._cells,
        }

    def _late_starts(self) -> range:
        """Return the iteration after which the last tenth begins, and those at which it may begin later."""
        spacing = _power_of_two(self.last_iteration * _LATE_GRID / 2)
        first = self.last_iteration * 9 // 10 // spacing * spacing
        return range(first, max(self.last_iteration, first + 1), spacing)

    def _make_row(self, line: Mapping[str, Any]) -> _Row:
        values = {"return": line["return"], "length": line["length"], **line.get("metrics", {})}
        agent_returns = line.get("returns") or {}
        for agent in self.agents:
            if agent in agent_returns:
                values[f"agent/{agent}/return"] = agent_returns[agent]
        if not values.keys() <= self._known_columns:
            self._add_columns(values)
        return _Row(
            line_number=self._read_count,
            id=line["id"],
            iteration=line["iteration"],
            evaluation=line["evaluation"],
            seed=line.get("seed"),
            terminated=line.get("terminated", False),
            replayable=line.get("replayable", False),
            values=[value if is_number(value) else math.nan for value in map(values.get, self._columns)],
        )

    def _add_columns(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._known_columns:
                continue
            if len(self._columns) == MAX_COLUMNS:
                self.overflowed = True
                return
            self._columns.append(name)
            self._known_columns.add(name)

    def _thin_rows(self) -> None:
        """Keep fewer than `max_rows` rows, shared out as the class's docstring says."""
        rows = self._rows
        table = _Arrays.of(rows, len(self._columns))
        # Each stride is a multiple of the one before, so the sample stays even.
        sample_stride = _power_of_two(self._read_count / max(self._max_rows * 0.3, 1))
        is_kept = np.array([row.line_number % sample_stride == 0 or row.id in self.wanted_ids for row in rows])
        is_kept[-max(self._max_rows // 10, 1) :] = True

        late_start, *later_starts = self._late_starts()
        # Two fifths of the rows, over two periods, three groups and two ends.
        return_count = self._max_rows // 30
        # One fifth of the rows, over two periods, two ends and the other columns.
        other_count = self._max_rows // 20 // (len(self._columns) - 1)
        for after in (-1, late_start):
            is_kept[table.extremes(after, return_count, other_count)] = True
        for after in later_starts:
            is_kept[table.extremes(after, return_count // 20, other_count // 20)] = True

        places = np.flatnonzero(is_kept).tolist()
        self._cells = [self._cells[place] for place in places if place < len(self._cells)]
        self._rows = [rows[place] for place in places]


class _Arrays(NamedTuple):
    """Some rows, as columns."""

    iteration: np.ndarray
    evaluation: np.ndarray
    replayable: np.ndarray
    values: np.ndarray
    """Shape [rows, columns]."""

    @classmethod
    def of(cls, rows: Sequence[_Row], column_count: int) -> "_Arrays":
        blanks = [math.nan] * column_count
        return cls(
            np.array([row.iteration for row in rows]),
            np.array([row.evaluation for row in rows], bool),
            np.array([row.replayable for row in rows], bool),
            np.array([row.values + blanks[len(row.values) :] for row in rows], float),
        )

    def extremes(self, after_iteration: int, return_count: int, other_count: int) -> np.ndarray:
        """Return the places of a period's best and worst episodes under each of the page's filters and columns."""
        in_period = self.iteration > after_iteration
        training = in_period & ~self.evaluation
        groups = (training, training & self.replayable, in_period & self.evaluation)
        places = [self._ends(group, 0, return_count) for group in groups]
        places += [self._ends(in_period, column, other_count) for column in range(1, self.values.shape[1])]
        return np.concatenate(places)

    def _ends(self, among: np.ndarray, column: int, count: int) -> np.ndarray:
        """Return the `count` highest and lowest, and at least one of each. Among equals, replayable ones win."""
        count = max(count, 1)
        places = np.flatnonzero(among & ~np.isnan(self.values[:, column]))
        places = np.concatenate([places[self.replayable[places]], places[~self.replayable[places]]])
        values = self.values[places, column]
        return np.concatenate([places[np.argsort(sign * values, kind="stable")[:count]] for sign in (1, -1)])


def _cells(row: _Row) -> list[object]:
    """Return a row as a list, which is shorter in JSON than an object. `assets/episodes.js` knows the order."""
    values = [None if math.isnan(value) else rounded(value, _DIGITS) for value in row.values]
    # As text, since JavaScript's numbers would round it.
    seed = None if row.seed is None else str(row.seed)
    return [row.id, row.iteration, int(row.evaluation), seed, int(row.terminated), int(row.replayable), values]


def _power_of_two(at_least: float) -> int:
    return int(2 ** math.ceil(math.log2(max(at_least, 1))))

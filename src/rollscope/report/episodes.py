"""The episodes that the page lists: all of a small run, and of a large one those that a reader would look for."""

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from rollscope.report.limits import is_number, rounded, shortened

MAX_COLUMNS = 40
_CHUNK = 10_000


class Row(NamedTuple):
    """An episode. `values` holds its return, its length and its metrics, by column."""

    place: int
    id: str
    iteration: int
    evaluation: bool
    seed: int | None
    terminated: bool
    replayable: bool
    values: dict[str, float]


class EpisodeTable:
    """Reads episodes a chunk at a time, and carries only those that are still in the running.

    Of `most` rows, two fifths go to the ends of the return, one to the ends of the other columns, and the rest to an
    even sample and to the latest. So sorting the page's table by any column shows the true extremes, both of the whole
    run and of its last tenth.
    """

    def __init__(self, lines: int, iterations: int, most: int, agents: Sequence[str], wanted: Collection[str]) -> None:
        """`agents` get a column for their return, and the episodes in `wanted` are listed whatever they scored."""
        self._lines, self._most, self._agents, self._wanted = lines, most, agents, wanted
        self._late_after = iterations * 9 // 10
        self._columns: dict[str, None] = {"return": None, "length": None}
        self._rows: list[Row] = []
        self._total = 0
        self.overflowed = False

    def read(self, records: Iterable[dict[str, Any]]) -> None:
        """Take the lines of `episodes.jsonl`."""
        rows = itertools.starmap(self._row, enumerate(records))
        while chunk := list(itertools.islice(rows, _CHUNK)):
            self._total += len(chunk)
            self._rows += chunk
            if self._total > self._most:
                self._rows = self._choose(self._rows)

    def _row(self, place: int, line: dict[str, Any]) -> Row:
        values = {"return": line["return"], "length": line["length"], **line.get("metrics", {})}
        if self._agents and (returns := line.get("returns")):
            values |= {f"agent/{agent}/return": returns[agent] for agent in self._agents if agent in returns}
        if not values.keys() <= self._columns.keys():
            new = [name for name in values if name not in self._columns]
            room = MAX_COLUMNS - len(self._columns)
            self._columns.update(dict.fromkeys(new[:room]))
            self.overflowed |= len(new) > room
        values = {name: value for name, value in values.items() if name in self._columns and is_number(value)}
        flags = line.get("terminated", False), line.get("replayable", False)
        return Row(place, line["id"], line["iteration"], line["evaluation"], line.get("seed"), *flags, values)

    def _choose(self, rows: list[Row]) -> list[Row]:
        stride = math.ceil(max(self._lines, self._total) / max(self._most * 0.3, 1))
        sample = [row for row in rows if row.place % stride == 0 or row.id in self._wanted]
        kept = [*sample, *rows[-max(self._most // 10, 1) :]]
        training = [row for row in rows if not row.evaluation]
        groups = (training, [row for row in training if row.replayable], [row for row in rows if row.evaluation])
        for after in (-1, self._late_after):
            for group in groups:
                kept += _ends([row for row in group if row.iteration > after], "return", self._most // 30)
            period = [row for row in rows if row.iteration > after]
            for name in list(self._columns)[1:]:
                kept += _ends(period, name, self._most // 20 // (len(self._columns) - 1))
        return sorted({row.place: row for row in kept}.values())

    def for_page(self) -> dict[str, Any]:
        """Return the table. Seeds go as text, since JavaScript's numbers would round them."""

        def cells(row: Row) -> list[Any]:
            values = [rounded(row.values[name]) if name in row.values else None for name in self._columns]
            seed = None if row.seed is None else str(row.seed)
            return [row.id, row.iteration, int(row.evaluation), seed, int(row.terminated), int(row.replayable), values]

        columns = [shortened(name) for name in self._columns]
        rows = [cells(row) for row in self._rows]
        return {"total": self._total, "late_after": self._late_after, "columns": columns, "rows": rows}


def _ends(rows: Sequence[Row], column: str, count: int) -> list[Row]:
    """Return the highest and the lowest rows. Among equals, those that can be replayed come first."""

    def rank(sign: int) -> Callable[[Row], tuple[float, bool]]:
        return lambda row: (sign * row.values[column], row.replayable)

    having = [row for row in rows if column in row.values]
    return [row for sign in (1, -1) for row in heapq.nlargest(max(count, 1), having, key=rank(sign))]

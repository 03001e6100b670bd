"""How the new API stack's episodes index their columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollscope.history import LifeHistory
from rollscope.rllib.data.unsupported import refuse


@dataclass(frozen=True)
class HistoryColumn:
    """One of the four lists in a life's history."""

    name: str
    """RLlib's name for it, as in `get_observations`."""
    read: Callable[[LifeHistory], list[Any]]
    extra_entries: int
    """How many more entries it has than the life has steps."""


OBS = HistoryColumn("observations", lambda history: history.obs, extra_entries=1)
ACTIONS = HistoryColumn("actions", lambda history: history.actions, extra_entries=0)
REWARDS = HistoryColumn("rewards", lambda history: history.rewards, extra_entries=0)
INFOS = HistoryColumn("infos", lambda history: history.infos, extra_entries=1)


def is_single_index(indices: object) -> bool:
    """Say whether a getter was asked for one item, and not for a list of them."""
    return isinstance(indices, int | np.integer)


@dataclass(slots=True)
class Window:
    """The part of a column that a chunk can read. Its places count from the start of the episode."""

    start: int
    stop: int
    lookback: int = 0
    """How many entries before `start` can be read too."""

    @property
    def first(self) -> int:
        """The earliest place that can be read."""
        return max(self.start - self.lookback, 0)

    def places(self, indices: Any, *, neg_index_as_lookback: bool = False, pad: bool = False) -> Sequence[int]:
        """Turn a getter's indices into places in the column.

        Args:
            indices: A list of indices, a slice, or None for the whole chunk.
            neg_index_as_lookback: Whether a negative index counts back from the chunk's start, and not from its end.
            pad: Whether a slice may reach outside the window. Otherwise it is trimmed.
        """

        def place(index: int) -> int:
            return self.start + index if index >= 0 or neg_index_as_lookback else self.stop + index

        if indices is None:
            return range(self.start, self.stop)
        if not isinstance(indices, slice):
            return [place(index) for index in indices]
        low = self.start if indices.start is None else place(indices.start)
        high = self.stop if indices.stop is None else place(indices.stop)
        if not pad:
            low = max(low, self.first)
            high = min(high, self.stop)
        return range(low, high)[:: indices.step]

    def pick(self, items: Sequence[Any], indices: Any, *, neg_index_as_lookback: bool = False, fill: Any = None) -> Any:
        """Return one item for an integer, and a list for other indices. Places outside the window get `fill`."""
        is_single = is_single_index(indices)
        wanted = [indices] if is_single else indices
        first = self.first
        picked = []
        for place in self.places(wanted, neg_index_as_lookback=neg_index_as_lookback, pad=fill is not None):
            if first <= place < self.stop:
                picked.append(items[place])
            elif fill is None:
                count = self.stop - self.start
                raise IndexError(f"Index {indices} is outside this chunk of {count} items. Pass fill= to pad it.")
            elif items and isinstance(items[0], np.ndarray):
                picked.append(np.full_like(items[0], fill))
            else:
                picked.append(fill)
        return picked[0] if is_single else picked


class Column(Sequence[Any]):
    """One column of a chunk, read as a list."""

    def __init__(self, get: Callable[..., Any], length: int, put: Callable[..., None] | None = None) -> None:
        """`get` and `put` are the chunk's getter and setter for the column."""
        self.get = get
        self._length = length
        self._put = put or refuse_edit

    def __getitem__(self, index: Any) -> Any:
        return self.get(index)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return map(self.get, range(self._length))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._put(new_data=value, at_indices=index)


def refuse_edit(*args: Any, **kwargs: Any) -> None:
    """Stand for a setter that rollscope lacks."""
    refuse("editing a running episode, but for one agent's rewards", "Use an env wrapper.")


def stacked(items: Sequence[Any]) -> Any:
    """Return items as one array, or as dicts and tuples of arrays if that is what each item is."""
    if items and isinstance(items[0], Mapping):
        return {key: stacked([item[key] for item in items]) for key in items[0]}
    if items and isinstance(items[0], tuple):
        return tuple(map(stacked, zip(*items, strict=True)))
    return np.array(items)

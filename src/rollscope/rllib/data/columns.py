"""How the new API stack's episodes index their columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rollscope.rllib.data.unsupported import refuse

# The columns of a life's history. Observations and infos have one entry more than the others.
OBS, ACTIONS, REWARDS, INFOS = range(4)
EXTRA = (1, 0, 0, 1)


def places_of(indices: Any, start: int, stop: int, first: int, into_lookback: bool, pad: bool) -> Sequence[int]:
    """Turn indices into places in the history. The chunk is `start:stop`, and its lookback begins at `first`."""

    def place(index: int) -> int:
        return start + index if index >= 0 or into_lookback else stop + index

    if indices is None:
        return range(start, stop)
    if not isinstance(indices, slice):
        return [place(index) for index in indices]
    low = start if indices.start is None else place(indices.start)
    high = stop if indices.stop is None else place(indices.stop)
    return (range(low, high) if pad else range(max(low, first), min(high, stop)))[:: indices.step]


def pick(items: Sequence[Any], start: int, stop: int, first: int, indices: Any, lookback: bool, fill: Any) -> Any:
    """Return one item for an integer, and a list for other indices. `places_of` explains the bounds."""
    one = isinstance(indices, int | np.integer)
    picked = []
    for place in places_of([indices] if one else indices, start, stop, first, lookback, fill is not None):
        if first <= place < stop:
            picked.append(items[place])
        elif fill is None:
            raise IndexError(f"Index {indices} is outside this chunk of {stop - start} items. Pass fill= to pad it.")
        elif items and isinstance(items[0], np.ndarray):
            picked.append(np.full_like(items[0], fill))
        else:
            picked.append(fill)
    return picked[0] if one else picked


class Column(Sequence[Any]):
    """One column of a chunk, read as a list."""

    def __init__(self, get: Any, length: int, put: Any = None) -> None:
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

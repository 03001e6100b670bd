"""The rows of all copies while they are being sampled, and the transitions that link them."""

from typing import NamedTuple

import numpy as np

from rollscope.batch import Batch, take
from rollscope.policies.base import Policy


class StepLinks(NamedTuple):
    """The transitions of one step of the vector env. Each field has one entry for each copy."""

    acted: np.ndarray
    """Whether the copy has a transition at all."""
    rows: np.ndarray
    successor: np.ndarray
    reward: np.ndarray
    end: np.ndarray
    life: np.ndarray


class VectorRows:
    """The columns of a `Batch`. The rows that are acted on together lie side by side, in `current`."""

    def __init__(self, policy: Policy, copies: int) -> None:
        self._policy = policy
        self._copies = copies
        self._links: list[StepLinks] = []
        # Allocated when the env gives its first mask.
        self.mask: np.ndarray | None = None
        self._allocate(2 * copies)
        self._size = copies
        self.current = slice(0, copies)
        """Each copy's latest row."""

    def _allocate(self, capacity: int) -> None:
        policy = self._policy
        self._capacity = capacity
        self.obs = policy.observations.allocate(capacity)
        self.action = np.zeros((capacity, policy.actions.size), policy.action_dtype)
        self.state = np.zeros((capacity, policy.initial_state.size), np.float32)
        self.outputs = {
            name: np.full((capacity, *spec.shape), np.nan if spec.expires else 0, np.float32)
            for name, spec in policy.outputs.items()
        }
        if self.mask is not None:
            self.mask = np.ones((capacity, policy.actions.mask_size), bool)

    def _inputs(self) -> list[np.ndarray]:
        """Return the columns that a policy reads."""
        return [*self.obs.values(), self.state, *([] if self.mask is None else [self.mask])]

    def _reallocate(self, capacity: int, kept: slice, *, with_outputs: bool) -> None:
        def columns() -> list[np.ndarray]:
            return [*self._inputs(), self.action, *self.outputs.values()] if with_outputs else self._inputs()

        old_columns = columns()
        self._allocate(capacity)
        for new_column, old_column in zip(columns(), old_columns, strict=True):
            new_column[: kept.stop - kept.start] = old_column[kept]

    def add(self, count: int) -> slice:
        """Return some new rows. The columns may be other arrays afterwards."""
        start = self._size
        if start + count > self._capacity:
            self._reallocate(2 * (start + count), slice(0, start), with_outputs=True)
        self._size += count
        return slice(start, self._size)

    def advance(self) -> None:
        """Give each copy a new current row."""
        self.current = self.add(self._copies)

    def set_aside(self, copies: np.ndarray) -> slice:
        """Return new rows that hold what some copies' current rows hold."""
        new_rows = self.add(len(copies))
        for column in self._inputs():
            column[new_rows] = column[self.current][copies]
        return new_rows

    def masks(self) -> np.ndarray:
        """Return the mask column, and allocate it if need be."""
        if self.mask is None:
            self.mask = np.ones((self._capacity, self._policy.actions.mask_size), bool)
        return self.mask

    def link(self, links: StepLinks) -> None:
        """Add one step's transitions. Their arrays must not be written to afterwards."""
        self._links.append(links)

    def flush(self) -> Batch | None:
        """Return every transition, in order of life, and go on with only the current rows."""
        if not self._links:
            return None
        # With the copies as the first axis, each life's transitions come together.
        acted, *columns = (np.stack(column, axis=1) for column in zip(*self._links, strict=True))
        rows, successor, reward, end, life = (column[acted] for column in columns)
        stored = slice(0, self._size)
        batch = Batch(
            obs=take(self.obs, stored),
            action=self.action[stored],
            state=self.state[stored],
            mask=None if self.mask is None else self.mask[stored],
            outputs=take(self.outputs, stored),
            rows=rows,
            successor=successor,
            reward=reward,
            end=end,
            life=life,
        )
        # The next batch will be about as large as this one.
        self._reallocate(self._size + self._size // 8, self.current, with_outputs=False)
        self._links = []
        self._size = self._copies
        self.current = slice(0, self._copies)
        return batch

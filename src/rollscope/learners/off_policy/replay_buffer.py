"""The latest transitions of one policy, as linked rows in a ring."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rollscope.batch import RUNNING, TERMINATED, Batch, pieces
from rollscope.networks.base import Arrays
from rollscope.policies.base import Policy
from rollscope.spaces import Columns


class Returns(NamedTuple):
    """For each of some rows, the parts of its n-step target: `reward + discount * value(last_row)`."""

    reward: np.ndarray
    """The discounted sum of up to n rewards, in the env's units."""
    discount: np.ndarray
    """Gamma to the power of the steps that were summed, or 0 if the life terminated within them."""
    last_row: np.ndarray


class ReplayBuffer:
    """Holds each observation once, in the form that sampling stores: raw, and with images as they came.

    As in a `Batch`, a transition links the row that was acted on to its life's next row. The oldest rows are
    overwritten first, and a successor is always younger than its row, so a link never leads to an overwritten row.

    A row's *serial* counts all rows ever added, and `_place` gives its place in the columns. The first `kept_rows`
    rows, which hold demonstrations, are never overwritten. The ring is the rest.
    """

    def __init__(self, policy: Policy, capacity: int, kept_rows: int = 0) -> None:
        """`capacity` counts the kept rows too."""
        self.capacity = capacity
        self.kept_rows = kept_rows
        self._ring_rows = capacity - kept_rows
        self.added_rows = 0
        self.obs: Columns = policy.observations.allocate(capacity)
        self.action = np.zeros((capacity, policy.actions.size), np.float32)
        self.reward = np.zeros(capacity, np.float32)
        self.terminated = np.zeros(capacity, bool)
        self.gap = np.zeros(capacity, np.int32)
        """How many rows later the successor comes. With 0 there is none, and the row starts no transition."""
        self.illegal = np.zeros((capacity, policy.actions.mask_size if policy.obeys_masks else 0), bool)
        """The opposite of each row's mask, so that an env without masks never touches this memory."""
        self.has_masks = False
        # For each life that goes on in the next batch: the serial of its last row.
        self._last_serial_of_life: dict[int, int] = {}

    @property
    def nbytes(self) -> int:
        """The memory that it takes when it is full. The system hands that out only as rows are written."""
        return sum(column.nbytes for column in self._columns().values())

    def _columns(self) -> Arrays:
        """Return every column, under names that are safe as file names."""
        columns = {f"obs{index}": column for index, column in enumerate(self.obs.values())}
        columns |= {"action": self.action, "reward": self.reward, "terminated": self.terminated}
        return columns | {"gap": self.gap, "illegal": self.illegal}

    def __len__(self) -> int:
        """Return the number of rows."""
        return min(self.added_rows, self.capacity)

    def count_transitions(self) -> int:
        """Return how many rows start a transition."""
        return int(np.count_nonzero(self.gap[: len(self)]))

    def _place(self, serials: np.ndarray) -> np.ndarray:
        return _places_in(serials, self.capacity, self.kept_rows)

    def successors(self, rows: np.ndarray) -> np.ndarray:
        """Return the place of each row's successor, or its own if it has none."""
        places = rows + self.gap[rows]
        return np.where(places < self.capacity, places, places - self._ring_rows)

    # Adding.

    @classmethod
    def keeping(cls, lives: Batch, policy: Policy, ring_rows: int) -> "ReplayBuffer":
        """Return a buffer that holds some whole lives for good, and has room for `ring_rows` rows besides."""
        kept_rows = len(lives) + int(np.count_nonzero(lives.end))
        buffer = cls(policy, kept_rows + ring_rows, kept_rows)
        buffer._add_part(lives)
        return buffer

    def add(self, batch: Batch) -> np.ndarray:
        """Store a batch that is ordered `by_life`. Returns the places of the rows that were written or linked."""
        # A transition takes two rows at most, and a part must not overwrite itself.
        part_size = self._ring_rows // 2
        parts = [_transitions(batch, slice(start, start + part_size)) for start in range(0, len(batch), part_size)]
        return np.concatenate([self._add_part(part) for part in parts])

    def _add_part(self, batch: Batch) -> np.ndarray:
        follows_previous = np.append(False, (batch.life[1:] == batch.life[:-1]) & (batch.end[:-1] == RUNNING))
        stored_serials = self._find_stored_first_rows(batch, np.flatnonzero(~follows_previous))
        needs_own_row = ~follows_previous
        needs_own_row[list(stored_serials)] = False

        successor_serials = self.added_rows + np.cumsum(1 + needs_own_row) - 1
        serials = successor_serials - 1
        serials[list(stored_serials)] = list(stored_serials.values())
        self.added_rows = int(successor_serials[-1]) + 1

        rows = self._place(serials)
        successors = self._place(successor_serials)
        self._write_rows(rows[needs_own_row], batch, batch.rows[needs_own_row])
        self._write_rows(successors, batch, batch.successor)
        self.action[rows] = batch.action[batch.rows]
        self.reward[rows] = batch.reward
        self.terminated[rows] = batch.end == TERMINATED
        self.gap[rows] = successor_serials - serials

        goes_on = ~np.append(follows_previous[1:], False) & (batch.end == RUNNING)
        self._note_open_lives(batch.life[goes_on], successor_serials[goes_on])
        return np.concatenate([rows, successors])

    def _find_stored_first_rows(self, batch: Batch, firsts: np.ndarray) -> dict[int, int]:
        """Return, by transition, the serials of the rows that are here already, as the last of an earlier batch."""
        oldest_that_stays = self.added_rows + 2 * len(batch) - self._ring_rows
        serials = {}
        for transition, life in zip(firsts.tolist(), batch.life[firsts].tolist(), strict=True):
            serial = self._last_serial_of_life.pop(life, None)
            if serial is None or serial < oldest_that_stays:
                continue
            # A rebuilt worker numbers its lives from 0 again, so the number alone does not prove the link.
            place = self._place(np.array(serial))
            row = batch.rows[transition]
            if all(np.array_equal(column[place], batch.obs[name][row]) for name, column in self.obs.items()):
                serials[transition] = serial
        return serials

    def _write_rows(self, places: np.ndarray, batch: Batch, rows: np.ndarray) -> None:
        for name, column in self.obs.items():
            column[places] = batch.obs[name][rows]
        self.gap[places] = 0
        if batch.mask is not None:
            self.has_masks = True
            mask = batch.mask[rows]
            # The last row of a life may allow nothing, and is still bootstrapped from after a time limit.
            self.illegal[places] = ~mask & mask.any(axis=1, keepdims=True)
        elif self.has_masks:
            self.illegal[places] = False

    def _note_open_lives(self, lives: np.ndarray, serials: np.ndarray) -> None:
        oldest = self.added_rows - self._ring_rows
        # A life whose env failed never ends, so it is forgotten when its row is.
        kept = {life: serial for life, serial in self._last_serial_of_life.items() if serial >= oldest}
        self._last_serial_of_life = kept | dict(zip(lives.tolist(), serials.tolist(), strict=True))

    # Reading.

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the places of some transitions, all equally likely."""
        rows = rng.integers(len(self), size=count)
        # At least half of all rows start a transition, so few rounds are needed.
        unlinked = np.flatnonzero(self.gap[rows] == 0)
        while unlinked.size:
            rows[unlinked] = rng.integers(len(self), size=unlinked.size)
            unlinked = unlinked[self.gap[rows[unlinked]] == 0]
        return rows

    def returns(self, rows: np.ndarray, n_steps: int, gamma: float) -> Returns:
        """Follow each row's life for up to `n_steps` transitions, and no further than it is stored."""
        reward = np.zeros(len(rows), np.float32)
        discount = np.ones(len(rows), np.float32)
        for _ in range(n_steps):
            goes_on = self.gap[rows] > 0
            if not goes_on.any():
                break
            reward += np.where(goes_on, discount * self.reward[rows], 0.0)
            # A time limit ends the life but not its value, so only termination stops the bootstrap.
            step_discount = np.where(self.terminated[rows], np.float32(0), np.float32(gamma))
            discount = np.where(goes_on, discount * step_discount, discount)
            rows = self.successors(rows)
        return Returns(reward, discount, rows)

    def masks(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the legal actions of some rows, or None if the env has never given a mask."""
        return ~self.illegal[rows] if self.has_masks else None

    # Checkpoints.

    def state(self) -> Arrays:
        """Return the filled part of each column. These are views, so write them out before the next `add`."""
        columns = {name: column[: len(self)] for name, column in self._columns().items()}
        if not self.has_masks:
            del columns["illegal"]
        counts = {"added_rows": np.array(self.added_rows), "kept_rows": np.array(self.kept_rows)}
        return columns | counts | {"has_masks": np.array(self.has_masks)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> np.ndarray:
        """Take the rows of a `state`, or its newest if it has more than fit. Returns the saved place of each row.

        It must have been made with the `kept_rows` that the state has.
        """
        saved_rows = len(state["gap"])
        saved_count = int(state["added_rows"])
        taken_rows = min(saved_rows, self.capacity)
        # With the same capacity, every row stays in its place, so that the run goes on exactly.
        self.added_rows = saved_count if saved_rows == self.capacity else taken_rows
        saved_places = np.arange(taken_rows)
        ages = np.arange(1, taken_rows - self.kept_rows + 1)
        saved_places[self._place(self.added_rows - ages)] = _places_in(saved_count - ages, saved_rows, self.kept_rows)

        self.has_masks = bool(state["has_masks"]) and self.illegal.size > 0
        for name, column in self._columns().items():
            if name != "illegal" or self.has_masks:
                # The saved columns are mapped from their files, and are copied a piece at a time.
                for piece in pieces(taken_rows, column[0].size):
                    column[:taken_rows][piece] = state[name][saved_places[piece]]
        self._last_serial_of_life = {}
        return saved_places


def _places_in(serials: np.ndarray, capacity: int, kept_rows: int) -> np.ndarray:
    ring_rows = max(capacity - kept_rows, 1)
    return np.where(serials < kept_rows, serials, kept_rows + (serials - kept_rows) % ring_rows)


def _transitions(batch: Batch, chosen: slice) -> Batch:
    """Return some of a batch's transitions, over the same rows."""
    return dataclasses.replace(
        batch,
        rows=batch.rows[chosen],
        successor=batch.successor[chosen],
        reward=batch.reward[chosen],
        end=batch.end[chosen],
        life=batch.life[chosen],
        edits={},
    )

"""One policy's experience as linked rows: one row for each observation, final ones included."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rollscope.spaces import Columns

# How a life or an episode stands. If an env sets both of its flags, TERMINATED wins.
RUNNING = 0
TERMINATED = 1
TRUNCATED = 2

# A life's number is its env's index times this, plus how many lives that env had before.
LIVES_PER_ENV = 2**40

# Work on a whole batch goes in pieces of about this many numbers, which bounds the temporary arrays.
PIECE_NUMBERS = 2**21


class OutputSpec(NamedTuple):
    """A float32 column that a policy computes beside its actions, and wants kept in its batches."""

    shape: tuple[int, ...]
    """The shape of one row."""
    expires: bool = False
    """Whether it holds only for the weights that computed it, as a value does.

    Such a column is NaN where it is unknown, as in a row that outlived an update, until the policy fills it in.
    """


@dataclass
class Batch:
    """Columns by row, and the transitions that link those rows.

    A transition goes from the row that was acted on to that life's next row, its successor. The last row of a life
    starts no transition. It is kept so that a learner can bootstrap from it, in the same way after a time limit, a
    failed env and the end of a batch.

    Transitions come fragment by fragment. Within a fragment, those of one life are together and in order.
    """

    # One entry for each row.
    obs: Columns
    action: np.ndarray
    """As it was sampled, before scaling and clipping."""
    state: np.ndarray
    """The recurrent state that went in. It has no columns if the network is not recurrent."""
    mask: np.ndarray | None
    """The legal actions, or None if the env has never given a mask."""
    outputs: dict[str, np.ndarray]
    """The columns that the policy declares in `Policy.outputs`."""

    # One entry for each transition.
    rows: np.ndarray
    """The row that was acted on."""
    successor: np.ndarray
    """The row that followed."""
    reward: np.ndarray
    """All reward between the two."""
    end: np.ndarray
    """RUNNING, TERMINATED or TRUNCATED."""
    life: np.ndarray
    """The number of the life."""
    edits: dict[str, np.ndarray] = field(default_factory=dict)
    """What hooks wrote over the learner's own estimates, by name. An entry that no hook changed is NaN."""

    def __len__(self) -> int:
        """Return the number of transitions."""
        return len(self.rows)

    def continues(self) -> np.ndarray:
        """Return, for each transition, whether the next one in the batch goes on from it."""
        is_linked = self.successor[:-1] == self.rows[1:]
        return np.append(is_linked, False)[: len(self)]

    def by_life(self) -> "Batch":
        """Return the same rows with each life's transitions together, in an order that workers do not affect."""
        if (self.life[1:] >= self.life[:-1]).all():
            return self
        order = np.argsort(self.life, kind="stable")
        return replace(
            self,
            rows=self.rows[order],
            successor=self.successor[order],
            reward=self.reward[order],
            end=self.end[order],
            life=self.life[order],
            edits=take(self.edits, order),
        )


def take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    """Return some rows of each column. A slice gives views, and an array gives copies."""
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in columns.items()}
    return {name: column.take(rows, axis=0) for name, column in columns.items()}


def pieces(rows: int, width: int) -> list[slice]:
    """Split `rows` rows of `width` numbers each into runs that are small enough to work on at once."""
    step = max(PIECE_NUMBERS // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join the batches of several workers or fragments. Those of one life must come in order of time."""
    if len(batches) == 1:
        return batches[0]
    row_counts = [len(batch.action) for batch in batches]
    first_rows = np.cumsum([0, *row_counts[:-1]])
    offsets = np.repeat(first_rows, [len(batch) for batch in batches])
    return Batch(
        obs=_join_columns([batch.obs for batch in batches]),
        action=np.concatenate([batch.action for batch in batches]),
        state=np.concatenate([batch.state for batch in batches]),
        mask=_join_masks(batches),
        outputs=_join_columns([batch.outputs for batch in batches]),
        rows=np.concatenate([batch.rows for batch in batches]) + offsets,
        successor=np.concatenate([batch.successor for batch in batches]) + offsets,
        reward=np.concatenate([batch.reward for batch in batches]),
        end=np.concatenate([batch.end for batch in batches]),
        life=np.concatenate([batch.life for batch in batches]),
        edits=_join_edits(batches),
    )


def _join_columns(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _join_masks(batches: Sequence[Batch]) -> np.ndarray | None:
    """Join the masks. In a batch that has none, every action was legal."""
    width = max((batch.mask.shape[1] for batch in batches if batch.mask is not None), default=0)
    if not width:
        return None
    masks = [np.ones((len(batch.action), width), bool) if batch.mask is None else batch.mask for batch in batches]
    return np.concatenate(masks)


def _join_edits(batches: Sequence[Batch]) -> dict[str, np.ndarray]:
    joined = {}
    for name in {name for batch in batches for name in batch.edits}:
        parts = [batch.edits.get(name, np.full(len(batch), np.nan)) for batch in batches]
        joined[name] = np.concatenate(parts)
    return joined

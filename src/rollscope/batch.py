"""One policy's experience as linked rows: one row per observation, final ones included."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from rollscope.spaces import Columns

# How a life or an episode stands. If an env sets both flags, TERMINATED wins.
RUNNING, TERMINATED, TRUNCATED = 0, 1, 2
# A life's number is its env's index times this, plus how many lives that env had before.
LIVES_PER_ENV = 2**40
# Work on a whole batch goes in pieces of about this many numbers, which bounds the temporary arrays.
PIECE_NUMBERS = 2**21


@dataclass
class Batch:
    """Columns by row, and the transitions that link the rows.

    A row trains when it has a successor. The last row of a life has none, and serves only for its value, so time
    limits, failed envs and the batch's cut all bootstrap the same way.
    """

    # By row.
    obs: Columns
    action: np.ndarray  # as sampled, before scaling and clipping
    dist_inputs: np.ndarray  # masked, from the weights that chose the action
    value: np.ndarray  # in scaled reward units
    state: np.ndarray  # the recurrent state that went in; no columns for other networks
    mask: np.ndarray | None
    # By transition: fragment by fragment, and within one, each life's together and in order.
    rows: np.ndarray
    successor: np.ndarray
    reward: np.ndarray
    end: np.ndarray
    life: np.ndarray
    # What a hook wrote over the learner's own estimates, in the env's reward units; NaN elsewhere.
    edited_advantage: np.ndarray
    edited_target: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def continues(self) -> np.ndarray:
        """Return whether each transition is followed by the next one of the same life."""
        return np.append(self.successor[:-1] == self.rows[1:], False)[: len(self)]

    def by_life(self) -> "Batch":
        """Return the same rows with each life's transitions together, in an order that workers do not affect."""
        if (self.life[1:] >= self.life[:-1]).all():
            return self
        order = np.argsort(self.life, kind="stable")
        names = ("rows", "successor", "reward", "end", "life", "edited_advantage", "edited_target")
        return replace(self, **{name: getattr(self, name)[order] for name in names})


def take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    """Return some rows of encoded observations."""
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in columns.items()}
    return {name: column.take(rows, axis=0) for name, column in columns.items()}


def pieces(rows: int, width: int) -> list[slice]:
    """Split rows of `width` numbers each into runs that are small enough to work on at once."""
    step = max(PIECE_NUMBERS // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join the batches of several workers or fragments. Those of one life must come in order of time."""
    if len(batches) == 1:
        return batches[0]
    special = ("obs", "mask", "rows", "successor")
    plain = {
        field.name: np.concatenate([getattr(batch, field.name) for batch in batches])
        for field in fields(Batch)
        if field.name not in special
    }
    sizes = [len(batch.action) for batch in batches]
    offsets = np.repeat(np.cumsum([0, *sizes[:-1]]), [len(batch) for batch in batches])
    width = max((batch.mask.shape[1] for batch in batches if batch.mask is not None), default=0)
    masks = [np.ones((len(b.action), width), bool) if b.mask is None else b.mask for b in batches]
    return Batch(
        obs={name: np.concatenate([batch.obs[name] for batch in batches]) for name in batches[0].obs},
        mask=np.concatenate(masks) if width else None,
        rows=np.concatenate([batch.rows for batch in batches]) + offsets,
        successor=np.concatenate([batch.successor for batch in batches]) + offsets,
        **plain,
    )

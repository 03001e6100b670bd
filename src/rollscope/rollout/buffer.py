"""The rows of one policy while they are being sampled."""

import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from rollscope.batch import RUNNING, Batch, take
from rollscope.callbacks.transitions import AdvantageFn
from rollscope.episode import Life
from rollscope.errors import EnvError
from rollscope.policies.base import FIRST_ROWS, Policy
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import MASK_KEY, VECTOR, find_mask, fits_float32

_noise_of = attrgetter("noise")


class BadRow(Exception):
    """Carries an error found among many rows to the loop, which can say whose it is."""

    def __init__(self, slot: Life, error: EnvError) -> None:
        self.slot, self.error = slot, error


def _index(rows: list[int]) -> np.ndarray | slice:
    """Return an index for rows. They are usually a run, and a slice needs no copying."""
    first, stop = rows[0], rows[0] + len(rows)
    return slice(first, stop) if rows == list(range(first, stop)) else np.array(rows)


class RolloutBuffer:
    """Preallocated columns with one row per observation. Each slot lists its own rows, and so links them.

    A cut hands the columns out for good, and moves the rows that are still needed to fresh ones.
    """

    def __init__(self, policy: Policy, estimator: AdvantageFn | None, *, greedy: bool) -> None:
        self.policy, self.estimator = policy, estimator
        self.samples = policy.samples and not greedy
        self.recurrent = policy.initial_state.size > 0
        self._remembers = self.recurrent or policy.previous is not None
        self.slots: list[Life] = []
        # The slots that act in this round.
        self.due: list[Life] = []
        self.masks_come_in_info = False
        self._plain_shape = policy.observations.plain_shape
        self._is_finite = np.isfinite if policy.observations.dtype == np.float32 else fits_float32
        self._mask_in_obs = policy.obeys_masks and policy.observations.has_mask
        self.size = self._checked = 0
        self._mask: np.ndarray | None = None
        self._allocate(FIRST_ROWS)

    def _allocate(self, capacity: int) -> None:
        policy, network = self.policy, isinstance(self.policy, NetworkPolicy)
        self._capacity = capacity
        self.obs = policy.observations.allocate(capacity)
        self._vector = self.obs[VECTOR]
        self.action: np.ndarray = np.zeros((capacity, policy.actions.size), np.float32 if network else np.float64)
        self._dist_inputs = np.zeros((capacity, policy.distribution.input_size if network else 0), np.float32)
        self._value = np.full(capacity, np.nan, np.float32)
        self._state = np.zeros((capacity, policy.initial_state.size), np.float32)
        if self._mask is not None:
            self._mask = np.ones((capacity, policy.actions.mask_size), bool)

    def _columns(self) -> list[np.ndarray]:
        masks = [] if self._mask is None else [self._mask]
        return [*self.obs.values(), self.action, self._dist_inputs, self._value, self._state, *masks]

    def _move(self, rows: slice | list[int], count: int, capacity: int) -> None:
        old = self._columns()
        self._allocate(capacity)
        for target, source in zip(self._columns(), old, strict=True):
            target[:count] = source[rows]

    def append(self, slot: Life, obs: Any, info: Any) -> None:
        """Store an observation as the slot's next row. With None, repeat its last, as a placeholder successor."""
        row = self.size
        if row == self._capacity:
            self._move(slice(row), row, 2 * row)
        if type(obs) is np.ndarray and obs.shape == self._plain_shape:
            self._vector[row] = obs
        elif obs is not None:
            self.policy.observations.write(self.obs, row, obs)
        else:
            for column in self.obs.values():
                column[row] = column[slot.rows[-1]]
        if self._mask_in_obs or (info and MASK_KEY in info):
            self._write_mask(row, obs, info)
        if self._remembers:
            self._write_memory(row, slot)
        self.size = row + 1
        if slot.acted:
            slot.earned.append(slot.pending)
            slot.pending, slot.acted = 0.0, False
        slot.rows.append(row)

    def _write_memory(self, row: int, slot: Life) -> None:
        self._state[row] = slot.state
        if self.policy.previous:
            action, reward = (self.action[slot.rows[-1]], slot.pending) if slot.acted else (None, 0.0)
            self.policy.previous.write(self._vector[row], action, reward)

    def _write_mask(self, row: int, obs: Any, info: Any) -> None:
        mask = find_mask(obs, info)
        if mask is not None and self.policy.obeys_masks:
            if self._mask is None:
                self._mask = np.ones((self._capacity, self.policy.actions.mask_size), bool)
                self.masks_come_in_info = not self._mask_in_obs
            self._mask[row] = self.policy.actions.flatten_mask(mask)

    def check(self) -> None:
        """Look for NaN in all new rows at once."""
        start, self._checked = self._checked, self.size
        finite = self._is_finite(self._vector[start : self.size])
        if np.count_nonzero(finite) < finite.size:
            row = start + int(np.argmin(finite.all(axis=1)))
            try:
                self.policy.observations.check_finite(self._vector[row])
            except EnvError as error:
                raise BadRow(next(slot for slot in self.slots if row in slot.rows[-2:]), error) from None

    def act(self) -> None:
        """Choose for all due slots in one pass, and leave each action in its episode, ready to send."""
        slots, self.due, policy = self.due, [], self.policy
        rows = _index([slot.rows[-1] for slot in slots])
        mask = None if self._mask is None else self._legal(rows, slots)
        noise = None
        if self.samples:
            noise = np.frombuffer(b"".join(map(next, map(_noise_of, slots))), np.float32).reshape(len(slots), -1)
        state = self._state[rows] if self.recurrent else None
        action, dist_inputs, value, after = policy.choose(take(self.obs, rows), mask, state, noise, slots)
        self.action[rows] = action
        if dist_inputs is not None:
            self._dist_inputs[rows] = dist_inputs
        if value is not None:
            self._value[rows] = value
        if after is not None:
            for slot, memory in zip(slots, after, strict=True):
                slot.state = memory
        for slot, chosen in zip(slots, policy.actions.split(policy.to_sent(action)), strict=False):
            slot.action = slot.episode._actions[slot.agent] = chosen
            slot.acted = True

    def _legal(self, rows: np.ndarray | slice, slots: list[Life]) -> np.ndarray:
        assert self._mask is not None
        mask = self._mask[rows]
        for stuck in self.policy.actions.stuck_rows(mask):
            message = f"{MASK_KEY} allows no action, yet the agent must act. Allow one, or end the agent's episode."
            raise BadRow(slots[stuck], EnvError(message))
        return mask

    def extract(self, slot: Life) -> Batch:
        """Return a copy of one slot's transitions as a batch of their own."""
        rows = np.array(slot.rows)
        return self._batch([slot], rows, np.arange(len(rows)))

    def _batch(self, slots: Sequence[Life], stored: slice | np.ndarray, chains: np.ndarray) -> Batch:
        """Link slots' rows. `chains` holds each slot's rows in turn, as places among the `stored` rows."""
        lengths = np.array([len(slot.rows) for slot in slots], np.int64)
        counts = np.array([len(slot.earned) - slot.held for slot in slots], np.int64)
        stops = np.cumsum(counts)
        total = int(counts.sum())
        places = np.arange(total) + np.repeat(np.cumsum(lengths) - lengths - stops + counts, counts)
        earned = itertools.chain.from_iterable(slot.earned[:-1] if slot.held else slot.earned for slot in slots)
        end, edits = np.zeros(total, np.int8), np.full((2, total), np.nan)
        for slot, count, stop in zip(slots, counts.tolist(), stops.tolist(), strict=True):
            end[stop - 1] = RUNNING if slot.held else slot.end
            if slot.edits is not None:
                edits[:, stop - count : stop] = slot.edits
        return Batch(
            obs=take(self.obs, stored),
            action=self.action[stored],
            dist_inputs=self._dist_inputs[stored],
            value=self._value[stored],
            state=self._state[stored],
            mask=None if self._mask is None else self._mask[stored],
            rows=chains[places],
            successor=chains[places + 1],
            reward=np.fromiter(earned, np.float64, total),
            end=end,
            life=np.repeat(np.array([slot.life for slot in slots], np.int64), counts),
            edited_advantage=edits[0],
            edited_target=edits[1],
        )

    def cut(self) -> Batch | None:
        """Return every finished transition, or None if there is none, and start afresh."""
        slots = sorted((slot for slot in self.slots if len(slot.earned) > slot.held), key=attrgetter("life"))
        chains = np.fromiter(itertools.chain.from_iterable(slot.rows for slot in slots), np.int64)
        batch = self._batch(slots, slice(self.size), chains) if slots else None
        kept: list[int] = []
        for slot in self.slots:
            carried = slot.rows[-1 - slot.held :] if slot.held or not slot.end else []
            slot.steps += len(slot.earned) - slot.held
            slot.earned, slot.edits = slot.earned[-1:] if slot.held else [], None
            slot.rows = list(range(len(kept), len(kept) + len(carried)))
            kept += carried
        self.slots = [slot for slot in self.slots if slot.rows]
        self._move(kept, len(kept), max(self.size + self.size // 8, FIRST_ROWS))
        # A carried row keeps the distribution that chose its action, but its value is the next weights' to give.
        self._value[:] = np.nan
        self.size = self._checked = len(kept)
        return batch

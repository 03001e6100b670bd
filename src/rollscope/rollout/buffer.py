"""The rows of one policy while they are being sampled."""

import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from rollscope.batch import RUNNING, Batch, take
from rollscope.errors import EnvError
from rollscope.policies.base import FIRST_ROWS, STATE_PREFIX, Policy
from rollscope.policies.teacher import LABEL, Teacher
from rollscope.rollout.blame import NO_LEGAL_ACTION
from rollscope.rollout.life import Life
from rollscope.spaces import MASK_KEY, VECTOR, Columns, find_mask, fits_float32

_noise_of = attrgetter("noise")


class BadRow(Exception):
    """Carries an error that was found among many rows to the loop, which can say where it happened."""

    def __init__(self, life: Life, error: EnvError) -> None:
        self.life = life
        self.error = error


class RolloutBuffer:
    """Preallocated columns with one row for each observation. Each life lists its own rows, and so links them.

    `flush` hands the columns out for good, and moves the rows that are still needed to fresh ones.
    """

    def __init__(
        self, policy: Policy, *, greedy: bool, teacher: Teacher | None = None, keeps_global_state: bool = False
    ) -> None:
        self.policy = policy
        self.keeps_global_state = keeps_global_state
        self._teacher = teacher
        self.explores = policy.samples and not greedy
        self.lives: list[Life] = []
        """The lives that have rows here."""
        self.due: list[Life] = []
        """The lives that act in the coming round."""
        self.masks_come_in_info = False
        self.is_retired = False
        """Whether its policy has been removed, so that it only serves the lives that it has until they end."""
        self.size = 0
        self._checked_rows = 0

        # What `append` asks about every row is looked up once.
        self._is_recurrent = policy.initial_state.size > 0
        self._needs_memory = self._is_recurrent or policy.previous is not None
        self._plain_shape = policy.observations.plain_shape
        self._mask_in_obs = policy.obeys_masks and policy.observations.has_mask
        self._is_finite = np.isfinite if policy.observations.dtype == np.float32 else fits_float32

        # Allocated when the env gives its first mask.
        self.mask: np.ndarray | None = None
        self._allocate(FIRST_ROWS)

    # Storage. The columns mean what they mean in a `Batch`.

    def _allocate(self, capacity: int) -> None:
        policy = self.policy
        self._capacity = capacity
        self.obs = policy.observations.allocate(capacity)
        if self.keeps_global_state and policy.state_codec is not None:
            self.obs |= {STATE_PREFIX + name: column for name, column in policy.state_codec.allocate(capacity).items()}
        self._vector = self.obs[VECTOR]
        self.action: np.ndarray = np.zeros((capacity, policy.actions.size), policy.action_dtype)
        self.state = np.zeros((capacity, policy.initial_state.size), np.float32)
        self.outputs = {name: np.zeros((capacity, *spec.shape), np.float32) for name, spec in policy.outputs.items()}
        if self._teacher is not None:
            self.outputs[LABEL] = np.zeros((capacity, policy.actions.size), np.float32)
        self._expire_outputs()
        if self.mask is not None:
            self.mask = np.ones((capacity, policy.actions.mask_size), bool)

    def _expire_outputs(self) -> None:
        for name, spec in self.policy.outputs.items():
            if spec.expires:
                self.outputs[name][:] = np.nan

    def _columns(self) -> list[np.ndarray]:
        columns = [*self.obs.values(), self.action, self.state, *self.outputs.values()]
        if self.mask is not None:
            columns.append(self.mask)
        return columns

    def _reallocate(self, capacity: int, kept_rows: slice | list[int]) -> None:
        """Make new columns, with some rows of the old ones at their start."""
        old_columns = self._columns()
        self._allocate(capacity)
        for new_column, old_column in zip(self._columns(), old_columns, strict=True):
            kept = old_column[kept_rows]
            new_column[: len(kept)] = kept

    # Adding rows.

    def append(self, life: Life, obs: Any, info: Any) -> None:
        """Store an observation as a life's next row. With None, repeat its last row, as a placeholder successor."""
        row = self.size
        if row == self._capacity:
            self._reallocate(2 * row, slice(row))
        # Most envs give one flat array, which needs no encoding.
        if type(obs) is np.ndarray and obs.shape == self._plain_shape:
            self._vector[row] = obs
        elif obs is not None:
            self.policy.observations.write(self.obs, row, obs)
        else:
            for column in self.obs.values():
                column[row] = column[life.rows[-1]]
        if self._mask_in_obs or (info and MASK_KEY in info):
            self._write_mask(row, obs, info)
        if self._needs_memory:
            self._write_memory(row, life)
        self.size = row + 1
        if life.acted:
            life.rewards.append(life.pending_reward)
            life.pending_reward = 0.0
            life.acted = False
        life.rows.append(row)

    def write_global_state(self, life: Life, state: Columns) -> None:
        """Store one row of the global state with a life's latest observation."""
        for name, column in state.items():
            self.obs[STATE_PREFIX + name][life.rows[-1]] = column[0]

    def _write_mask(self, row: int, obs: Any, info: Any) -> None:
        mask = find_mask(obs, info)
        if mask is None or not self.policy.obeys_masks:
            return
        if self.mask is None:
            self.mask = np.ones((self._capacity, self.policy.actions.mask_size), bool)
            self.masks_come_in_info = not self._mask_in_obs
        self.mask[row] = self.policy.actions.flatten_mask(mask)

    def _write_memory(self, row: int, life: Life) -> None:
        """Store the life's recurrent state, and its previous action and reward, with a new row."""
        self.state[row] = life.state
        previous = self.policy.previous
        if previous is None:
            return
        if life.acted:
            previous.write(self._vector[row], self.action[life.rows[-1]], life.pending_reward)
        else:
            previous.write(self._vector[row], None, 0.0)

    def check_new_rows(self) -> None:
        """Raise BadRow for NaN or infinity in an observation. All new rows are checked in one NumPy call."""
        first_row = self._checked_rows
        if first_row == self.size:
            return
        self._checked_rows = self.size
        is_finite = self._is_finite(self._vector[first_row : self.size])
        # On a few rows, `count_nonzero` takes a third of the time of `all`.
        if np.count_nonzero(is_finite) == is_finite.size:
            return
        row = first_row + int(np.argmin(is_finite.all(axis=1)))
        try:
            self.policy.observations.check_finite(self._vector[row])
        except EnvError as error:
            # One step gives a life two rows at most: an observation and a placeholder.
            owner = next(life for life in self.lives if row in life.rows[-2:])
            raise BadRow(owner, error) from None

    # Acting.

    def act(self) -> None:
        """Choose for all due lives in one pass of the policy, and leave each action with its env, ready to send."""
        policy = self.policy
        lives = self.due
        self.due = []
        rows = _as_index([life.rows[-1] for life in lives])
        mask = None if self.mask is None else self._require_legal_actions(self.mask[rows], lives)
        state = self.state[rows] if self._is_recurrent else None
        noise = _next_noise(lives) if self.explores else None

        action, outputs, next_state = policy.choose(take(self.obs, rows), mask, state, noise, lives)
        if self._teacher is not None:
            labels = self._teacher.label(lives, mask)
            self.outputs[LABEL][rows] = labels
            action = labels if self._teacher.acts() else action

        self.action[rows] = action
        for name, output in outputs.items():
            self.outputs[name][rows] = output
        if next_state is not None:
            for life, life_state in zip(lives, next_state, strict=True):
                life.state = life_state
        env_actions = policy.actions.split(policy.to_sent(action))
        for life, env_action in zip(lives, env_actions, strict=False):
            life.action = env_action
            life.acted = True
            life.env.actions[life.agent] = env_action

    def _require_legal_actions(self, mask: np.ndarray, lives: list[Life]) -> np.ndarray:
        """Return the mask of these lives' rows, if it leaves each of them some action."""
        stuck_rows = self.policy.actions.stuck_rows(mask)
        if stuck_rows.size:
            raise BadRow(lives[stuck_rows[0]], EnvError(NO_LEGAL_ACTION))
        return mask

    # Handing rows out.

    def copy_of(self, life: Life) -> Batch:
        """Return a copy of one life's ready transitions, as a batch of their own."""
        rows = np.array(life.rows)
        return self._link([life], rows, np.arange(len(rows)))

    def flush(self) -> Batch | None:
        """Return every ready transition, in order of life, and start afresh. None means that there was none."""
        ready = sorted((life for life in self.lives if life.ready_transitions), key=attrgetter("number"))
        batch = None
        if ready:
            rows = np.fromiter(itertools.chain.from_iterable(life.rows for life in ready), np.int64)
            batch = self._link(ready, slice(self.size), rows)
        self._carry_over()
        return batch

    def _link(self, lives: Sequence[Life], stored: slice | np.ndarray, rows_by_life: np.ndarray) -> Batch:
        """Return a batch of some lives' ready transitions.

        Args:
            lives: Each has at least one ready transition.
            stored: The rows of the buffer that the batch holds.
            rows_by_life: The rows of each life in turn, as places among the `stored` rows.
        """
        row_counts = np.array([len(life.rows) for life in lives], np.int64)
        step_counts = np.array([life.ready_transitions for life in lives], np.int64)
        first_rows = np.cumsum(row_counts) - row_counts
        first_steps = np.cumsum(step_counts) - step_counts
        total_steps = int(step_counts.sum())
        # A life's transition i goes from its row i to its row i + 1. These are the places of the former.
        starts = np.arange(total_steps) + np.repeat(first_rows - first_steps, step_counts)

        rewards: list[float] = []
        end = np.full(total_steps, RUNNING, np.int8)
        edits: dict[str, np.ndarray] = {}
        for life in lives:
            first_step = len(rewards)
            if life.awaits_late_reward:
                rewards += life.rewards[:-1]
            else:
                rewards += life.rewards
                end[len(rewards) - 1] = life.end
            for name, edited in (life.edits or {}).items():
                if name not in edits:
                    edits[name] = np.full(total_steps, np.nan)
                edits[name][first_step : len(rewards)] = edited

        return Batch(
            obs=take(self.obs, stored),
            action=self.action[stored],
            state=self.state[stored],
            mask=None if self.mask is None else self.mask[stored],
            outputs=take(self.outputs, stored),
            rows=rows_by_life[starts],
            successor=rows_by_life[starts + 1],
            reward=np.array(rewards, np.float64),
            end=end,
            life=np.repeat(np.array([life.number for life in lives], np.int64), step_counts),
            edits=edits,
        )

    def _carry_over(self) -> None:
        """Move to fresh columns, with only the rows that the next batch needs."""
        kept_rows: list[int] = []
        for life in self.lives:
            if life.awaits_late_reward:
                carried = life.rows[-2:]
            elif life.end == RUNNING:
                carried = life.rows[-1:]
            else:
                carried = []
            flushed = life.ready_transitions
            life.flushed_steps += flushed
            life.rewards = life.rewards[flushed:]
            life.rows = list(range(len(kept_rows), len(kept_rows) + len(carried)))
            life.edits = None
            life.awaits_late_reward = False
            kept_rows += carried
        self.lives = [life for life in self.lives if life.rows]
        # The next batch will be about as large as this one.
        self._reallocate(max(self.size + self.size // 8, FIRST_ROWS), kept_rows)
        self._expire_outputs()
        self.size = len(kept_rows)
        self._checked_rows = self.size


def _as_index(rows: list[int]) -> np.ndarray | slice:
    """Return an index for rows. They are usually a run, and a slice needs no copying."""
    first = rows[0]
    stop = first + len(rows)
    return slice(first, stop) if rows == list(range(first, stop)) else np.array(rows)


def _next_noise(lives: list[Life]) -> np.ndarray:
    """Return one row of noise for each life, from the stream of its own env."""
    rows = map(next, map(_noise_of, lives))
    return np.frombuffer(b"".join(rows), np.float32).reshape(len(lives), -1)

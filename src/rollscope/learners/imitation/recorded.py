"""Recorded steps, whatever their format: checking each, and storing them as a policy's demonstrations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rollscope.batch import RUNNING, TRUNCATED, Batch, concatenate
from rollscope.errors import ConfigError, EnvError, brief
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.teacher import LABEL
from rollscope.spaces import VECTOR, ActionCodec, find_mask, fits_float32

# How far past a bound an action may be, as a share of the bound's size, since it may have been stored with rounding.
_BOUND_TOLERANCE = 1e-5


class RecordedStep(NamedTuple):
    """One transition, with its values nested as the env's spaces are."""

    action: Any
    reward: Any
    next_obs: Any
    next_info: Any


@dataclass
class RecordedLife:
    """One agent's steps in one episode."""

    place: str
    """Where a user finds it, such as "episode 7 of data/flights"."""
    first_obs: Any
    first_info: Any = None
    first_step: int = 0
    steps: list[RecordedStep] = field(default_factory=list)
    end: int = RUNNING


class RecordedScore(NamedTuple):
    """How one whole episode went."""

    total_reward: float
    length: int


class Recording(NamedTuple):
    """All that is taken from a source."""

    batches: dict[str, Batch]
    """Whole lives, by the id of the policy that clones them."""
    scores: list[RecordedScore]


def bad_step(place: str, step: int, problem: object) -> ConfigError:
    """Return the error for one step of recorded data."""
    return ConfigError(f"imitate.source cannot be cloned. In {place}, at step {step}: {problem}")


def to_batch(life: RecordedLife, policy: NetworkPolicy) -> Batch:
    """Return a life of at least one step as linked rows. Raises ConfigError for the first step that is not valid."""
    count = len(life.steps)
    action = np.zeros((count + 1, policy.actions.size), np.float32)
    batch = Batch(
        obs=policy.observations.allocate(count + 1),
        action=action,
        state=np.zeros((count + 1, policy.initial_state.size), np.float32),
        mask=None,
        outputs={LABEL: action},
        rows=np.arange(count),
        successor=np.arange(1, count + 1),
        reward=np.zeros(count),
        end=np.full(count, RUNNING, np.int8),
        life=np.zeros(count, np.int64),
    )
    batch.end[-1] = life.end or TRUNCATED

    row = 0
    try:
        _write_row(batch, 0, life.first_obs, life.first_info, policy)
        for step in life.steps:
            _write_transition(batch, row, step, policy.actions)
            row += 1
            _write_row(batch, row, step.next_obs, step.next_info, policy)
    except EnvError as error:
        if row == count:
            raise bad_step(life.place, life.first_step + row - 1, f"the last {error}") from None
        raise bad_step(life.place, life.first_step + row, error) from None
    return batch


def _write_row(batch: Batch, row: int, obs: Any, info: Any, policy: NetworkPolicy) -> None:
    vector = batch.obs[VECTOR][row]
    # A number beyond float32 is reported just below.
    with np.errstate(over="ignore"):
        policy.observations.write(batch.obs, row, obs)
    if not fits_float32(vector).all():
        policy.observations.check_finite(vector)

    if policy.previous is not None and row == 0:
        policy.previous.write(vector, None, 0.0)
    elif policy.previous is not None:
        policy.previous.write(vector, batch.action[row - 1], batch.reward[row - 1])

    mask = find_mask(obs, info) if policy.obeys_masks else None
    if mask is not None:
        if batch.mask is None:
            batch.mask = np.ones((len(batch.action), policy.actions.mask_size), bool)
        batch.mask[row] = policy.actions.flatten_mask(mask)


def _write_transition(batch: Batch, row: int, step: RecordedStep, actions: ActionCodec) -> None:
    batch.action[row] = actions.to_sampled(_checked_action(step.action, actions))
    if batch.mask is not None and actions.illegal_rows(batch.action[[row]], batch.mask[[row]]).size:
        raise EnvError(f"the action {brief(np.asarray(step.action).tolist())} is one that the action mask forbids.")
    if not isinstance(step.reward, int | float) or not math.isfinite(step.reward):
        # JSON has no NaN, and a step log holds null in its place.
        shown = "NaN" if step.reward is None else brief(step.reward)
        raise EnvError(f"reward is {shown}. Rewards must be finite numbers.")
    batch.reward[row] = step.reward


def _checked_action(action: Any, actions: ActionCodec) -> np.ndarray:
    """Return a flat action in the env's units. One beyond a bound is refused, as it suggests other units."""
    clipped = actions.flatten(action)
    for action_field in actions.fields:
        given = action_field.pick(action).ravel()
        within = clipped[action_field.span]
        if (np.abs(given - within) > _BOUND_TOLERANCE * np.maximum(np.abs(within), 1)).any():
            raise EnvError(f"{action_field.name} is {brief(given.tolist())}, which is outside {action_field.space}.")
    return clipped


def joined(lives: Sequence[Batch]) -> Batch:
    """Return the batches of single lives as one, in which each has a number of its own."""
    for number, life in enumerate(lives):
        life.life[:] = number
    return concatenate(lives)

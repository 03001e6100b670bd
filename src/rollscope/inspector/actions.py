"""An action as a flat list of entries, which is how the page shows one and how a user changes one."""

import itertools
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError
from rollscope.spaces import ActionCodec, Simplex


class ActionEntry(TypedDict):
    """One number of an action."""

    name: str
    low: float | None
    high: float | None
    """None stands for no bound."""
    is_choice: bool
    """Whether it picks among the whole numbers from `low` to `high`, and has a flag for each in a mask."""


def action_entries(codec: ActionCodec) -> list[ActionEntry]:
    """Describe each number of a flat action, in order."""
    entries = []
    for field in codec.fields:
        indices = itertools.product(*(range(length) for length in field.space.shape))
        for column, index in enumerate(indices, start=field.span.start):
            name = field.name + (str(list(index)) if field.span.stop - field.span.start > 1 else "")
            low, high = (
                float(bound) if np.isfinite(bound) else None for bound in (codec.low[column], codec.high[column])
            )
            entries.append(ActionEntry(name=name, low=low, high=high, is_choice=not isinstance(field.space, gym.Box)))
    return entries


def checked_action(codec: ActionCodec, numbers: Sequence[float], mask: np.ndarray | None) -> np.ndarray:
    """Return a user's flat action as an array. Raises ConfigError if the env could not take it at this step."""
    if len(numbers) != codec.size:
        raise ConfigError(f"An action of this agent has {codec.size} numbers, and {len(numbers)} were given.")
    action = np.array(numbers, float)
    for field in codec.fields:
        values = action[field.span]
        is_whole = field.space.dtype.kind == "f" or (values == np.rint(values)).all()
        is_within = ((values >= codec.low[field.span]) & (values <= codec.high[field.span])).all()
        adds_up = not isinstance(field.space, Simplex) or values.reshape(field.space.shape) in field.space
        if not (is_whole and is_within and adds_up and np.isfinite(values).all()):
            raise ConfigError(
                f"{field.name} cannot be {', '.join(f'{value:g}' for value in values)}: it is {field.space}."
            )
    if not is_legal(codec, action, mask):
        raise ConfigError("The env's action mask does not allow that action at this step.")
    return action


def is_legal(codec: ActionCodec, action: np.ndarray, mask: np.ndarray | None) -> bool:
    """Say whether one row's mask allows a flat action in the env's units."""
    return mask is None or not codec.illegal_rows(codec.to_sampled(action[None]), mask[None]).size


def is_same_action(codec: ActionCodec, one: np.ndarray, other: np.ndarray) -> bool:
    """Say whether the env would get the same from two flat actions, which may differ in digits that its dtype lacks."""
    first, second = (codec.flatten(action) for action in codec.split(np.array([one, other], float)))
    return bool((first == second).all())

"""A behaviour's observations and actions as Gymnasium spaces and values."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import EnvError, brief
from rollscope.spaces import Spaces
from rollscope.unity.messages import Action, AgentState, Behavior

# Continuous actions are sent as float32, so they must be below this. NaN is not.
_MAX_CONTINUOUS = 1e38


def action_space(continuous: int, branches: tuple[int, ...]) -> gym.Space:
    """Return a Box, a MultiDiscrete, or for a behaviour with both kinds of action, a Tuple of the two."""
    parts: list[gym.Space] = []
    if continuous:
        parts.append(gym.Box(-1.0, 1.0, (continuous,)))
    if branches:
        parts.append(gym.MultiDiscrete(list(branches)))
    return one_or_tuple(parts)


def one_or_tuple(parts: list[gym.Space]) -> gym.Space:
    """Return a lone space as itself, and several as a Tuple."""
    return parts[0] if len(parts) == 1 else gym.Tuple(parts)


def split_action(action: Any, continuous: int, branches: tuple[int, ...], agent: str) -> Action:
    """Check an action from `action_space(continuous, branches)`, and return its continuous and discrete parts.

    Raises:
        EnvError: The action does not fit the space. The message names `agent`.
    """
    try:
        if continuous and branches:
            continuous_part, discrete_part = action
            return _checked_values(continuous_part, continuous), _checked_choices(discrete_part, branches)
        if continuous:
            return _checked_values(action, continuous), []
        return [], _checked_choices(action, branches)
    except (TypeError, ValueError):
        space = action_space(continuous, branches)
        raise EnvError(
            f"The action for {agent!r} is {brief(action)}, which does not fit {brief(space, 200)}."
        ) from None


def _checked_values(part: Any, size: int) -> list[float]:
    values = np.ravel(part).tolist()
    if len(values) != size or not all(abs(value) < _MAX_CONTINUOUS for value in values):
        raise ValueError("not the right number of finite values")
    return values


def _checked_choices(part: Any, branches: tuple[int, ...]) -> list[int]:
    choices = []
    for choice, size in zip(np.ravel(part).tolist(), branches, strict=True):
        if not 0 <= choice < size or choice != int(choice):
            raise ValueError("not one of the branch's choices")
        choices.append(int(choice))
    return choices


class BehaviorSpaces:
    """How the agents of one behaviour look to a policy."""

    def __init__(self, behaviour: Behavior) -> None:
        if not behaviour.sensors:
            raise _untrainable_error(behaviour, lacks="observations")
        if not behaviour.continuous and not behaviour.branches:
            raise _untrainable_error(behaviour, lacks="actions")
        self.behaviour = behaviour
        # Unity's teams of one behaviour share a policy, as they do in Unity's own trainer.
        self.policy = re.sub(r"\?team=-?\d+$", "", behaviour.name) or "default"
        observation_space = one_or_tuple([sensor.space for sensor in behaviour.sensors])
        self.spaces = Spaces(observation_space, action_space(behaviour.continuous, behaviour.branches))
        # The places of the compressed sensors among an agent's observations.
        self.png_sensors = [index for index, sensor in enumerate(behaviour.sensors) if sensor.compressed]

    def observe(self, state: AgentState) -> np.ndarray | tuple[np.ndarray, ...]:
        """Return an agent's observation as the space has it. Its pictures are rounded to uint8 in `state` too."""
        observations = state.observations
        for index in self.png_sensors:
            if observations[index].dtype != np.uint8:
                observations[index] = np.rint(observations[index]).astype(np.uint8)
        return observations[0] if len(observations) == 1 else tuple(observations)


def _untrainable_error(behaviour: Behavior, lacks: str) -> EnvError:
    return EnvError(
        f"The behaviour {behaviour.name!r} has no {lacks}, so it cannot be trained. "
        "Give it some, or set its Behavior Type to Heuristic Only."
    )

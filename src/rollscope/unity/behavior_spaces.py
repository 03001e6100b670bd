"""A behaviour's observations and actions as Gymnasium spaces and values."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import EnvError, brief
from rollscope.spaces import Spaces
from rollscope.unity.messages import Action, AgentState, Behaviour


def action_space(continuous: int, branches: tuple[int, ...]) -> gym.Space:
    """Return a Box, a MultiDiscrete, or for a behaviour with both kinds of action, a Tuple of the two."""
    parts: list[gym.Space] = [gym.Box(-1.0, 1.0, (continuous,))] if continuous else []
    return one_or_tuple([*parts, gym.MultiDiscrete(list(branches))] if branches else parts)


def one_or_tuple(parts: list[gym.Space]) -> gym.Space:
    """Return a lone space as itself, and several as a Tuple."""
    return parts[0] if len(parts) == 1 else gym.Tuple(parts)


def split_action(action: Any, continuous: int, branches: tuple[int, ...], agent: str) -> Action:
    """Return the continuous and discrete parts of an action from `action_space`, checked."""
    try:
        parts = action if continuous and branches else (action, ()) if continuous else ((), action)
        amounts, choices = (np.ravel(part).tolist() for part in parts)
        fits = len(amounts) == continuous and all(abs(amount) < 1e38 for amount in amounts)
        if fits and all(0 <= each < size and each == int(each) for each, size in zip(choices, branches, strict=True)):
            return amounts, list(map(int, choices))
    except (TypeError, ValueError):
        pass
    space = action_space(continuous, branches)
    raise EnvError(f"The action for {agent!r} is {brief(action)}, which does not fit {brief(space, 200)}.")


class BehaviorSpaces:
    """How the agents of one behaviour look to a policy."""

    def __init__(self, behaviour: Behaviour) -> None:
        self.behaviour = behaviour
        # Teams of one behaviour share a policy, as they do in Unity's own trainer.
        self.policy = re.sub(r"\?team=-?\d+$", "", behaviour.name) or "default"
        for has, what in ((behaviour.sensors, "observations"), (behaviour.continuous or behaviour.branches, "actions")):
            if not has:
                raise EnvError(
                    f"The behaviour {behaviour.name!r} has no {what}, so it cannot be trained. "
                    "Give it some, or set its Behavior Type to Heuristic Only."
                )
        observation = one_or_tuple([sensor.space for sensor in behaviour.sensors])
        self.spaces = Spaces(observation, action_space(behaviour.continuous, behaviour.branches))
        self.cameras = [index for index, sensor in enumerate(behaviour.sensors) if sensor.compressed]

    def observe(self, state: AgentState) -> Any:
        """Return an agent's observation as the space has it."""
        parts = state.observations
        for index in self.cameras:
            if parts[index].dtype != np.uint8:
                parts[index] = np.rint(parts[index]).astype(np.uint8)
        return parts[0] if len(parts) == 1 else tuple(parts)

"""The spaces of the example games that come with ML-Agents, under the policy ids that RLlib programs expect.

The games change from release to release. So these serve only until a player has told its own.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError, suggest
from rollscope.networks.images import find_height_axis
from rollscope.spaces import ImageBox, Spaces
from rollscope.unity.behavior_spaces import action_space, one_or_tuple
from rollscope.unity.sensors import spatial_height_axis


def sensor_space(shape: tuple[int, ...], dimensions: Sequence[int] = (), bound: float = np.inf) -> gym.Box:
    """Return the space of a sensor as `mlagents_envs` gives it. `dimensions` are its DimensionProperty flags."""
    box = gym.Box(-bound, bound, shape)
    if len(shape) != 3:
        return box
    height_axis = spatial_height_axis(dimensions)
    return ImageBox(-bound, bound, shape, np.float32, find_height_axis(box) if height_axis is None else height_axis)


class _Layout(NamedTuple):
    """What one policy's agents see and do."""

    # Each sensor's size or shape.
    sensors: list[int | tuple[int, ...]]
    continuous: int = 0
    branches: tuple[int, ...] = ()
    bound: float = np.inf

    def spaces(self) -> Spaces:
        shapes = [(sensor,) if isinstance(sensor, int) else sensor for sensor in self.sensors]
        boxes: list[gym.Space] = [sensor_space(shape, bound=self.bound) for shape in shapes]
        return Spaces(one_or_tuple(boxes), action_space(self.continuous, self.branches))


_MOVES = (3, 3, 3)
_FOOTBALLER = _Layout([264, 72], branches=_MOVES, bound=1.0)
# By policy id.
_LAYOUTS = {
    "3DBall": _Layout([8], continuous=2),
    "3DBallHard": _Layout([27, 18], continuous=2),
    "BluePlayer": _FOOTBALLER,
    "FoodCollector": _Layout([49, 4], continuous=3, branches=(2,)),
    "Goalie": _Layout([738], branches=_MOVES),
    "GridFoodCollector": _Layout([(6, 40, 40)], continuous=3, branches=(2,)),
    "PurplePlayer": _FOOTBALLER,
    "Pyramids": _Layout([56, 56, 56, 4], branches=(5,)),
    "SoccerPlayer": _FOOTBALLER,
    "Sorter": _Layout([(20, 23), 10, 8], branches=_MOVES),
    "Striker": _Layout([231, 63], branches=_MOVES),
    "Tennis": _Layout([27], continuous=3),
    "VisualHallway": _Layout([(3, 84, 84)], branches=(5,)),
    "Walker": _Layout([243], continuous=39),
}
# Games with two policies: the usual one, the other, and the text that marks the other's agents.
_TWO_SIDED = {
    "SoccerStrikersVsGoalie": ("Goalie", "Striker", "Striker"),
    "SoccerTwos": ("PurplePlayer", "BluePlayer", "?team=1_"),
}


def policies_of(game: str) -> tuple[dict[str, Spaces], Callable[..., str]]:
    """Return the spaces of a game's policies by id, and a function from an agent's id to its policy's."""
    if game not in _TWO_SIDED and game not in _LAYOUTS:
        raise ConfigError(
            f"{game!r} is none of ML-Agents' example games. {suggest(game, [*_LAYOUTS, *_TWO_SIDED])} "
            "For your own game, give each policy a PolicySpec."
        )
    usual, other, mark = _TWO_SIDED.get(game, (game, game, ""))
    spaces = {policy_id: _LAYOUTS[policy_id].spaces() for policy_id in (usual, other)}
    return spaces, functools.partial(policy_of_agent, usual, other, mark)


def are_listed(policy_id: str, spaces: Spaces) -> bool:
    """Say whether a policy's spaces are those that `policies_of` gives it."""
    return policy_id in _LAYOUTS and _LAYOUTS[policy_id].spaces() == spaces


def policy_of_agent(usual: str, other: str, mark: str, agent_id: str, *_: Any, **__: Any) -> str:
    """Return the policy `other` for an agent whose id holds `mark`, and `usual` for the rest."""
    return other if mark in agent_id else usual

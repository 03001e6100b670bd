"""The controller that `lunar_lander_imitate.toml` starts from: Gymnasium's own heuristic for LunarLander."""

from types import SimpleNamespace

from gymnasium.envs.box2d.lunar_lander import heuristic


def pilot(obs):
    """Return the heuristic's action. All that it reads of an env is whether its actions are continuous."""
    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=False)), obs)


def continuous_pilot(obs):
    """The same, for LunarLanderContinuous."""
    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=True)), obs)

"""DQN's chance of a random action, from the settings of every era."""

from collections.abc import Mapping
from typing import Any

from rollscope.errors import brief
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.schedules import ConstantSchedule, LinearSchedule, PiecewiseSchedule
from rollscope.rllib.data.unsupported import refuse

# What the first releases had in place of `exploration_config`, with their defaults.
FIRST_SETTINGS = {
    "schedule_max_timesteps": 100_000,
    "exploration_fraction": 0.1,
    "exploration_initial_eps": 1.0,
    "exploration_final_eps": 0.02,
}
_SCHEDULES = {kind.__name__: kind for kind in (ConstantSchedule, LinearSchedule, PiecewiseSchedule)}


def epsilon_schedule(config: AlgorithmConfig, stack: Stack) -> Any:
    """Return the core's `dqn.epsilon`: a number, or points of (step, value)."""
    given = {name: config[name] for name in FIRST_SETTINGS if config.get(name) is not None}
    if given:
        first = FIRST_SETTINGS | given
        steps = int(first["exploration_fraction"] * first["schedule_max_timesteps"])
        return _line(first["exploration_initial_eps"], first["exploration_final_eps"], steps)
    if _reads_epsilon(config, stack):
        return config.epsilon

    exploration = config.exploration_config
    if _name_of(exploration["type"]) != "EpsilonGreedy":
        refuse(f"exploration_config={brief(exploration)}", "DQN explores by 'EpsilonGreedy'.")
    if exploration.get("epsilon_schedule") is not None:
        return _from_schedule(exploration["epsilon_schedule"])
    start = exploration.get("warmup_timesteps", 0)
    return _line(exploration["initial_epsilon"], exploration["final_epsilon"], exploration["epsilon_timesteps"], start)


def _reads_epsilon(config: AlgorithmConfig, stack: Stack) -> bool:
    """The new stack reads `epsilon` and the old one `exploration_config`. An unpinned program means what it changed."""
    if stack.pinned:
        return stack.new
    defaults = type(config).own_defaults
    if config.epsilon != defaults["epsilon"]:
        return True
    return stack.new and bool(config.exploration_config == defaults["exploration_config"])


def _name_of(kind: Any) -> str:
    """Return the name of a class, which may be given as text and with its module."""
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2]


def _line(first: float, last: float, steps: float, start: int = 0) -> list[tuple[int, float]]:
    points = {0: first, start: first, start + int(steps): last}
    return list(points.items())


def _from_schedule(schedule: Any) -> Any:
    if isinstance(schedule, Mapping) and _name_of(schedule.get("type")) in _SCHEDULES:
        arguments = {name: value for name, value in schedule.items() if name != "type"}
        schedule = _SCHEDULES[_name_of(schedule["type"])](**arguments)
    if type(schedule) is ConstantSchedule:
        return schedule.constant
    if type(schedule) is LinearSchedule:
        return _line(schedule.initial_p, schedule.final_p, schedule.schedule_timesteps)
    if type(schedule) is not PiecewiseSchedule or schedule.interpolation:
        refuse(
            f"epsilon_schedule={brief(schedule)}", "Give a PiecewiseSchedule with straight lines between its points."
        )

    points = dict(schedule.endpoints)
    outside = schedule.outside_value
    if outside is not None and outside != points[max(points)]:
        points[max(points) + 1] = outside
    if outside is not None and min(points) > 0:
        points |= {0: outside, min(points) - 1: outside}
    return sorted(points.items())

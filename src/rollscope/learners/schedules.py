"""Settings that change over a run: a constant, or points of (env steps, value)."""

import math

import numpy as np

Schedule = float | tuple[tuple[float, float], ...]


def scheduled(schedule: Schedule, env_steps: int) -> float:
    """Return a setting's value at some count of env steps. It is linear between the points, and level outside."""
    if not isinstance(schedule, tuple):
        return schedule
    steps = [step for step, _ in schedule]
    values = [value for _, value in schedule]
    return float(np.interp(env_steps, steps, values))


def first_step_at_zero(schedule: Schedule) -> float:
    """Return the env step from which a schedule stays at 0, or infinity. One that is 0 throughout is taken as meant."""
    if not isinstance(schedule, tuple) or all(value == 0 for _, value in schedule):
        return math.inf
    end = math.inf
    for env_step, value in reversed(schedule):
        if value != 0:
            break
        end = env_step
    return end

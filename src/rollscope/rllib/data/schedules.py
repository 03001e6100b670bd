"""RLlib's schedule classes: values that depend on a count of steps."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from rollscope.errors import ConfigError
from rollscope.rllib.data.specs import Described


class Schedule(Described):
    """The base of schedules. A subclass defines `_value`."""

    def __init__(self, framework: str | None = None) -> None:
        self.framework = framework

    def _value(self, t: float) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _value(t).")

    def value(self, t: float) -> Any:
        """Return the value after `t` steps."""
        return self._value(t)

    __call__ = value


class ConstantSchedule(Schedule):
    """One value throughout."""

    def __init__(self, value: float, framework: str | None = None) -> None:
        super().__init__(framework)
        self.constant = value

    def _value(self, t: float) -> float:
        return self.constant


class PiecewiseSchedule(Schedule):
    """Lines between points of (step, value). From the last point on, the value is `outside_value`."""

    def __init__(
        self,
        endpoints: Sequence[Sequence[float]],
        framework: str | None = None,
        interpolation: Callable[[float, float, float], float] | None = None,
        outside_value: float | None = None,
    ) -> None:
        super().__init__(framework)
        self.endpoints = [(int(step), float(value)) for step, value in endpoints]
        self.interpolation = interpolation
        self.outside_value = outside_value

    def _value(self, t: float) -> float:
        for (start, first), (stop, last) in itertools.pairwise(self.endpoints):
            if start <= t < stop:
                share = (t - start) / (stop - start)
                return self.interpolation(first, last, share) if self.interpolation else first + share * (last - first)
        if self.outside_value is None:
            raise ConfigError(f"Step {t} is outside this schedule's endpoints. Give it an outside_value.")
        return self.outside_value


class PolynomialSchedule(Schedule):
    """From `initial_p` to `final_p`, by a power of the share of the steps that is left."""

    def __init__(
        self,
        schedule_timesteps: int,
        final_p: float,
        framework: str | None = None,
        initial_p: float = 1.0,
        power: float = 2.0,
    ) -> None:
        super().__init__(framework)
        self.schedule_timesteps = schedule_timesteps
        self.final_p = final_p
        self.initial_p = initial_p
        self.power = power

    def _value(self, t: float) -> float:
        share_left = max(1 - t / self.schedule_timesteps, 0.0)
        return float(self.final_p + share_left**self.power * (self.initial_p - self.final_p))


class LinearSchedule(PolynomialSchedule):
    """A line from `initial_p` to `final_p`."""

    def __init__(
        self, schedule_timesteps: int, final_p: float, initial_p: float = 1.0, framework: str | None = None
    ) -> None:
        super().__init__(schedule_timesteps, final_p, framework, initial_p, power=1.0)


class ExponentialSchedule(Schedule):
    """Falls by the factor `decay_rate` in every `schedule_timesteps` steps."""

    def __init__(
        self, schedule_timesteps: int, framework: str | None = None, initial_p: float = 1.0, decay_rate: float = 0.1
    ) -> None:
        super().__init__(framework)
        self.schedule_timesteps = schedule_timesteps
        self.initial_p = initial_p
        self.decay_rate = decay_rate

    def _value(self, t: float) -> float:
        return float(self.initial_p * self.decay_rate ** (t / self.schedule_timesteps))

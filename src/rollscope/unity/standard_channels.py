"""The side channels that every ML-Agents game has: statistics, environment parameters and engine settings."""

import enum
import struct
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollscope.errors import ConfigError, brief
from rollscope.unity.channels import IncomingMessage, OutgoingMessage, SideChannel
from rollscope.unity.errors import ProtocolError

STATISTICS_ID = "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"
PARAMETERS_ID = "534c891e-810f-11ea-a9d0-822485860400"
ENGINE_ID = "e951342c-4f7e-11ea-b238-784f4387d1f7"

# The reduction for each value of C#'s StatAggregationMethod.
AGGREGATIONS = ("mean", "last", "sum", "histogram")
# What follows a statistic's key: its value and its aggregation.
_STATISTIC_TAIL = struct.Struct("<fi")
# A game's statistics under these names would overwrite rollscope's own results.
_RESERVED_NAMES = ("", "return", "length")

# The number by which C# knows each form of parameter, and each sampler.
_CONSTANT = 0
_SAMPLED = 1
_SAMPLERS = {"uniform": 0, "gaussian": 1, "ranges": 2}
_FLOAT32_MAX = 3.4e38
_MAX_EDITOR_TIME_SCALE = 100

# An environment parameter's value: a number, or a table whose one key names a sampler.
Parameter = float | dict[str, list[Any]]


class Statistic(NamedTuple):
    """One value that the game gave to its `StatsRecorder`."""

    key: str
    value: float
    reduction: str


def read_statistic(message: IncomingMessage) -> tuple[str, float, int]:
    """Return the key, value and StatAggregationMethod of one `StatsRecorder.Add`."""
    key = message.read_string()
    # The message's own methods would give zeros for fields that are absent.
    tail = message.buffer[message.offset :]
    if len(tail) < _STATISTIC_TAIL.size:
        raise ProtocolError(f"Unity's statistic {brief(key)} is cut short: it lacks its value or its aggregation.")
    value, method = _STATISTIC_TAIL.unpack_from(tail)
    if not 0 <= method < len(AGGREGATIONS):
        raise ProtocolError(
            f"Unity's statistic {brief(key)} has aggregation {method}. Use Average, MostRecent, Sum or Histogram."
        )
    return key, value, method


class StatisticsChannel(SideChannel):
    """Gathers what the game gives to its `StatsRecorder`. With a `limit`, it keeps only that many of the latest."""

    def __init__(self, limit: int | None = None) -> None:
        super().__init__(STATISTICS_ID)
        self._unread: deque[Statistic] = deque(maxlen=limit)

    def on_message_received(self, msg: IncomingMessage) -> None:
        key, value, method = read_statistic(msg)
        if key.partition("/")[0] in _RESERVED_NAMES:
            key = f"unity/{key}"
        self._unread.append(Statistic(key, value, AGGREGATIONS[method]))

    def drain(self) -> list[Statistic]:
        """Return all that came since the last call."""
        unread = list(self._unread)
        self._unread.clear()
        return unread


def checked_parameter(name: object, value: Any) -> Parameter:
    """Check an environment parameter, and return its value with every number a float.

    Raises:
        ConfigError: The name is not ASCII text, or the value is neither a number nor a valid sampler.
    """
    if not isinstance(name, str) or not name.isascii():
        raise ConfigError(f"A Unity parameter's name must be ASCII text, but is {brief(name)}.")
    if _is_float32(value):
        return float(value)
    if isinstance(value, Mapping) and len(value) == 1:
        [(sampler, arguments)] = value.items()
        if sampler == "uniform" and _is_range(arguments):
            return {"uniform": _as_floats(arguments)}
        if sampler == "gaussian" and _is_mean_and_deviation(arguments):
            return {"gaussian": _as_floats(arguments)}
        if sampler == "ranges" and _are_ranges(arguments):
            _require_widths(name, arguments)
            return {"ranges": [_as_floats(bounds) for bounds in arguments]}
    raise ConfigError(
        f"The Unity parameter {name!r} is {brief(value)}. Give a number that fits a float32, "
        "{'uniform': [low, high]}, {'gaussian': [mean, deviation]} or {'ranges': [[low, high], ...]}."
    )


def _is_float32(value: object) -> bool:
    if isinstance(value, np.generic):
        value = value.item()
    return isinstance(value, int | float) and abs(value) <= _FLOAT32_MAX


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_float32, value))


def _is_range(value: Any) -> bool:
    if not _is_pair(value):
        return False
    low, high = value
    return low <= high


def _is_mean_and_deviation(value: Any) -> bool:
    if not _is_pair(value):
        return False
    _, deviation = value
    return deviation >= 0


def _are_ranges(value: object) -> bool:
    return isinstance(value, Sequence) and len(value) > 0 and all(map(_is_range, value))


def _require_widths(name: str, ranges: Sequence[Sequence[float]]) -> None:
    for low, high in ranges:
        if len(ranges) > 1 and np.float32(low) == np.float32(high):
            raise ConfigError(
                f"The Unity parameter {name!r} has the range [{low}, {high}]. Unity picks among ranges by their "
                "widths, so this one has no chance. To pick among values, give each a range of the same small width."
            )


def _as_floats(numbers: Sequence[float]) -> list[float]:
    return [float(number) for number in numbers]


class ParametersChannel(SideChannel):
    """Sets what the game reads from `Academy.Instance.EnvironmentParameters`."""

    def __init__(self) -> None:
        super().__init__(PARAMETERS_ID)

    def send(self, name: str, value: Any, seed: int = 0) -> None:
        """Queue a parameter. Its value is a number, or a sampler from which the game draws with `seed`."""
        parameter = checked_parameter(name, value)
        message = OutgoingMessage()
        message.write_string(name)
        if isinstance(parameter, dict):
            message.write_int32(_SAMPLED)
            _write_sampler(message, parameter, seed)
        else:
            message.write_int32(_CONSTANT)
            message.write_float32(parameter)
        self.queue_message_to_send(message)


def _write_sampler(message: OutgoingMessage, parameter: dict[str, list[Any]], seed: int) -> None:
    [(sampler, arguments)] = parameter.items()
    message.write_int32(seed)
    message.write_int32(_SAMPLERS[sampler])
    if sampler == "ranges":
        message.write_float32_list([bound for bounds in arguments for bound in bounds])
    else:
        for argument in arguments:
            message.write_float32(argument)


class _EngineSetting(enum.IntEnum):
    """The number by which C# knows each engine setting."""

    RESOLUTION = 0
    QUALITY_LEVEL = 1
    TIME_SCALE = 2
    TARGET_FRAME_RATE = 3
    CAPTURE_FRAME_RATE = 4


def check_time_scale(time_scale: float, *, in_editor: bool) -> None:
    """Raise ConfigError for a speed that Unity would replace with another, as it does without a word."""
    if not time_scale >= 1:
        raise ConfigError(f"time_scale is {time_scale:g}, which Unity would raise to 1. Give 1 or more.")
    if in_editor and time_scale > _MAX_EDITOR_TIME_SCALE:
        raise ConfigError(
            f"time_scale is {time_scale:g}, which the Editor would cut to {_MAX_EDITOR_TIME_SCALE}. "
            "Give no more than that, or use a build, which has no limit."
        )


class EngineChannel(SideChannel):
    """Sets the engine's speed and picture.

    Args:
        in_editor: Whether its player is the Editor. With None, any speed is sent, as by ML-Agents' own class.
    """

    def __init__(self, in_editor: bool | None = None) -> None:
        super().__init__(ENGINE_ID)
        self._in_editor = in_editor

    def send(
        self,
        resolution: Sequence[int] | None = None,
        quality_level: int | None = None,
        time_scale: float | None = None,
        target_frame_rate: int | None = None,
        capture_frame_rate: int | None = None,
    ) -> None:
        """Change settings from the next step or reset on. Those that are None stay as they are.

        Args:
            resolution: The window's width and height.
            quality_level: One of the project's quality levels.
            time_scale: How much faster than real time the game runs.
            target_frame_rate: Unity's Application.targetFrameRate.
            capture_frame_rate: Unity's Time.captureFramerate.

        Raises:
            ConfigError: Unity would not follow `time_scale`. Nothing is then sent.
        """
        if time_scale is not None and self._in_editor is not None:
            check_time_scale(time_scale, in_editor=self._in_editor)
        if resolution is not None:
            self._queue_integers(_EngineSetting.RESOLUTION, *resolution)
        if quality_level is not None:
            self._queue_integers(_EngineSetting.QUALITY_LEVEL, quality_level)
        if time_scale is not None:
            self._queue_float(_EngineSetting.TIME_SCALE, time_scale)
        if target_frame_rate is not None:
            self._queue_integers(_EngineSetting.TARGET_FRAME_RATE, target_frame_rate)
        if capture_frame_rate is not None:
            self._queue_integers(_EngineSetting.CAPTURE_FRAME_RATE, capture_frame_rate)

    def _queue_integers(self, setting: _EngineSetting, *values: int) -> None:
        message = OutgoingMessage()
        message.write_int32(setting)
        for value in values:
            message.write_int32(value)
        self.queue_message_to_send(message)

    def _queue_float(self, setting: _EngineSetting, value: float) -> None:
        message = OutgoingMessage()
        message.write_int32(setting)
        message.write_float32(value)
        self.queue_message_to_send(message)

"""The side channels that every ML-Agents game has: statistics, environment parameters and engine settings."""

import struct
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollscope.errors import ConfigError, brief
from rollscope.unity.channels import IncomingMessage, OutgoingMessage, SideChannel
from rollscope.unity.errors import ProtocolError

STATISTICS_ID = "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"
# By the value of C#'s StatAggregationMethod.
AGGREGATIONS = ("mean", "last", "sum", "histogram")
# By the number that C# knows each by.
SAMPLERS = ("uniform", "gaussian", "ranges")
_FLOAT32_MAX = 3.4e38


def read_statistic(message: IncomingMessage) -> tuple[str, float, int]:
    """Return the key, value and aggregation of one `StatsRecorder.Add`."""
    key = message.read_string()
    rest = message.buffer[message.offset :]
    if len(rest) < 8:
        raise ProtocolError(f"Unity's statistic {brief(key)} is cut short: it lacks its value or its aggregation.")
    value, method = struct.unpack_from("<fi", rest)
    if not 0 <= method < len(AGGREGATIONS):
        raise ProtocolError(
            f"Unity's statistic {brief(key)} has aggregation {method}. Use Average, MostRecent, Sum or Histogram."
        )
    return key, value, method


class Statistics(SideChannel):
    """Gathers what the game gives to its `StatsRecorder`. With a limit, only so many of the latest wait to be read."""

    def __init__(self, limit: int | None = None) -> None:
        super().__init__(STATISTICS_ID)
        self._unread: deque[tuple[str, float, str]] = deque(maxlen=limit)

    def on_message_received(self, msg: IncomingMessage) -> None:
        key, value, method = read_statistic(msg)
        # These names would overwrite rollscope's own results.
        taken = key.partition("/")[0] in ("", "return", "length")
        self._unread.append((f"unity/{key}" if taken else key, value, AGGREGATIONS[method]))

    def drain(self) -> list[tuple[str, float, str]]:
        """Return the name, value and reduction of all that came since the last call."""
        unread = list(self._unread)
        self._unread.clear()
        return unread


def _is_number(value: Any) -> bool:
    plain = value.item() if isinstance(value, np.generic) else value
    return isinstance(plain, int | float) and abs(plain) <= _FLOAT32_MAX


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_number, value))


def checked_parameter(name: Any, value: Any) -> Any:
    """Return an environment parameter's value as a float, or as a one-key table that names a sampler."""
    if not isinstance(name, str) or not name.isascii():
        raise ConfigError(f"A Unity parameter's name must be ASCII text, but is {brief(name)}.")
    if _is_number(value):
        return float(value)
    match list(value.items()) if isinstance(value, Mapping) else None:
        case [("uniform", pair)] if _is_pair(pair) and pair[0] <= pair[1]:
            return {"uniform": list(map(float, pair))}
        case [("gaussian", pair)] if _is_pair(pair) and pair[1] >= 0:
            return {"gaussian": list(map(float, pair))}
        case [("ranges", [*pairs])] if pairs and all(_is_pair(pair) and pair[0] <= pair[1] for pair in pairs):
            return {"ranges": [list(map(float, pair)) for pair in pairs]}
    raise ConfigError(
        f"The Unity parameter {name!r} is {brief(value)}. Give a number that fits a float32, "
        "{'uniform': [low, high]}, {'gaussian': [mean, deviation]} or {'ranges': [[low, high], ...]}."
    )


class Parameters(SideChannel):
    """Sets what the game reads from `Academy.Instance.EnvironmentParameters`."""

    def __init__(self) -> None:
        super().__init__("534c891e-810f-11ea-a9d0-822485860400")

    def send(self, name: str, value: Any, seed: int = 0) -> None:
        """Queue a number, or a sampler from which the game draws with this seed."""
        value, message = checked_parameter(name, value), OutgoingMessage()
        message.write_string(name)
        message.write_int32(isinstance(value, dict))
        if isinstance(value, dict):
            [(kind, figures)] = value.items()
            message.write_int32(seed)
            message.write_int32(SAMPLERS.index(kind))
            if kind == "ranges":
                message.write_float32_list([bound for pair in figures for bound in pair])
            else:
                message.buffer += struct.pack("<2f", *figures)
        else:
            message.write_float32(value)
        self.queue_message_to_send(message)


class Engine(SideChannel):
    """Sets the engine's speed and picture."""

    def __init__(self) -> None:
        super().__init__("e951342c-4f7e-11ea-b238-784f4387d1f7")

    def send(
        self,
        resolution: Sequence[int] | None = None,
        quality_level: int | None = None,
        time_scale: float | None = None,
        target_frame_rate: int | None = None,
        capture_frame_rate: int | None = None,
    ) -> None:
        """Queue the settings that are not None."""
        # A setting's number on the wire is its place here.
        settings: list[Any] = [resolution, quality_level, time_scale, target_frame_rate, capture_frame_rate]
        for kind, value in enumerate(settings):
            if value is not None:
                message = OutgoingMessage()
                message.write_int32(kind)
                write = message.write_float32 if kind == 2 else message.write_int32
                for number in value if kind == 0 else [value]:
                    write(number)
                self.queue_message_to_send(message)

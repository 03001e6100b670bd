"""The side channels of `mlagents_envs`, over rollscope's own."""

import collections
import enum
import uuid
from collections.abc import Sequence
from typing import NamedTuple

from rollscope.rllib.envs.unity.exceptions import UnitySideChannelException
from rollscope.unity.channels import IncomingMessage, OutgoingMessage, SideChannel
from rollscope.unity.standard_channels import STATISTICS_ID, EngineChannel, ParametersChannel, read_statistic


class StatsAggregationMethod(enum.Enum):
    """How the game wants a statistic summarised."""

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


EnvironmentStats = dict[str, list[tuple[float, StatsAggregationMethod]]]


class StatsSideChannel(SideChannel):
    """`stats` gathers every value that the game records, until the program itself calls `get_and_reset_stats`."""

    def __init__(self) -> None:
        super().__init__(STATISTICS_ID)
        self.stats: EnvironmentStats = collections.defaultdict(list)

    def on_message_received(self, msg: IncomingMessage) -> None:
        key, value, method = read_statistic(msg)
        self.stats.setdefault(key, []).append((value, StatsAggregationMethod(method)))

    def get_and_reset_stats(self) -> EnvironmentStats:
        """Return what has gathered, and start afresh."""
        gathered = self.stats
        self.stats = collections.defaultdict(list)
        return gathered


class EnvironmentParametersChannel(ParametersChannel):
    """Sets the game's environment parameters."""

    def set_float_parameter(self, key: str, value: float) -> None:
        """Fix a parameter."""
        self.send(key, value)

    def set_uniform_sampler_parameters(self, key: str, min_value: float, max_value: float, seed: int) -> None:
        """Have the game draw a parameter from a range."""
        self.send(key, {"uniform": (min_value, max_value)}, seed)

    def set_gaussian_sampler_parameters(self, key: str, mean: float, st_dev: float, seed: int) -> None:
        """Have the game draw a parameter from a normal distribution."""
        self.send(key, {"gaussian": (mean, st_dev)}, seed)

    def set_multirangeuniform_sampler_parameters(
        self, key: str, intervals: Sequence[Sequence[float]], seed: int
    ) -> None:
        """Have the game draw a parameter from several ranges."""
        self.send(key, {"ranges": intervals}, seed)


class EngineConfig(NamedTuple):
    """Engine settings. None leaves one as it is."""

    width: int | None
    height: int | None
    quality_level: int | None
    time_scale: float | None
    target_frame_rate: int | None
    capture_frame_rate: int | None

    @classmethod
    def default_config(cls) -> "EngineConfig":
        """Return settings for fast training."""
        return cls(width=80, height=80, quality_level=1, time_scale=20.0, target_frame_rate=-1, capture_frame_rate=60)


class EngineConfigurationChannel(EngineChannel):
    """Sets the engine's speed and picture."""

    def set_configuration_parameters(
        self, width: int | None = None, height: int | None = None, *more: float | None, **named: float | None
    ) -> None:
        """Send the settings that are given. They have the names and order of EngineConfig."""
        if (width is None) != (height is None):
            raise UnitySideChannelException("Unity takes the width and the height together. Give both.")
        resolution = None if width is None else (width, height)
        self.send(resolution, *more, **named)  # type: ignore[arg-type]

    def set_configuration(self, config: EngineConfig) -> None:
        """Send all of an EngineConfig."""
        self.set_configuration_parameters(*config)


class FloatPropertiesChannel(SideChannel):
    """Named floats that either end may set."""

    def __init__(self, channel_id: uuid.UUID | None = None) -> None:
        super().__init__(channel_id or "60ccf7d0-4f7e-11ea-b238-784f4387d1f7")
        self._values: dict[str, float] = {}

    def on_message_received(self, msg: IncomingMessage) -> None:
        key = msg.read_string()
        self._values[key] = msg.read_float32()

    def set_property(self, key: str, value: float) -> None:
        """Set a value at both ends."""
        message = OutgoingMessage()
        message.write_string(key)
        message.write_float32(value)
        self.queue_message_to_send(message)
        self._values[key] = value

    def get_property(self, key: str) -> float | None:
        """Return a value, or None if neither end has set it."""
        return self._values.get(key)

    def list_properties(self) -> list[str]:
        """Return the names that are set."""
        return [*self._values]

    def get_property_dict_copy(self) -> dict[str, float]:
        """Return all values by name."""
        return self._values.copy()


class RawBytesChannel(SideChannel):
    """Bytes both ways, with no fields."""

    def __init__(self, channel_id: uuid.UUID) -> None:
        super().__init__(channel_id)
        self._inbox: list[bytearray] = []

    def on_message_received(self, msg: IncomingMessage) -> None:
        self._inbox.append(msg.get_raw_bytes())

    def get_and_clear_received_messages(self) -> list[bytearray]:
        """Return the messages that came since the last call."""
        inbox = self._inbox
        self._inbox = []
        return inbox

    def send_raw_data(self, data: bytes | bytearray) -> None:
        """Send bytes with the next step."""
        self.message_queue.append(bytearray(data))

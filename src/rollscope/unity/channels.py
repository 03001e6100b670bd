"""Side channels: messages that ride along with the steps. The classes keep ML-Agents' method names."""

import struct
import uuid
import warnings
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rollscope.errors import ConfigError, RollscopeWarning, brief
from rollscope.unity.errors import ProtocolError

_HEADER = struct.Struct("<16si")


class IncomingMessage:
    """A message from Unity, read field by field. A read at its end gives the default, as in ML-Agents."""

    def __init__(self, buffer: bytes, offset: int = 0) -> None:
        self.buffer, self.offset = buffer, offset

    def _take(self, size: int, what: str) -> bytes:
        left = len(self.buffer) - self.offset
        if not 0 <= size <= left:
            raise ProtocolError(
                f"A side-channel message has {left} bytes left, where {what} of {size} bytes should be. "
                "Read its fields in the order in which the game writes them."
            )
        self.offset += size
        return bytes(self.buffer[self.offset - size : self.offset])

    def _number(self, code: str, what: str, default: Any) -> Any:
        if self.offset >= len(self.buffer):
            return default
        return struct.unpack(code, self._take(struct.calcsize(code), what))[0]

    def read_bool(self, default_value: bool = False) -> bool:
        """Read one byte as a flag."""
        return self._number("<?", "a bool", default_value)

    def read_int32(self, default_value: int = 0) -> int:
        """Read a C# int."""
        return self._number("<i", "an int32", default_value)

    def read_float32(self, default_value: float = 0.0) -> float:
        """Read a C# float."""
        return self._number("<f", "a float32", default_value)

    def read_float32_list(self, default_value: list[float] | None = None) -> list[float]:
        """Read a count and that many floats."""
        count = self._number("<i", "a list's length", None)
        if count is None:
            return default_value or []
        return [value for (value,) in struct.iter_unpack("<f", self._take(4 * count, "a list"))]

    def read_string(self, default_value: str = "") -> str:
        """Read a length and that much text."""
        size = self._number("<i", "a string's length", None)
        return default_value if size is None else self._take(size, "a string").decode(errors="replace")

    def get_raw_bytes(self) -> bytearray:
        """Return a copy of the whole message."""
        return bytearray(self.buffer)


class OutgoingMessage:
    """A message to Unity, written field by field."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def _number(self, code: str, what: str, value: Any) -> None:
        try:
            self.buffer += struct.pack(code, value)
        except (struct.error, OverflowError):
            raise ConfigError(f"Cannot send {brief(value)} to Unity as {what}.") from None

    def write_bool(self, b: bool) -> None:
        """Add a flag."""
        self._number("<?", "a bool", b)

    def write_int32(self, i: int) -> None:
        """Add a C# int."""
        self._number("<i", "an int32", i)

    def write_float32(self, f: float) -> None:
        """Add a C# float."""
        self._number("<f", "a float32", f)

    def write_float32_list(self, float_list: Sequence[float]) -> None:
        """Add a count and the floats."""
        self.write_int32(len(float_list))
        for value in float_list:
            self.write_float32(value)

    def write_string(self, s: str) -> None:
        """Add a length and the text."""
        if not isinstance(s, str) or not s.isascii():
            raise ConfigError(f"Cannot send {brief(s)} to Unity as a string: it reads only ASCII text.")
        self.write_int32(len(s))
        self.buffer += s.encode()

    def set_raw_bytes(self, buffer: bytes | bytearray) -> None:
        """Replace the whole message."""
        self.buffer = bytearray(buffer)


class SideChannel:
    """The Python end of a C# `SideChannel` with the same id."""

    def __init__(self, channel_id: uuid.UUID | str) -> None:
        self._channel_id = uuid.UUID(str(channel_id))
        self.message_queue: list[bytearray] = []

    @property
    def channel_id(self) -> uuid.UUID:
        """The id that both ends share."""
        return self._channel_id

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        """Send a message with the next step or reset."""
        self.message_queue.append(msg.buffer)

    def on_message_received(self, msg: IncomingMessage) -> None:
        """Take a message from the game. Override it; by default the message is dropped."""


def frame(channel_id: uuid.UUID, payload: bytes | bytearray) -> bytes:
    """Return one message as it travels."""
    return _HEADER.pack(channel_id.bytes_le, len(payload)) + payload


def unframe(data: bytes) -> Iterator[tuple[uuid.UUID, bytes]]:
    """Yield the channel and payload of each message in a step's side-channel bytes."""
    start = 0
    while start < len(data):
        if len(data) - start < _HEADER.size:
            raise ProtocolError(f"Unity's side-channel data ends with {len(data) - start} bytes that are no message.")
        id, size = _HEADER.unpack_from(data, start)
        start += _HEADER.size
        if not 0 <= size <= len(data) - start:
            raise ProtocolError(
                f"A message on side channel {uuid.UUID(bytes_le=id)} claims {size} bytes, "
                f"but {len(data) - start} follow."
            )
        yield uuid.UUID(bytes_le=id), data[start : start + size]
        start += size


class _Audience:
    """The players that share one channel object. Its queue can be emptied only once, yet each must get it all."""

    def __init__(self, opening: bytes) -> None:
        # What was queued before any player existed is set-up, which later players need too, in any process.
        self.opening = opening
        self.routers: weakref.WeakSet[Router] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Audience, (self.opening,)


def _audience(channel: Any) -> _Audience:
    # Set from outside, since the channel may derive from ML-Agents' own class.
    if not hasattr(channel, "_rollscope_audience"):
        channel._rollscope_audience = _Audience(_dequeue(channel))
    return channel._rollscope_audience


def _dequeue(channel: Any) -> bytes:
    messages, channel.message_queue = channel.message_queue, []
    return b"".join(frame(channel.channel_id, message) for message in messages)


class Router:
    """One player's side channels. Channels with the same id each get their own copy of a message."""

    def __init__(self, channels: Iterable[Any]) -> None:
        self._channels, self._outbox = list(channels), bytearray()
        self._by_id: dict[uuid.UUID, list[Any]] = {}
        for channel in self._channels:
            if not isinstance(getattr(channel, "channel_id", None), uuid.UUID) or not hasattr(channel, "message_queue"):
                raise ConfigError(
                    f"side_channels holds {brief(channel)}, which is no side channel. "
                    "Subclass SideChannel, and call super().__init__(channel_id)."
                )
            self._by_id.setdefault(channel.channel_id, []).append(channel)
            self._outbox += _audience(channel).opening
            _audience(channel).routers.add(self)

    def collect(self) -> bytes:
        """Return what is waiting to go to this player."""
        for channel in self._channels:
            if channel.message_queue:
                data = _dequeue(channel)
                for router in _audience(channel).routers:
                    router._outbox += data
        data, self._outbox = bytes(self._outbox), bytearray()
        return data

    def deliver(self, data: bytes) -> None:
        """Hand the player's messages to their channels."""
        for channel_id, payload in unframe(data):
            if channel_id not in self._by_id:
                self._by_id[channel_id] = []
                message = f"Unity sends on side channel {channel_id}, which nothing reads. Add it to side_channels."
                warnings.warn(message, RollscopeWarning, stacklevel=1)
            for channel in self._by_id[channel_id]:
                channel.on_message_received(IncomingMessage(payload))

    def close(self) -> None:
        """Stop gathering messages for this player."""
        for channel in self._channels:
            _audience(channel).routers.discard(self)

"""Side channels, whose messages are sent along with the steps.

The classes keep the names of ML-Agents' methods, arguments and attributes, so that its channels work unchanged.
"""

import struct
import uuid
from collections.abc import Sequence
from typing import Any

from rollscope.errors import ConfigError, brief
from rollscope.unity.errors import ProtocolError

_BOOL = struct.Struct("<?")
_INT32 = struct.Struct("<i")
_FLOAT32 = struct.Struct("<f")


class IncomingMessage:
    """A message from Unity. Read its fields in the order in which the game wrote them.

    At the end of the message, each `read_` method returns its `default_value`, as in ML-Agents. A field that is cut
    short raises `ProtocolError`.

    Args:
        buffer: The message's bytes.
        offset: Where the next field starts.
    """

    def __init__(self, buffer: bytes, offset: int = 0) -> None:
        self.buffer = buffer
        self.offset = offset

    def read_bool(self, default_value: bool = False) -> bool:
        """Read a C# bool."""
        return self._read_number(_BOOL, "a bool", default_value)

    def read_int32(self, default_value: int = 0) -> int:
        """Read a C# int."""
        return self._read_number(_INT32, "an int32", default_value)

    def read_float32(self, default_value: float = 0.0) -> float:
        """Read a C# float."""
        return self._read_number(_FLOAT32, "a float32", default_value)

    def read_float32_list(self, default_value: list[float] | None = None) -> list[float]:
        """Read a list of floats, which is sent as its length and then its items."""
        length = self._read_number(_INT32, "a list's length", default=None)
        if length is None:
            return default_value or []
        data = self._read_bytes(length * _FLOAT32.size, "a list")
        return [value for (value,) in _FLOAT32.iter_unpack(data)]

    def read_string(self, default_value: str = "") -> str:
        """Read a string, which is sent as its length and then its bytes."""
        length = self._read_number(_INT32, "a string's length", default=None)
        if length is None:
            return default_value
        return self._read_bytes(length, "a string").decode(errors="replace")

    def get_raw_bytes(self) -> bytearray:
        """Return a copy of the whole message."""
        return bytearray(self.buffer)

    def _read_number(self, layout: struct.Struct, what: str, default: float | None) -> Any:
        if self.offset >= len(self.buffer):
            return default
        (number,) = layout.unpack(self._read_bytes(layout.size, what))
        return number

    def _read_bytes(self, size: int, what: str) -> bytes:
        start = self.offset
        remaining = len(self.buffer) - start
        if not 0 <= size <= remaining:
            raise ProtocolError(
                f"A side-channel message has {remaining} bytes left, where {what} of {size} bytes should be. "
                "Read its fields in the order in which the game writes them."
            )
        self.offset = start + size
        return bytes(self.buffer[start : self.offset])


class OutgoingMessage:
    """A message to Unity. Write its fields in the order in which the game reads them.

    Each `write_` method raises `ConfigError` for a value that does not fit the field's type.
    """

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_bool(self, b: bool) -> None:
        """Add a C# bool."""
        self._write_number(_BOOL, "a bool", b)

    def write_int32(self, i: int) -> None:
        """Add a C# int."""
        self._write_number(_INT32, "an int32", i)

    def write_float32(self, f: float) -> None:
        """Add a C# float."""
        self._write_number(_FLOAT32, "a float32", f)

    def write_float32_list(self, float_list: Sequence[float]) -> None:
        """Add a list of floats, as its length and then its items."""
        self.write_int32(len(float_list))
        for value in float_list:
            self.write_float32(value)

    def write_string(self, s: str) -> None:
        """Add an ASCII string, as its length and then its bytes."""
        if not isinstance(s, str) or not s.isascii():
            raise ConfigError(f"Cannot send {brief(s)} to Unity as a string: it reads only ASCII text.")
        self.write_int32(len(s))
        self.buffer += s.encode()

    def set_raw_bytes(self, buffer: bytes | bytearray) -> None:
        """Replace the whole message with a copy of `buffer`."""
        self.buffer = bytearray(buffer)

    def _write_number(self, layout: struct.Struct, what: str, value: float) -> None:
        try:
            self.buffer += layout.pack(value)
        except (struct.error, OverflowError):
            raise ConfigError(f"Cannot send {brief(value)} to Unity as {what}.") from None


class SideChannel:
    """The Python end of a C# `SideChannel`. Subclass it, and give the class or an instance to `rs.Unity`.

    Args:
        channel_id: The `ChannelId` of the C# channel.
    """

    def __init__(self, channel_id: uuid.UUID | str) -> None:
        self._channel_id = uuid.UUID(str(channel_id))
        self.message_queue: list[bytearray] = []

    @property
    def channel_id(self) -> uuid.UUID:
        """The id that both ends share."""
        return self._channel_id

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        """Send a message with the next step or reset.

        Args:
            msg: The message, with all its fields written.
        """
        self.message_queue.append(msg.buffer)

    def on_message_received(self, msg: IncomingMessage) -> None:
        """Handle a message from the game. Override this, since by default the message is dropped.

        Args:
            msg: The message, ready for its first field to be read.
        """

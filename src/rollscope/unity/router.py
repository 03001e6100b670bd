"""Carrying side-channel messages between the channels and a player.

A step carries the messages of all channels as one run of bytes. Each is framed by its channel's id and its size.
"""

import struct
import uuid
import warnings
import weakref
from collections.abc import Iterable, Iterator
from typing import Protocol

from rollscope.errors import ConfigError, RollscopeWarning, brief
from rollscope.unity.channels import IncomingMessage
from rollscope.unity.errors import ProtocolError

_HEADER = struct.Struct("<16si")
# A channel's `_Sharing` is set on it from outside, since the channel may derive from ML-Agents' own class.
_SHARING_ATTRIBUTE = "_rollscope_sharing"


class Channel(Protocol):
    """What rollscope's `SideChannel` and ML-Agents' have in common."""

    message_queue: list[bytearray]

    @property
    def channel_id(self) -> uuid.UUID: ...

    def on_message_received(self, msg: IncomingMessage) -> None: ...


class Router:
    """One player's side channels. Channels with the same id each get their own copy of a message."""

    def __init__(self, channels: Iterable[Channel]) -> None:
        self._channels = list(channels)
        self._channels_by_id: dict[uuid.UUID, list[Channel]] = {}
        self._outbox = bytearray()
        for channel in self._channels:
            _check_channel(channel)
            self._channels_by_id.setdefault(channel.channel_id, []).append(channel)
            sharing = _sharing_of(channel)
            sharing.routers.add(self)
            self.queue(sharing.setup_messages)

    def queue(self, data: bytes) -> None:
        """Add framed messages to those that wait to go to this player."""
        self._outbox += data

    def collect(self) -> bytes:
        """Return the messages that wait to go to this player, and forget them."""
        for channel in self._channels:
            if channel.message_queue:
                messages = _empty_queue(channel)
                for router in _sharing_of(channel).routers:
                    router.queue(messages)
        data = bytes(self._outbox)
        self._outbox.clear()
        return data

    def deliver(self, data: bytes) -> None:
        """Hand the player's messages to their channels."""
        for channel_id, payload in unframe(data):
            if channel_id not in self._channels_by_id:
                # The entry keeps the warning from being given again.
                self._channels_by_id[channel_id] = []
                message = f"Unity sends on side channel {channel_id}, which nothing reads. Add it to side_channels."
                warnings.warn(message, RollscopeWarning, stacklevel=1)
            for channel in self._channels_by_id[channel_id]:
                channel.on_message_received(IncomingMessage(payload))

    def close(self) -> None:
        """Stop gathering messages for this player."""
        for channel in self._channels:
            _sharing_of(channel).routers.discard(self)


def _check_channel(channel: object) -> None:
    has_id = isinstance(getattr(channel, "channel_id", None), uuid.UUID)
    if not has_id or not hasattr(channel, "message_queue"):
        raise ConfigError(
            f"side_channels holds {brief(channel)}, which is no side channel. "
            "Subclass SideChannel, and call super().__init__(channel_id)."
        )


class _Sharing:
    """The routers that share one channel object. Whichever of them empties its queue passes the messages to all."""

    def __init__(self, setup_messages: bytes) -> None:
        # What was queued before any player existed is set-up, which later players need too, in any process.
        self.setup_messages = setup_messages
        self.routers: weakref.WeakSet[Router] = weakref.WeakSet()

    def __reduce__(self) -> tuple[type["_Sharing"], tuple[bytes]]:
        # The routers stay in their own process.
        return _Sharing, (self.setup_messages,)


def _sharing_of(channel: Channel) -> _Sharing:
    if not hasattr(channel, _SHARING_ATTRIBUTE):
        setattr(channel, _SHARING_ATTRIBUTE, _Sharing(_empty_queue(channel)))
    return getattr(channel, _SHARING_ATTRIBUTE)


def _empty_queue(channel: Channel) -> bytes:
    """Remove the messages from a channel's queue, and return them framed."""
    messages = channel.message_queue
    channel.message_queue = []
    return b"".join(frame(channel.channel_id, message) for message in messages)


def frame(channel_id: uuid.UUID, payload: bytes | bytearray) -> bytes:
    """Return one message with its header."""
    return _HEADER.pack(channel_id.bytes_le, len(payload)) + payload


def unframe(data: bytes) -> Iterator[tuple[uuid.UUID, bytes]]:
    """Yield the channel's id and the payload of each message in a step's side-channel bytes."""
    position = 0
    while position < len(data):
        remaining = len(data) - position
        if remaining < _HEADER.size:
            raise ProtocolError(f"Unity's side-channel data ends with {remaining} bytes that are no message.")
        id_bytes, size = _HEADER.unpack_from(data, position)
        channel_id = uuid.UUID(bytes_le=id_bytes)
        position += _HEADER.size
        remaining -= _HEADER.size
        if not 0 <= size <= remaining:
            raise ProtocolError(f"A message on side channel {channel_id} claims {size} bytes, but {remaining} follow.")
        yield channel_id, data[position : position + size]
        position += size

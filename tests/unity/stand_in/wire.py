"""Protobuf and PNG by hand. The stand-in shares no code with rollscope, so the two cannot share a misreading."""

import struct
import uuid
import zlib


def varint(number):
    number &= 2**64 - 1
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def whole(field, number):
    return varint(field << 3) + varint(int(number)) if number else b""


def real(field, number):
    return varint(field << 3 | 5) + struct.pack("<f", number) if number else b""


def blob(field, *parts):
    data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(field << 3 | 2) + varint(len(data)) + data


def wholes(field, numbers):
    return blob(field, *(varint(int(each)) for each in numbers)) if numbers else b""


def reals(field, numbers):
    return blob(field, struct.pack(f"<{len(numbers)}f", *numbers)) if numbers else b""


def _read_varint(data, at):
    number = shift = 0
    while True:
        number |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return number - (number >> 63 << 64), at


class Fields:
    """One message, read by field number."""

    def __init__(self, data=b""):
        self._values, at = {}, 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            value, after = (4, at) if tag & 7 == 5 else _read_varint(data, at)
            value, at = (value, after) if tag & 7 == 0 else (data[after : after + value], after + value)
            self._values.setdefault(tag >> 3, []).append(value)

    def whole(self, field):
        return self._values.get(field, [0])[-1]

    def blob(self, field):
        return b"".join(self._values.get(field, ()))

    def inner(self, field):
        return Fields(self.blob(field))

    def each(self, field):
        return [Fields(data) for data in self._values.get(field, ())]

    def reals(self, field):
        return [value for (value,) in struct.iter_unpack("<f", self.blob(field))]

    def wholes(self, field):
        data, at, numbers = self.blob(field), 0, []
        while at < len(data):
            number, at = _read_varint(data, at)
            numbers.append(number)
        return numbers


def text(string):
    """A string inside a side-channel message."""
    return struct.pack("<i", len(string)) + string.encode("ascii")


def side_message(channel, payload):
    return uuid.UUID(channel).bytes_le + struct.pack("<i", len(payload)) + payload


def side_messages(data):
    while data:
        (size,) = struct.unpack("<i", data[16:20])
        yield str(uuid.UUID(bytes_le=data[:16])), data[20 : 20 + size]
        data = data[20 + size :]


def png(rows):
    """Encode rows of (red, green, blue) pixels."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 2, 0, 0, 0)
    pixels = b"".join(bytes([0, *(value for pixel in row for value in pixel)]) for row in rows)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")


def floats(values, shape=None, name="vector"):
    """An uncompressed observation."""
    return wholes(1, shape or [len(values)]) + blob(4, reals(1, values)) + blob(8, name)


def picture(pngs, shape, mapping=(), name="camera", dimensions=()):
    """A compressed observation."""
    layout = wholes(5, mapping) + wholes(6, dimensions)
    return wholes(1, shape) + whole(2, 1) + blob(3, *pngs) + layout + blob(8, name)


def agent(id, observations, reward=0.0, done=False, interrupted=False, forbidden=(), group_id=0, group_reward=0.0):
    flags = whole(8, done) + whole(9, interrupted) + whole(10, id) + wholes(11, forbidden)
    seen = b"".join(blob(13, each) for each in observations)
    return real(7, reward) + flags + seen + whole(14, group_id) + real(15, group_reward)


def behaviour(name, continuous, branches, old=False):
    """A behaviour's actions. `old` is the form before API 1.3, which has one kind or the other."""
    if old:
        return wholes(3, branches or [continuous]) + whole(6, not branches) + blob(7, name) + whole(8, True)
    return blob(7, name) + whole(8, True) + blob(9, whole(1, continuous), whole(2, len(branches)), wholes(3, branches))


def step(agents, behaviours=(), side_channels=b""):
    """A whole message from Unity, with encoded agents by behaviour and the behaviours that are new."""
    lists = [blob(2, blob(1, name), blob(2, *(blob(1, each) for each in listed))) for name, listed in agents.items()]
    init = blob(2, *(blob(5, each) for each in behaviours)) if behaviours else b""
    return envelope(200, blob(1, *lists, blob(3, side_channels)) + init)


def hello(api):
    capabilities = b"".join(whole(field, True) for field in range(1, 8 if api >= "1.3" else 2))
    return envelope(200, blob(2, blob(1, "AcademySingleton"), blob(2, api), blob(7, "3.0.0"), blob(8, capabilities)))


def envelope(status, output=None):
    return blob(1, whole(1, status)) + (b"" if output is None else blob(2, output))

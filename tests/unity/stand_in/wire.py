"""Protobuf and PNG by hand. The stand-in shares no code with rollscope, so the two cannot share a misreading."""

import struct
import uuid
import zlib

# The status in a message's header.
OK = 200
QUIT = 400

# Protobuf's wire types.
VARINT = 0
LENGTH_PREFIXED = 2
FIXED32 = 5

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


# Writing protobuf. Each `_field` function takes the field's number first. Like protobuf, they leave out a zero and
# an empty list.


def varint(number):
    """Encode an integer seven bits at a time, lowest first. A set top bit says that more bytes follow."""
    # A negative number is sent as its 64-bit two's complement.
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append((number & 0x7F) | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def tag(field, wire_type):
    return varint((field << 3) | wire_type)


def int_field(field, number):
    if not number:
        return b""
    return tag(field, VARINT) + varint(int(number))


def float_field(field, number):
    if not number:
        return b""
    return tag(field, FIXED32) + struct.pack("<f", number)


def bytes_field(field, *parts):
    """Encode bytes, or an inner message given as its encoded fields."""
    data = b"".join(parts)
    return tag(field, LENGTH_PREFIXED) + varint(len(data)) + data


def string_field(field, string):
    return bytes_field(field, string.encode())


def ints_field(field, numbers):
    if not numbers:
        return b""
    return bytes_field(field, *(varint(int(number)) for number in numbers))


def floats_field(field, numbers):
    if not numbers:
        return b""
    return bytes_field(field, struct.pack(f"<{len(numbers)}f", *numbers))


def messages_field(field, messages):
    return b"".join(bytes_field(field, message) for message in messages)


# Reading protobuf.


def read_varint(data, position):
    """Return the signed integer at a position, and the position after it."""
    number = 0
    shift = 0
    while True:
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            break
    if number >= 2**63:
        number -= 2**64
    return number, position


def read_value(data, position, wire_type):
    """Return the field's value at a position, as an integer or as bytes, and the position after it."""
    if wire_type == VARINT:
        return read_varint(data, position)
    if wire_type == FIXED32:
        size = 4
    else:
        size, position = read_varint(data, position)
    return data[position : position + size], position + size


def unpack_floats(data):
    return [value for (value,) in struct.iter_unpack("<f", data)]


class Message:
    """One message, read by field number."""

    def __init__(self, data):
        self._values = {}
        position = 0
        while position < len(data):
            field_tag, position = read_varint(data, position)
            value, position = read_value(data, position, wire_type=field_tag & 7)
            self._values.setdefault(field_tag >> 3, []).append(value)

    def get_int(self, field):
        return self._values.get(field, [0])[-1]

    def get_bytes(self, field):
        return b"".join(self._values.get(field, []))

    def get_message(self, field):
        return Message(self.get_bytes(field))

    def get_messages(self, field):
        return [Message(data) for data in self._values.get(field, [])]

    def get_floats(self, field):
        return unpack_floats(self.get_bytes(field))

    def get_ints(self, field):
        data = self.get_bytes(field)
        numbers = []
        position = 0
        while position < len(data):
            number, position = read_varint(data, position)
            numbers.append(number)
        return numbers


# Side channels.


def text(string):
    """Encode a string for the inside of a side-channel message."""
    return struct.pack("<i", len(string)) + string.encode("ascii")


def side_message(channel, payload):
    return uuid.UUID(channel).bytes_le + struct.pack("<i", len(payload)) + payload


def side_messages(data):
    """Yield the channel's id and the payload of each message."""
    header = struct.Struct("<16si")
    while data:
        channel, size = header.unpack_from(data)
        end = header.size + size
        yield str(uuid.UUID(bytes_le=channel)), data[header.size : end]
        data = data[end:]


# PNG.


def png(rows):
    """Encode rows of (red, green, blue) pixels."""
    data = bytearray()
    for row in rows:
        # Each row starts with its filter, and 0 is none.
        data.append(0)
        for pixel in row:
            data.extend(pixel)
    return png_from_data(width=len(rows[0]), height=len(rows), data=zlib.compress(data))


def png_from_data(width, height, data):
    """Wrap rows that are compressed already."""
    # Eight bits a channel, RGB, and the default compression, filtering and interlacing.
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return PNG_SIGNATURE + png_chunk(b"IHDR", header) + png_chunk(b"IDAT", data) + png_chunk(b"IEND", b"")


def png_chunk(chunk_type, data):
    checksum = zlib.crc32(chunk_type + data)
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", checksum)


# The messages that a player sends.


def floats(values, shape=None, name="vector", dimensions=()):
    """Encode an uncompressed observation."""
    fields = [
        ints_field(1, shape or [len(values)]),
        bytes_field(4, floats_field(1, values)),
        ints_field(6, dimensions),
        string_field(8, name),
    ]
    return b"".join(fields)


def picture(pngs, shape, mapping=(), name="camera", dimensions=()):
    """Encode a compressed observation."""
    png_compression = 1
    fields = [
        ints_field(1, shape),
        int_field(2, png_compression),
        bytes_field(3, *pngs),
        ints_field(5, mapping),
        ints_field(6, dimensions),
        string_field(8, name),
    ]
    return b"".join(fields)


def agent(id, observations, reward=0.0, done=False, interrupted=False, forbidden=(), group_id=0, group_reward=0.0):
    """Encode one agent's part of a step, given its encoded observations."""
    fields = [
        float_field(7, reward),
        int_field(8, done),
        int_field(9, interrupted),
        int_field(10, id),
        ints_field(11, forbidden),
        messages_field(13, observations),
        int_field(14, group_id),
        float_field(15, group_reward),
    ]
    return b"".join(fields)


def behaviour(name, continuous, branches, old=False):
    """Encode a behaviour's actions. `old` is the form before API 1.3, which has one kind of action or the other."""
    is_training = True
    common = string_field(7, name) + int_field(8, is_training)
    if old:
        is_continuous = not branches
        return ints_field(3, branches or [continuous]) + int_field(6, is_continuous) + common
    return common + bytes_field(9, int_field(1, continuous), int_field(2, len(branches)), ints_field(3, branches))


def step(agents, behaviours=(), side_channels=b""):
    """Encode a whole message, given encoded agents by behaviour name, and the encoded behaviours that are new."""
    entries = []
    for name, encoded_agents in agents.items():
        entries.append(string_field(1, name) + bytes_field(2, messages_field(1, encoded_agents)))
    output = bytes_field(1, messages_field(2, entries), bytes_field(3, side_channels))
    if behaviours:
        output += bytes_field(2, messages_field(5, behaviours))
    return envelope(OK, output)


def hello(api):
    """Encode a player's first message."""
    capability_count = 7 if api >= "1.3" else 1
    capabilities = [int_field(field, True) for field in range(1, capability_count + 1)]
    fields = [
        string_field(1, "AcademySingleton"),
        string_field(2, api),
        # The version of Unity's package.
        string_field(7, "3.0.0"),
        bytes_field(8, *capabilities),
    ]
    return envelope(OK, bytes_field(2, *fields))


def envelope(status, output=None):
    header = bytes_field(1, int_field(1, status))
    if output is None:
        return header
    return header + bytes_field(2, output)

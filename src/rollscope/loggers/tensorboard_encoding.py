"""The bytes of TensorBoard's event files.

The few protobuf messages are encoded here. tensorboardX imports torch wherever that is installed, which takes longer
than solving CartPole, and TensorBoard's own writer brings gRPC and a web server. Field numbers and names are those of
TensorBoard's event.proto, summary.proto and histogram.proto, and the tests read the files back with its reader.
"""

import struct
import time
from collections.abc import Sequence

import google_crc32c

from rollscope.metrics.collector import Histogram

# Protobuf's wire types, which say how a field's value is laid out.
_VARINT = 0
_FIXED_64 = 1
_LENGTH_DELIMITED = 2
_FIXED_32 = 5

_SESSION_START = 1
_RGB_COLORSPACE = 3
_CRC_MASK_DELTA = 0xA282EAD8


def file_version_event() -> bytes:
    """Return the event with which every file begins."""
    return _event(0, _bytes_field(3, b"brain.Event:2"))  # Event.file_version


def session_start_event(step: int) -> bytes:
    """Return the event that makes TensorBoard drop what earlier files logged from `step` on."""
    session_log = _integer_field(1, _SESSION_START)  # SessionLog.status
    return _event(step, _bytes_field(7, session_log))  # Event.session_log


def summary_event(step: int, values: Sequence[bytes]) -> bytes:
    """Return an event that holds values made by `scalar_value`, `histogram_value` and `image_value`."""
    return _event(step, _bytes_field(5, b"".join(values)))  # Event.summary


def scalar_value(tag: str, number: float) -> bytes:
    """Encode a number, which must fit in a float32."""
    return _summary_value(tag, _float_field(2, number))  # Summary.Value.simple_value


def histogram_value(tag: str, histogram: Histogram) -> bytes:
    """Encode a histogram."""
    fields = [
        _double_field(1, histogram.edges[0]),  # min
        _double_field(2, histogram.edges[-1]),  # max
        _double_field(3, sum(histogram.counts)),  # num
        _double_field(4, histogram.total),  # sum
        _double_field(5, histogram.total_of_squares),  # sum_squares
        _packed_doubles_field(6, histogram.edges[1:]),  # bucket_limit
        _packed_doubles_field(7, histogram.counts),  # bucket
    ]
    return _summary_value(tag, _bytes_field(5, b"".join(fields)))  # Summary.Value.histo


def image_value(tag: str, data: bytes, height: int, width: int) -> bytes:
    """Encode the contents of a PNG or GIF file."""
    fields = [
        _integer_field(1, height),
        _integer_field(2, width),
        _integer_field(3, _RGB_COLORSPACE),
        _bytes_field(4, data),
    ]
    return _summary_value(tag, _bytes_field(4, b"".join(fields)))  # Summary.Value.image


def _summary_value(tag: str, content: bytes) -> bytes:
    tag_field = _bytes_field(1, tag.encode(errors="replace"))  # Summary.Value.tag
    return _bytes_field(1, tag_field + content)  # Summary.value


def _event(step: int, content: bytes) -> bytes:
    """Return an Event message framed as a TFRecord: its length and then its bytes, each followed by a checksum."""
    message = _double_field(1, time.time()) + _integer_field(2, step) + content  # Event.wall_time, Event.step
    length = struct.pack("<Q", len(message))
    return length + _masked_checksum(length) + message + _masked_checksum(message)


def _masked_checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    rotated = (crc >> 15) | (crc << 17)
    return struct.pack("<I", (rotated + _CRC_MASK_DELTA) & 0xFFFFFFFF)


def _integer_field(field_number: int, value: int) -> bytes:
    return _field_key(field_number, _VARINT) + _varint(value)


def _float_field(field_number: int, value: float) -> bytes:
    return _field_key(field_number, _FIXED_32) + struct.pack("<f", value)


def _double_field(field_number: int, value: float) -> bytes:
    return _field_key(field_number, _FIXED_64) + struct.pack("<d", value)


def _packed_doubles_field(field_number: int, values: Sequence[float]) -> bytes:
    return _bytes_field(field_number, struct.pack(f"<{len(values)}d", *values))


def _bytes_field(field_number: int, data: bytes) -> bytes:
    """Encode a field that holds bytes, a string or a nested message."""
    return _field_key(field_number, _LENGTH_DELIMITED) + _varint(len(data)) + data


def _field_key(field_number: int, wire_type: int) -> bytes:
    return _varint((field_number << 3) | wire_type)


def _varint(number: int) -> bytes:
    """Encode an integer seven bits a byte, lowest first. A byte's top bit says that another follows."""
    if number < 0x80:
        return bytes([number])
    return bytes([(number & 0x7F) | 0x80]) + _varint(number >> 7)

"""Sending Python values over a socket, without copying their large arrays.

A message holds, in this order and with each number as an unsigned 64-bit integer: the pickle's size, the number of
large buffers, each buffer's size, the pickle, and the buffers.
"""

import pickle
import socket
import struct
from typing import Any

import numpy as np

from rollscope.ipc.pickling import dumps

# Smaller arrays stay inside the pickle, where they cost no system call of their own.
_LARGE_BUFFER_BYTES = 1 << 16
_NUMBER_BYTES = 8


def connected_pair() -> tuple[socket.socket, socket.socket]:
    """Return two sockets that are connected to each other, and that wait without a time limit."""
    pair = socket.socketpair()
    for end in pair:
        # The user's code may have called `socket.setdefaulttimeout`.
        end.settimeout(None)
        if end.family in (socket.AF_INET, socket.AF_INET6):
            # Windows makes the pair over loopback TCP, which would hold back the last part of a message.
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return pair


def send(connection: socket.socket, value: object) -> None:
    """Write one value. Large arrays go from their own memory straight to the socket."""
    large_buffers: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BUFFER_BYTES:
            return True
        large_buffers.append(buffer.raw())
        return False

    pickled = dumps(value, buffer_callback=stays_in_pickle)
    sizes = [buffer.nbytes for buffer in large_buffers]
    header = struct.pack(f"<{2 + len(sizes)}Q", len(pickled), len(sizes), *sizes)
    connection.sendall(header + pickled)
    for buffer in large_buffers:
        connection.sendall(buffer)


def receive(connection: socket.socket) -> Any:
    """Read one value. Large arrays are read straight into the memory that they keep.

    Raises:
        EOFError: The other end has closed the socket.
    """
    pickle_size, buffer_count = struct.unpack("<2Q", _read_exactly(connection, 2 * _NUMBER_BYTES))
    # One read takes both the sizes and the pickle, which saves a system call.
    pickle_start = buffer_count * _NUMBER_BYTES
    sizes_and_pickle = _read_exactly(connection, pickle_start + pickle_size)
    sizes = struct.unpack_from(f"<{buffer_count}Q", sizes_and_pickle)
    buffers = [_read_exactly(connection, size) for size in sizes]
    return pickle.loads(sizes_and_pickle[pickle_start:], buffers=buffers)


def _read_exactly(connection: socket.socket, size: int) -> memoryview:
    buffer = np.empty(size, np.uint8).data
    filled = 0
    while filled < size:
        received = connection.recv_into(buffer[filled:])
        if received == 0:
            raise EOFError
        filled += received
    return buffer

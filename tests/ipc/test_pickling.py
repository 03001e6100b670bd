"""Values and exceptions on their way to another process."""

import pickle
import socket
import threading

import numpy as np
import pytest

from rollscope.ipc import sockets
from rollscope.ipc.pickling import PackedError, dumps


def test_small_and_large_arrays_arrive_whole_and_writable():
    sent = {"small": np.arange(3), "large": np.arange(100_000), "other large": np.ones(50_000)}
    sender, receiver = socket.socketpair()

    with sender, receiver:
        # The message is larger than the socket's buffer, so it must be read while it is sent.
        sending = threading.Thread(target=sockets.send, args=(sender, sent))
        sending.start()
        received = sockets.receive(receiver)
        sending.join()

    np.testing.assert_equal(received, sent)
    assert all(array.flags.writeable for array in received.values())


def test_a_closed_socket_raises_end_of_file():
    sender, receiver = socket.socketpair()
    sender.close()

    with receiver, pytest.raises(EOFError):
        sockets.receive(receiver)


def test_a_lambda_keeps_the_name_of_its_file():
    function = pickle.loads(dumps(lambda: 1))

    assert function.__code__.co_filename == __file__


class TwoArgumentError(Exception):
    """Plain unpickling fails on this, since it calls the constructor with only the message."""

    def __init__(self, code, detail):
        super().__init__(f"code {code}")
        self.detail = detail


def test_an_error_with_its_own_constructor_keeps_its_class_message_and_attributes():
    error = PackedError.of(TwoArgumentError(3, detail="stuck")).unpack()

    assert type(error).__name__ == "TwoArgumentError"
    assert str(error) == "code 3"
    assert error.detail == "stuck"


def test_an_error_that_holds_something_unpicklable_keeps_its_class_message_and_notes():
    original = TwoArgumentError(3, detail=threading.Lock())
    original.add_note("In env 2.")

    error = PackedError.of(original).unpack()

    assert type(error).__name__ == "TwoArgumentError"
    assert str(error) == "code 3"
    assert error.__notes__ == ["In env 2."]

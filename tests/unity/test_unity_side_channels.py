"""The fields of side-channel messages, and users' own channels."""

import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st
from unity.stand_in import wire
from unity.support import MIRROR, build, traced, traces

import rollscope as rs
from rollscope.unity import IncomingMessage, OutgoingMessage, ProtocolError, SideChannel
from rollscope.unity.router import frame, unframe

FLOATS = st.floats(width=32, allow_nan=False)
VALUES_BY_TYPE = {
    "bool": st.booleans(),
    "int32": st.integers(-(2**31), 2**31 - 1),
    "float32": FLOATS,
    "float32_list": st.lists(FLOATS, max_size=4),
    "string": st.text(st.characters(codec="ascii"), max_size=8),
}
FIELDS = st.one_of([st.tuples(st.just(field_type), values) for field_type, values in VALUES_BY_TYPE.items()])


@given(st.lists(FIELDS, max_size=6))
def test_fields_are_read_as_they_were_written_and_then_give_defaults(fields):
    outgoing = OutgoingMessage()
    for field_type, value in fields:
        getattr(outgoing, f"write_{field_type}")(value)

    [(channel_id, payload)] = unframe(frame(uuid.UUID(MIRROR), outgoing.buffer))

    assert str(channel_id) == MIRROR
    incoming = IncomingMessage(payload)
    for field_type, value in fields:
        assert getattr(incoming, f"read_{field_type}")() == value
    assert incoming.read_int32(7) == 7
    assert incoming.read_string("none") == "none"


@given(st.binary(max_size=12), st.lists(st.sampled_from(list(VALUES_BY_TYPE)), max_size=4))
def test_reading_any_bytes_as_any_fields_stays_inside_the_message(data, field_types):
    incoming = IncomingMessage(data)
    try:
        for field_type in field_types:
            getattr(incoming, f"read_{field_type}")()
    except ProtocolError as error:
        assert "bytes left" in str(error)

    assert 0 <= incoming.offset <= len(data)


@pytest.mark.parametrize(
    ("field_type", "value"), [("int32", 2**31), ("int32", 0.5), ("float32", 1e39), ("string", "é")]
)
def test_a_value_that_unity_cannot_read_is_refused(field_type, value):
    with pytest.raises(rs.ConfigError, match="Cannot send"):
        getattr(OutgoingMessage(), f"write_{field_type}")(value)


class ReversingChannel(SideChannel):
    """The Python end of the stand-in's own channel, which answers each message with its bytes reversed."""

    def __init__(self):
        super().__init__(MIRROR)
        self.received = []

    def send(self, data):
        message = OutgoingMessage()
        message.set_raw_bytes(data)
        self.queue_message_to_send(message)

    def on_message_received(self, msg):
        self.received.append(bytes(msg.get_raw_bytes()))


def received_by_player(scene):
    """Return, in hex, the messages that a scene's player got on that channel."""
    return traced("mirror", traces()[scene.pid])


@pytest.mark.slow
def test_a_channel_class_gives_each_copy_its_own_channel():
    game = rs.Unity(build(), side_channels=[ReversingChannel])

    with game() as first, game() as second:
        first.side_channels[0].send(b"live")
        first.reset()
        second.reset()

    assert first.side_channels[0].received == [b"evil"]
    assert second.side_channels[0].received == []


@pytest.mark.slow
def test_a_channel_object_reaches_every_open_copy_and_later_ones_get_only_its_set_up():
    channel = ReversingChannel()
    channel.send(b"\x01")
    game = rs.Unity(build(), side_channels=[channel])

    with game() as first, game() as second:
        channel.send(b"\x02")
        first.reset()
        second.reset()
    with game() as later:
        later.reset()

    assert received_by_player(first) == ["01", "02"]
    assert received_by_player(second) == ["01", "02"]
    assert received_by_player(later) == ["01"]


def test_a_channel_that_nothing_reads_gives_one_warning():
    script = [{"side": wire.side_message(MIRROR, b"hello").hex()}]
    expected = f"side channel {MIRROR}, which nothing reads"

    with rs.Unity(build(script=script))() as scene, pytest.warns(rs.RollscopeWarning, match=expected) as caught:
        [report] = scene.reset()
        for _ in range(3):
            scene.step({report.agent: [0]})

    assert len(caught) == 1


def test_a_channel_that_was_never_set_up_is_refused():
    class Forgetful(SideChannel):
        def __init__(self):
            pass

    with pytest.raises(rs.ConfigError, match=r"super\(\).__init__\(channel_id\)"):
        rs.Unity(build(), side_channels=[Forgetful])()

"""The readers of messages, pictures and side channels, on damaged and random input."""

import collections
import io
import random
import re
import struct
import uuid
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from unity.stand_in import wire

import rollscope as rs
from rollscope.unity import IncomingMessage, OutgoingMessage, ProtocolError, messages
from rollscope.unity.behavior_spaces import BehaviorSpaces
from rollscope.unity.channels import Router, frame, unframe
from rollscope.unity.standard_channels import STATISTICS_ID, Statistics

PNG = wire.png([[[10 * y, 20 * x, 99] for x in range(4)] for y in range(2)])
SIDE = b"".join(wire.side_message(STATISTICS_ID, wire.text("A/b") + struct.pack("<fi", 2, how)) for how in range(4))
FUZZ_CASES = 20_000


def step(*observations, sizes=(1, [2, 3]), others=(), **agent):
    agents = [wire.agent(1, observations, **agent), *others]
    return wire.step({"B?team=0": agents}, [wire.behaviour("B?team=0", *sizes)], SIDE)


def read(data):
    """Take a step's bytes through everything that a scene does with them."""
    reader, output = messages.Reader(), messages.parse(data).output
    states = reader.read(output)
    Router([Statistics()]).deliver(output.step.side_channels)
    roles = {name: BehaviorSpaces(reader.behaviours[name]) for name in states}
    return [(roles[name].observe(state), roles[name].spaces) for name, each in states.items() for state in each]


def with_size(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


VECTOR = wire.floats([1, 2])
BAD = {
    "no header": b"",
    "no step in it": wire.envelope(200),
    "never its actions": wire.step({"B": [wire.agent(1, [VECTOR])]}),
    "has shape (3,), but sent 2 values. (Agent 1 of 'B?team=0'.)": step(wire.floats([1, 2], shape=[3])),
    "has shape (-2,)": step(wire.floats([1, 2], shape=[-2])),
    "1 to 3 dimensions": step(wire.floats([1], shape=[1] * 4)),
    "33,554,432 values": step(wire.picture([with_size(60_000, 60_000)], [3, 60_000, 60_000])),
    "hold over 536,870,912 values": step(wire.floats([], shape=[2**25]), others=[b""] * 16),
    "too much to decode": step(wire.picture([with_size(4096, 4096)], [1, 4096, 4096], mapping=[0] * 9)),
    "had shape (2,), and now has (1,)": step(VECTOR, others=[wire.agent(2, [wire.floats([1])])]),
    "There are 0 observations, where the first agent had 1": step(VECTOR, others=[wire.agent(2, [])]),
    "has compression 7": step(VECTOR + wire.whole(2, 7)),
    "is no PNG": step(wire.picture([b"GIF89a" * 9], [3, 2, 4])),
    "shape (3, 8, 8), but sent a PNG of 2x4": step(wire.picture([PNG], [3, 8, 8])),
    "but sent a PNG of 60000x60000": step(wire.picture([PNG, with_size(60_000, 60_000)], [6, 2, 4])),
    "cut short": step(wire.picture([PNG[:-13]], [3, 2, 4])),
    "damaged PNG": step(wire.picture([PNG[:41] + bytes(4) + PNG[45:]], [3, 2, 4])),
    "has 5 channels, which the 3": step(wire.picture([PNG], [5, 2, 4])),
    "mapping [0, 2, 2] do not give": step(wire.picture([PNG], [2, 2, 4], mapping=[0, 2, 2])),
    "The reward is nan": step(VECTOR, group_reward=float("nan")),
    "mask has 2 entries, for branches of (2, 3)": step(VECTOR, forbidden=[1, 0]),
    "branches of [2, 0]": step(VECTOR, sizes=(0, [2, 0])),
    "within 65,536": step(VECTOR, sizes=(2**31 - 1, [])),
    "3 bytes that are no message": wire.step({}, [], SIDE + b"abc"),
    "claims 15 bytes, but 14 follow": wire.step({}, [], SIDE[:-1]),
    "claims -20 bytes": wire.step({}, [], SIDE[:16] + struct.pack("<i", -20)),
    "where a string of 99 bytes": wire.step({}, [], wire.side_message(STATISTICS_ID, struct.pack("<i", 99))),
    "'A' is cut short": wire.step({}, [], wire.side_message(STATISTICS_ID, wire.text("A") + bytes(4))),
    "has aggregation 4": wire.step({}, [], SIDE[:-4] + struct.pack("<i", 4)),
}


@pytest.mark.parametrize("message", BAD)
def test_each_kind_of_damage_is_named(message):
    with pytest.raises(ProtocolError, match=re.escape(message)):
        read(BAD[message])


def test_a_png_whose_data_holds_the_signature_is_still_one_picture():
    pixels = np.frombuffer(PNG[:8] * 3, np.uint8).reshape(1, 8, 3)
    # Stored data, unfiltered, keeps the pixels' bytes as they are.
    data = b"IDAT" + zlib.compress(b"\0" + pixels.tobytes(), 0)
    png = (
        with_size(8, 1)[:33] + struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data)) + PNG[-12:]
    )

    [(obs, _)] = read(step(wire.picture([png, png], [6, 1, 8])))

    assert (obs == np.concatenate([pixels, pixels], axis=2)).all()


@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("RGB", 1), ("RGBA", 4), ("P", 3)])
def test_pngs_of_other_encoders_and_modes_are_read(mode, channels):
    image, file = Image.new("RGB", (5, 2), (51, 102, 153)).convert(mode), io.BytesIO()
    image.save(file, "PNG")

    [(obs, _)] = read(step(wire.picture([file.getvalue()], [channels, 2, 5])))

    expected = {"L": [93], "RGB": [102], "RGBA": [51, 102, 153, 255], "P": [51, 102, 153]}[mode]
    assert obs.shape == (2, 5, channels) and obs[1, 4].tolist() == expected


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at = rng.randrange(len(data) + 1)
        # Mostly keep the length, or nearly every case would stop at protobuf's own framing.
        size, count = rng.choices([(1, 1), (4, 4), (0, 3), (5, 0), (len(data), 0)], [20, 4, 1, 1, 1])[0]
        data[at : at + size] = bytes(rng.choice([0, 1, 2, 3, 127, 128, 255, rng.randrange(256)]) for _ in range(count))
    return bytes(data)


def odd_step(rng):
    """Return valid protobuf with senseless contents, which flipped bytes seldom give."""

    def numbers(*likely):
        odd = [rng.choice([-1, 0, 1, 2, 3, 4, 6, 2**31 - 1, -(2**31)]) for _ in range(rng.randrange(5))]
        return odd if rng.random() < 0.15 else list(rng.choice(likely))

    def sensors():
        pngs = [mutate(PNG, rng) if rng.random() < 0.2 else PNG for _ in range(2)]
        camera = wire.picture(pngs, numbers([2, 2, 4]), numbers([], [0, 0, 0, 1, 1, -1]), dimensions=numbers([1, 2, 2]))
        return [camera, wire.floats([1, 2], shape=numbers([2]))]

    others = [wire.agent(2, sensors(), done=rng.random() < 0.5)]
    return step(
        *sensors(), sizes=(sum(numbers([1])[:1]), numbers([2, 3])), forbidden=numbers([0, 1, 0, 0, 1]), others=others
    )


@pytest.mark.filterwarnings("ignore::rollscope.RollscopeWarning")
def test_fuzzed_steps_are_read_within_their_spaces_or_refused_with_a_short_error():
    rng, outcomes = random.Random(0), collections.Counter()
    sensors = [VECTOR, wire.picture([PNG, PNG], [2, 2, 4], mapping=[0, 0, 0, 1, 1, 1]), wire.picture([PNG], [2, 4, 3])]
    valid = step(*sensors, reward=1.0, forbidden=[0, 1, 0, 0, 1], others=[wire.agent(2, sensors, done=True)])
    makers = [lambda: mutate(valid, rng), lambda: odd_step(rng), lambda: wire.step({}, [], mutate(SIDE, rng))]
    makers += [lambda: mutate(valid, rng), lambda: rng.randbytes(rng.randrange(40))]

    for case in range(FUZZ_CASES):
        try:
            observed = read(makers[case % len(makers)]())
        except rs.EnvError as error:
            assert len(str(error)) < 500 and str(error).isprintable()
            outcomes[" ".join(re.findall(r"\b[a-z]+\b", re.sub("'.*'", "", str(error)))[:5])] += 1
            continue
        outcomes["read"] += 1
        for obs, spaces in observed:
            parts = zip(obs, spaces.observation, strict=True) if isinstance(obs, tuple) else [(obs, spaces.observation)]
            assert all((part.shape, part.dtype) == (space.shape, space.dtype) for part, space in parts)

    # The fuzz is worth something only if it gets past the outer layers.
    assert outcomes["read"] > FUZZ_CASES / 20 and len(outcomes) > 15


def test_fuzzed_handshakes_are_accepted_or_refused_clearly():
    rng, outcomes = random.Random(0), collections.Counter()

    for _ in range(FUZZ_CASES // 10):
        hello = wire.hello(rng.choice(["1.5.0", "2.0.0", "9" * 5000 + ".0"]))
        try:
            messages.check_hello(messages.parse(mutate(hello, rng)).output.init)
            outcomes["accepted"] += 1
        except (ProtocolError, rs.ConfigError) as error:
            outcomes[type(error).__name__] += 1

    assert outcomes.keys() == {"accepted", "ProtocolError", "ConfigError"}


FLOATS = st.floats(width=32, allow_nan=False)
KINDS = {
    "bool": st.booleans(),
    "int32": st.integers(-(2**31), 2**31 - 1),
    "float32": FLOATS,
    "float32_list": st.lists(FLOATS, max_size=4),
    "string": st.text(st.characters(codec="ascii"), max_size=8),
}


@given(st.lists(st.one_of([st.tuples(st.just(kind), values) for kind, values in KINDS.items()]), max_size=6))
def test_fields_are_read_as_they_were_written_and_then_give_defaults(fields):
    out = OutgoingMessage()
    for kind, value in fields:
        getattr(out, f"write_{kind}")(value)
    [(channel, payload)] = unframe(frame(uuid.UUID(STATISTICS_ID), out.buffer))
    incoming = IncomingMessage(payload)

    assert [(kind, getattr(incoming, f"read_{kind}")()) for kind, _ in fields] == fields
    assert (str(channel), incoming.read_int32(7), incoming.read_string("none")) == (STATISTICS_ID, 7, "none")


@given(st.binary(max_size=12), st.lists(st.sampled_from(list(KINDS)), max_size=4))
def test_reading_any_bytes_as_any_fields_stays_inside_the_message(data, kinds):
    incoming = IncomingMessage(data)
    try:
        for kind in kinds:
            getattr(incoming, f"read_{kind}")()
    except ProtocolError as error:
        assert "bytes left" in str(error)

    assert 0 <= incoming.offset <= len(data)


@pytest.mark.parametrize(("kind", "value"), [("int32", 2**31), ("int32", 0.5), ("float32", 1e39), ("string", "é")])
def test_a_value_that_unity_cannot_read_is_refused(kind, value):
    with pytest.raises(rs.ConfigError, match="Cannot send"):
        getattr(OutgoingMessage(), f"write_{kind}")(value)

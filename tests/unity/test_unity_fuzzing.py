"""The readers of messages, on random damage."""

import collections
import itertools
import random
import re

import pytest
from unity.sample_steps import PNG, STATISTICS, VECTOR, read, side_channel_step, step
from unity.stand_in import wire

import rollscope as rs
from rollscope.unity import ProtocolError, messages

STEP_CASES = 20_000
HANDSHAKE_CASES = 2_000

SENSORS = [VECTOR, wire.picture([PNG, PNG], [2, 2, 4], mapping=[0, 0, 0, 1, 1, 1]), wire.picture([PNG], [2, 4, 3])]
VALID_STEP = step(*SENSORS, reward=1.0, forbidden=[0, 1, 0, 0, 1], others=[wire.agent(2, SENSORS, done=True)])


def mutate(data, rng):
    """Return the bytes with a few of them replaced, inserted or removed."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        start = rng.randrange(len(data) + 1)
        # Mostly keep the length, or nearly every case would stop at protobuf's own framing.
        edits = [(1, 1), (4, 4), (0, 3), (5, 0), (len(data), 0)]
        [(removed, added)] = rng.choices(edits, weights=[20, 4, 1, 1, 1])
        new_bytes = [rng.choice([0, 1, 2, 3, 127, 128, 255, rng.randrange(256)]) for _ in range(added)]
        data[start : start + removed] = new_bytes
    return bytes(data)


def usually(rng, *sensible):
    """Return one of some sensible lists of numbers, or now and then a senseless one."""
    senseless = [rng.choice([-1, 0, 1, 2, 3, 4, 6, 2**31 - 1, -(2**31)]) for _ in range(rng.randrange(5))]
    return senseless if rng.random() < 0.15 else list(rng.choice(sensible))


def senseless_sensors(rng):
    pngs = [mutate(PNG, rng) if rng.random() < 0.2 else PNG for _ in range(2)]
    camera = wire.picture(
        pngs,
        shape=usually(rng, [2, 2, 4]),
        mapping=usually(rng, [], [0, 0, 0, 1, 1, -1]),
        dimensions=usually(rng, [1, 2, 2]),
    )
    return [camera, wire.floats([1, 2], shape=usually(rng, [2]))]


def senseless_step(rng):
    """Return valid protobuf with senseless contents, which flipped bytes seldom give."""
    other_agent = wire.agent(2, senseless_sensors(rng), done=rng.random() < 0.5)
    sensors = senseless_sensors(rng)
    sizes = usually(rng, [1])
    return step(
        *sensors,
        continuous=sizes[0] if sizes else 0,
        branches=usually(rng, [2, 3]),
        forbidden=usually(rng, [0, 1, 0, 0, 1]),
        others=[other_agent],
    )


def fuzzed_steps(rng):
    while True:
        yield mutate(VALID_STEP, rng)
        yield senseless_step(rng)
        yield side_channel_step(mutate(STATISTICS, rng))
        yield mutate(VALID_STEP, rng)
        yield rng.randbytes(rng.randrange(40))


def error_kind(message):
    """Return the first words of a message that are neither quoted nor numbers."""
    unquoted = re.sub("'.*'", "", message)
    return " ".join(re.findall(r"\b[a-z]+\b", unquoted)[:5])


def assert_fits(obs, space):
    if isinstance(obs, tuple):
        for part, part_space in zip(obs, space, strict=True):
            assert_fits(part, part_space)
    else:
        assert obs.shape == space.shape
        assert obs.dtype == space.dtype


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rollscope.RollscopeWarning")
def test_fuzzed_steps_are_read_within_their_spaces_or_refused_with_a_short_error():
    outcomes = collections.Counter()

    for data in itertools.islice(fuzzed_steps(random.Random(0)), STEP_CASES):
        try:
            agents = read(data)
        except rs.EnvError as error:
            message = str(error)
            assert len(message) < 500
            assert message.isprintable()
            outcomes[error_kind(message)] += 1
        else:
            outcomes["read"] += 1
            for agent in agents:
                assert_fits(agent.obs, agent.spaces.observation)

    # The fuzz is worth something only if it gets past the outer layers.
    assert outcomes["read"] > STEP_CASES / 20
    assert len(outcomes) > 15


def test_fuzzed_handshakes_are_accepted_or_refused_clearly():
    rng = random.Random(0)
    outcomes = set()

    for _ in range(HANDSHAKE_CASES):
        api = rng.choice(["1.5.0", "2.0.0", "9" * 5000 + ".0"])
        data = mutate(wire.hello(api), rng)
        try:
            messages.check_hello(messages.parse(data).output.init)
        except (ProtocolError, rs.ConfigError) as error:
            outcomes.add(type(error).__name__)
        else:
            outcomes.add("accepted")

    assert outcomes == {"accepted", "ProtocolError", "ConfigError"}

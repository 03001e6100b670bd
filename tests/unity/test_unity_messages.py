"""Reading a step's bytes, whether they are unusual or damaged."""

import io
import re
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from unity.sample_steps import PNG, STATISTICS, VECTOR, read, side_channel_step, step
from unity.stand_in import wire

from rollscope.unity import ProtocolError
from rollscope.unity.standard_channels import STATISTICS_ID


def png_claiming(width, height):
    """Return a PNG of one pixel whose header gives this size."""
    return wire.png_from_data(width, height, zlib.compress(bytes(4)))


def statistics_step(payload):
    return side_channel_step(wire.side_message(STATISTICS_ID, payload))


# Each step's bytes, under a part of the error that they must give.
DAMAGED_STEPS = {
    "no header": b"",
    "no step in it": wire.envelope(wire.OK),
    "never its actions": wire.step({"B": [wire.agent(1, [VECTOR])]}),
    "has shape (3,), but sent 2 values. (Agent 1 of 'B?team=0'.)": step(wire.floats([1, 2], shape=[3])),
    "has shape (-2,)": step(wire.floats([1, 2], shape=[-2])),
    "1 to 3 dimensions": step(wire.floats([1], shape=[1] * 4)),
    "33,554,432 values": step(wire.picture([png_claiming(60_000, 60_000)], [3, 60_000, 60_000])),
    "hold over 536,870,912 values": step(wire.floats([], shape=[2**25]), others=[b""] * 16),
    "too much to decode": step(wire.picture([png_claiming(4096, 4096)], [1, 4096, 4096], mapping=[0] * 9)),
    "had shape (2,), and now has (1,)": step(VECTOR, others=[wire.agent(2, [wire.floats([1])])]),
    "There are 0 observations, where the first agent had 1": step(VECTOR, others=[wire.agent(2, [])]),
    "has compression 7": step(VECTOR + wire.int_field(2, 7)),
    "is no PNG": step(wire.picture([b"GIF89a" * 9], [3, 2, 4])),
    "shape (3, 8, 8), but sent a PNG of 2x4": step(wire.picture([PNG], [3, 8, 8])),
    "but sent a PNG of 60000x60000": step(wire.picture([PNG, png_claiming(60_000, 60_000)], [6, 2, 4])),
    "cut short": step(wire.picture([PNG[:-13]], [3, 2, 4])),
    "damaged PNG": step(wire.picture([PNG[:41] + bytes(4) + PNG[45:]], [3, 2, 4])),
    "has 5 channels, which the 3": step(wire.picture([PNG], [5, 2, 4])),
    "mapping [0, 2, 2] do not give": step(wire.picture([PNG], [2, 2, 4], mapping=[0, 2, 2])),
    "The reward is nan": step(VECTOR, group_reward=float("nan")),
    "mask has 2 entries, for branches of (2, 3)": step(VECTOR, forbidden=[1, 0]),
    "branches of [2, 0]": step(VECTOR, continuous=0, branches=[2, 0]),
    "within 65,536": step(VECTOR, continuous=2**31 - 1, branches=[]),
    "3 bytes that are no message": side_channel_step(STATISTICS + b"abc"),
    "claims 15 bytes, but 14 follow": side_channel_step(STATISTICS[:-1]),
    "claims -20 bytes": side_channel_step(STATISTICS[:16] + struct.pack("<i", -20)),
    "where a string of 99 bytes": statistics_step(struct.pack("<i", 99)),
    "'A' is cut short": statistics_step(wire.text("A") + bytes(4)),
    "has aggregation 4": side_channel_step(STATISTICS[:-4] + struct.pack("<i", 4)),
}


@pytest.mark.parametrize("message", DAMAGED_STEPS)
def test_each_kind_of_damage_is_named(message):
    with pytest.raises(ProtocolError, match=re.escape(message)):
        read(DAMAGED_STEPS[message])


def test_a_png_whose_data_holds_the_signature_is_still_one_picture():
    pixels = np.frombuffer(wire.PNG_SIGNATURE * 3, np.uint8).reshape(1, 8, 3)
    # With no filter and no compression, the pixels' bytes are in the file as they are.
    data = zlib.compress(b"\0" + pixels.tobytes(), level=0)
    png = wire.png_from_data(width=8, height=1, data=data)

    [agent] = read(step(wire.picture([png, png], [6, 1, 8])))

    assert (agent.obs == np.concatenate([pixels, pixels], axis=2)).all()


@pytest.mark.parametrize(
    ("mode", "pixel"), [("L", [93]), ("RGB", [102]), ("RGBA", [51, 102, 153, 255]), ("P", [51, 102, 153])]
)
def test_pngs_of_other_encoders_and_modes_are_read(mode, pixel):
    channels = len(pixel)
    file = io.BytesIO()
    Image.new("RGB", (5, 2), (51, 102, 153)).convert(mode).save(file, "PNG")

    [agent] = read(step(wire.picture([file.getvalue()], [channels, 2, 5])))

    assert agent.obs.shape == (2, 5, channels)
    assert agent.obs[1, 4].tolist() == pixel

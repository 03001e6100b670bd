"""Bytes as a player would send them, and a way to read them with no player."""

import struct
from typing import NamedTuple

from unity.stand_in import wire

from rollscope.spaces import Spaces
from rollscope.unity import messages
from rollscope.unity.behavior_spaces import BehaviorSpaces
from rollscope.unity.router import Router
from rollscope.unity.standard_channels import STATISTICS_ID, StatisticsChannel


def statistic(aggregation):
    return wire.side_message(STATISTICS_ID, wire.text("A/b") + struct.pack("<fi", 2, aggregation))


# Two pixels high and four wide.
PNG = wire.png([[[10 * y, 20 * x, 99] for x in range(4)] for y in range(2)])
VECTOR = wire.floats([1, 2])
# One statistic of each aggregation.
STATISTICS = b"".join(statistic(aggregation) for aggregation in range(4))


def step(*observations, continuous=1, branches=(2, 3), others=(), **agent):
    """Return a step of one behaviour, in which agent 1 has these observations. `others` are more encoded agents."""
    agents = [wire.agent(1, observations, **agent), *others]
    behaviour = wire.behaviour("B?team=0", continuous, branches)
    return wire.step({"B?team=0": agents}, [behaviour], STATISTICS)


def side_channel_step(data):
    """Return a step that has only these side-channel bytes."""
    return wire.step({}, side_channels=data)


class Observed(NamedTuple):
    obs: object
    spaces: Spaces


def read(data):
    """Take a step's bytes through everything that a scene does with them, and return what each agent observes."""
    reader = messages.StepReader()
    output = messages.parse(data).output
    states_by_behaviour = reader.read(output)
    Router([StatisticsChannel()]).deliver(output.step.side_channels)
    observed = []
    for name, states in states_by_behaviour.items():
        behaviour = BehaviorSpaces(reader.behaviours[name])
        observed += [Observed(behaviour.observe(state), behaviour.spaces) for state in states]
    return observed

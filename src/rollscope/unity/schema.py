"""The messages of ML-Agents' API 1.5, built at run time so that they work with any release of protobuf.

Only the field numbers and wire types are ML-Agents'. A map is declared as the list of pairs that it is on the wire.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from rollscope.errors import import_extra

API_VERSION = "1.5.0"
SERVICE = "communicator_objects.UnityToExternalProto"
METHOD = "Exchange"

# Values of `Header.status`.
STATUS_OK = 200
STATUS_QUIT = 400

# Values of `Command.code`.
STEP = 0
RESET = 1

# One of the messages below. Their classes exist only at run time, so a type checker cannot know them.
Proto = Any


class _Field(NamedTuple):
    number: int
    name: str
    # A scalar type of protobuf, or another message.
    type: str
    repeated: bool = False


_MESSAGES = {
    # What travels both ways. The player fills in `output`, and we fill in `input`.
    "Envelope": [
        _Field(1, "header", "Header"),
        _Field(2, "output", "Output"),
        _Field(3, "input", "Input"),
    ],
    "Header": [_Field(1, "status", "int32")],
    "Output": [
        _Field(1, "step", "State"),
        _Field(2, "init", "Hello"),
    ],
    "Input": [
        _Field(1, "step", "Command"),
        _Field(2, "init", "Welcome"),
    ],
    # The handshake. A later step also has a Hello if it announces new behaviours.
    "Hello": [
        _Field(2, "api", "string"),
        _Field(5, "behaviours", "Behaviour", repeated=True),
        _Field(7, "package", "string"),
        _Field(8, "capabilities", "Capabilities"),
    ],
    "Welcome": [
        _Field(1, "seed", "int32"),
        _Field(2, "api", "string"),
        _Field(3, "package", "string"),
        _Field(4, "capabilities", "Capabilities"),
        _Field(5, "areas", "int32"),
    ],
    "Capabilities": [
        _Field(1, "base", "bool"),
        _Field(2, "joined_pngs", "bool"),
        _Field(3, "channel_mapping", "bool"),
        _Field(4, "hybrid_actions", "bool"),
        _Field(6, "variable_length", "bool"),
        _Field(7, "groups", "bool"),
    ],
    # Fields named `old_` are for players before API 1.3, whose actions are either continuous or discrete.
    "Behaviour": [
        _Field(3, "old_sizes", "int32", repeated=True),
        _Field(6, "old_is_continuous", "int32"),
        _Field(7, "name", "string"),
        _Field(9, "actions", "ActionSizes"),
    ],
    "ActionSizes": [
        _Field(1, "continuous", "int32"),
        _Field(3, "branches", "int32", repeated=True),
    ],
    # A step, from the player.
    "State": [
        _Field(2, "behaviours", "AgentsOf", repeated=True),
        _Field(3, "side_channels", "bytes"),
    ],
    "AgentsOf": [
        _Field(1, "name", "string"),
        _Field(2, "value", "Agents"),
    ],
    "Agents": [_Field(1, "agents", "Agent", repeated=True)],
    "Agent": [
        _Field(7, "reward", "float"),
        _Field(8, "done", "bool"),
        _Field(9, "interrupted", "bool"),
        _Field(10, "id", "int32"),
        _Field(11, "forbidden", "bool", repeated=True),
        _Field(13, "observations", "Observation", repeated=True),
        _Field(14, "group_id", "int32"),
        _Field(15, "group_reward", "float"),
    ],
    "Observation": [
        _Field(1, "shape", "int32", repeated=True),
        _Field(2, "compression", "int32"),
        _Field(3, "png", "bytes"),
        _Field(4, "floats", "Floats"),
        _Field(5, "mapping", "int32", repeated=True),
        _Field(6, "dimensions", "int32", repeated=True),
        _Field(7, "kind", "int32"),
        _Field(8, "name", "string"),
    ],
    "Floats": [_Field(1, "values", "float", repeated=True)],
    # A step or a reset, to the player.
    "Command": [
        _Field(1, "behaviours", "ActionsOf", repeated=True),
        _Field(4, "code", "int32"),
        _Field(5, "side_channels", "bytes"),
    ],
    "ActionsOf": [
        _Field(1, "name", "string"),
        _Field(2, "value", "Actions"),
    ],
    "Actions": [_Field(1, "actions", "Action", repeated=True)],
    "Action": [
        _Field(1, "old_values", "float", repeated=True),
        _Field(6, "continuous", "float", repeated=True),
        _Field(7, "discrete", "int32", repeated=True),
    ],
}


@functools.cache
def envelope_class() -> Callable[..., Proto]:
    """Return the class of the one message that travels both ways."""
    descriptor_pb2 = import_extra("google.protobuf.descriptor_pb2", "unity", "Unity")
    descriptor_pool = import_extra("google.protobuf.descriptor_pool", "unity", "Unity")
    message_factory = import_extra("google.protobuf.message_factory", "unity", "Unity")

    file = descriptor_pb2.FileDescriptorProto(name="unity.proto", package="unity", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for field in fields:
            message.field.add(**_descriptor_arguments(field))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("unity.Envelope"))


def _descriptor_arguments(field: _Field) -> dict[str, object]:
    """Return the arguments of a field's `FieldDescriptorProto`."""
    label = "LABEL_REPEATED" if field.repeated else "LABEL_OPTIONAL"
    arguments: dict[str, object] = {"name": field.name, "number": field.number, "label": label}
    if field.type in _MESSAGES:
        arguments["type"] = "TYPE_MESSAGE"
        arguments["type_name"] = f".unity.{field.type}"
    else:
        arguments["type"] = f"TYPE_{field.type.upper()}"
    return arguments

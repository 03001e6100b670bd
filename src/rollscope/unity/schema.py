"""The messages of ML-Agents' API 1.5, built at run time so that they work with any release of protobuf.

Only the field numbers and wire types are ML-Agents'. A map is declared as the list of pairs that it is on the wire.
"""

import functools
from typing import Any

from rollscope.errors import import_extra

API_VERSION = "1.5.0"
SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
# An envelope's status.
GO_ON, GOODBYE = 200, 400
# What the player is told to do.
STEP, RESET = 0, 1

# Each field is `number name type`, with a star on a type that repeats.
_MESSAGES = {
    "Envelope": "1 header Header, 2 output Output, 3 input Input",
    "Header": "1 status int32",
    "Output": "1 step State, 2 init Hello",
    "Input": "1 step Orders, 2 init Welcome",
    "Hello": "2 api string, 5 behaviours Behaviour*, 7 package string, 8 capabilities Capabilities",
    "Welcome": "1 seed int32, 2 api string, 3 package string, 4 capabilities Capabilities, 5 areas int32",
    "Capabilities": "1 base bool, 2 joined_pngs bool, 3 channel_mapping bool, 4 hybrid_actions bool, "
    "6 variable_length bool, 7 groups bool",
    "Behaviour": "3 old_sizes int32*, 6 old_is_continuous int32, 7 name string, 9 actions ActionSizes",
    "ActionSizes": "1 continuous int32, 3 branches int32*",
    "State": "2 behaviours AgentsOf*, 3 side_channels bytes",
    "AgentsOf": "1 name string, 2 value Agents",
    "Agents": "1 agents Agent*",
    "Agent": "7 reward float, 8 done bool, 9 interrupted bool, 10 id int32, 11 forbidden bool*, "
    "13 observations Observation*, 14 group_id int32, 15 group_reward float",
    "Observation": "1 shape int32*, 2 compression int32, 3 png bytes, 4 floats Floats, 5 mapping int32*, "
    "6 dimensions int32*, 7 kind int32, 8 name string",
    "Floats": "1 values float*",
    "Orders": "1 behaviours ActionsOf*, 4 command int32, 5 side_channels bytes",
    "ActionsOf": "1 name string, 2 value Actions",
    "Actions": "1 actions Action*",
    "Action": "1 old_values float*, 6 continuous float*, 7 discrete int32*",
}


@functools.cache
def envelope_class() -> Any:
    """Return the class of the one message that travels both ways."""
    descriptors, pools, factory = (
        import_extra(f"google.protobuf.{name}", "unity", "Unity")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    kinds = descriptors.FieldDescriptorProto
    file = descriptors.FileDescriptorProto(name="unity.proto", package="unity", syntax="proto3")
    for message, fields in _MESSAGES.items():
        add = file.message_type.add(name=message).field.add
        for number, name, declared in map(str.split, fields.split(",")):
            kind = declared.removesuffix("*")
            label = kinds.LABEL_OPTIONAL if kind == declared else kinds.LABEL_REPEATED
            if kind in _MESSAGES:
                add(name=name, number=int(number), label=label, type=kinds.TYPE_MESSAGE, type_name=f".unity.{kind}")
            else:
                add(name=name, number=int(number), label=label, type=getattr(kinds, f"TYPE_{kind.upper()}"))
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("unity.Envelope"))

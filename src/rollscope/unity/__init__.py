"""Unity ML-Agents games as envs. rollscope speaks their gRPC protocol itself, and imports gRPC only to play one."""

from rollscope.unity.channels import IncomingMessage, OutgoingMessage, SideChannel
from rollscope.unity.errors import PlayerError, PlayerTimeoutError, ProtocolError
from rollscope.unity.game import Unity, from_reference
from rollscope.unity.scene import Report, Scene

__all__ = [
    "IncomingMessage",
    "OutgoingMessage",
    "PlayerError",
    "PlayerTimeoutError",
    "ProtocolError",
    "Report",
    "Scene",
    "SideChannel",
    "Unity",
    "from_reference",
]

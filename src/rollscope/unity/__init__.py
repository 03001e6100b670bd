"""Unity ML-Agents games as envs. rollscope speaks their gRPC protocol itself, and imports gRPC only to play one.

A *player* is Unity's word for a running game, which is a build or the Editor. From the top down:

- `game`, `settings`: `rs.Unity` and its options. Calling it launches a scene.
- `scene`, `adapter`, `behavior_spaces`: one running copy as an env, and how the loop drives it.
- `player`, `server`, `builds`: the connection to a player, the gRPC server that it calls, and its process.
- `messages`, `sensors`, `png`, `schema`: the bytes of a step.
- `channels`, `standard_channels`, `router`: the side channels, whose messages are sent along with the steps.
"""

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

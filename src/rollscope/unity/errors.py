"""What can go wrong with a player. `rollout.max_restarts` covers a PlayerError, and none of the others."""

from rollscope.errors import ConfigError, EnvError, RollscopeError


class PlayerError(RollscopeError, RuntimeError):
    """The player crashed, quit or stopped answering."""


class PlayerStoppedError(PlayerError):
    """The player said that it is quitting, as the Editor does when play mode ends."""


class PlayerTimeoutError(PlayerError, TimeoutError):
    """The player sent nothing for `timeout_s` seconds."""


class PortBusyError(ConfigError):
    """Another program listens on the port."""


class ProtocolError(EnvError):
    """The player sent something that cannot be read."""

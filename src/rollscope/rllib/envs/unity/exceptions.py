"""The exceptions of `mlagents_envs`, and which of rollscope's each stands for."""

import contextlib
from collections.abc import Iterator

from rollscope.errors import ConfigError, RollscopeError
from rollscope.unity import errors


class UnityException(RollscopeError):
    """The base of the rest."""


class UnityEnvironmentException(UnityException):
    """The player cannot be launched or used, or has crashed."""


class UnityWorkerInUseException(UnityException):
    """The port is taken. Programs catch this to try the next one."""


class UnityTimeOutException(UnityException):
    """The player went silent."""


class UnityCommunicatorStoppedException(UnityException):
    """The player quit, or the Editor left play mode."""


class UnityCommunicationException(UnityException):
    """The player's message cannot be read."""


class UnityObservationException(UnityException):
    """Programs may name it. A bad observation is reported as a UnityCommunicationException."""


class UnityActionException(UnityException):
    """An action does not fit its behaviour."""


class UnitySideChannelException(UnityException):
    """A side channel was given values that it cannot send."""


# The first that matches is taken.
_COUNTERPARTS = {
    errors.PortBusyError: UnityWorkerInUseException,
    errors.PlayerTimeoutError: UnityTimeOutException,
    errors.PlayerStoppedError: UnityCommunicatorStoppedException,
    errors.ProtocolError: UnityCommunicationException,
    errors.PlayerError: UnityEnvironmentException,
    ConfigError: UnityEnvironmentException,
}


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Raise rollscope's errors under the types that programs catch, with their messages."""
    try:
        yield
    except tuple(_COUNTERPARTS) as error:
        counterpart = next(theirs for ours, theirs in _COUNTERPARTS.items() if isinstance(error, ours))
        raise counterpart(str(error)).with_traceback(error.__traceback__) from None

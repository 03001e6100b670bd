"""The options of `rs.Unity`, and their checks."""

import os
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from rollscope.config.section import Count, Positive, Section, Size
from rollscope.unity.player import MAX_MESSAGE_MB
from rollscope.unity.server import MAX_PORT
from rollscope.unity.standard_channels import Parameter, checked_parameter

# The `file_name` that means the Editor, where None cannot be written.
EDITOR = "editor"


def _to_build_path(value: object) -> object:
    if isinstance(value, str) and value.strip().lower() == EDITOR:
        return None
    if isinstance(value, str) and not value.strip():
        raise ValueError("should be the path of a build, or 'editor'")
    return _to_absolute_path(value)


def _to_absolute_path(value: object) -> object:
    # Workers, and a later resume, may run in another folder.
    if isinstance(value, str | os.PathLike):
        return os.path.abspath(os.path.expanduser(value))
    return value


def _to_words(value: object) -> object:
    if isinstance(value, list | tuple):
        return [str(word) for word in value]
    return value


def _check_parameters(parameters: dict[str, Any]) -> dict[str, Parameter]:
    return {name: checked_parameter(name, value) for name, value in parameters.items()}


def _check_channel(value: object) -> object:
    if isinstance(value, str) or callable(value) or hasattr(value, "on_message_received"):
        return value
    raise ValueError("should be a side channel, its class, or a string such as 'file.py:MyChannel'")


class UnitySettings(Section):
    """The options of `rs.Unity`."""

    file_name: Annotated[str | None, BeforeValidator(_to_build_path)] = None
    """The build. None waits for the Editor."""
    no_graphics: bool = False
    """Run a build with no window and no rendering. Camera sensors then see nothing, or crash the player."""
    time_scale: Positive | None = 20.0
    """How much faster than real time the game runs: 1 or more, and in the Editor at most 100."""
    parameters: Annotated[dict[str, Any], AfterValidator(_check_parameters)] = Field(default_factory=dict)
    """Environment parameters: name to a number or a sampler."""
    episode_horizon: Size | None = None
    """Reset the scene after this many steps in which some agent acted."""
    side_channels: tuple[Annotated[Any, BeforeValidator(_check_channel)], ...] = ()
    """Your own channels. A class or factory is called for each copy."""
    additional_args: Annotated[tuple[str, ...], BeforeValidator(_to_words)] = ()
    """More words for the build's command line."""
    base_port: Annotated[Size, Field(le=MAX_PORT)] | None = None
    """Copy i listens on this plus i. By default a build takes any free port, and the Editor 5004."""
    timeout_s: Positive | None = None
    """How long the player may be silent. The default is 60 for a build and 600 for the Editor."""
    log_dir: Annotated[str | None, BeforeValidator(_to_absolute_path)] = None
    """A folder for each player's log. A training run has one in its own folder by default."""
    num_areas: Annotated[Size, Field(lt=2**31)] = 1
    """How many areas a Training Area Replicator makes."""
    resolution: tuple[Size, Size] | None = (84, 84)
    """The window's width and height. None leaves a build as it was made, which is usually full screen."""
    quality_level: Count | None = None
    """One of the project's quality levels."""
    target_frame_rate: Annotated[int, Field(ge=-1)] | None = None
    """Unity's Application.targetFrameRate."""
    capture_frame_rate: Count | None = 60
    """Unity's Time.captureFramerate. 0 ties the game to the clock, for watching it."""
    max_message_mb: Positive = MAX_MESSAGE_MB
    """The limit on what the player sends in one step."""

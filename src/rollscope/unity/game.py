"""`rs.Unity`: a game's settings, which make one scene for each copy of the env."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from rollscope.config import Config
from rollscope.config.section import Count, Positive, Section, Size
from rollscope.envs.adapters.base import Context
from rollscope.errors import ConfigError, brief
from rollscope.unity.errors import PortBusyError
from rollscope.unity.player import EDITOR_PORT, MAX_MESSAGE_MB, Launch
from rollscope.unity.scene import Scene
from rollscope.unity.server import MAX_PORT
from rollscope.unity.standard_channels import checked_parameter
from rollscope.utils.imports import Missing, reference_to, resolve
from rollscope.utils.seeding import derive

EDITOR = "editor"
_BUILD_SECONDS, _EDITOR_SECONDS = 60.0, 600.0
_EDITOR_IS_BUSY = (
    "An evaluation or its video needs a player of its own, and the Editor's port is taken. While the Editor trains, "
    "set evaluation.env_config.file_name to a build, or evaluate afterwards."
)


def _build_path(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() == EDITOR:
        return None
    if isinstance(value, str) and not value.strip():
        raise ValueError("should be the path of a build, or 'editor'")
    return _absolute(value)


def _absolute(value: Any) -> Any:
    """Workers, and a later resume, may run in another folder."""
    return os.path.abspath(os.path.expanduser(value)) if isinstance(value, str | os.PathLike) else value


def _words(value: Any) -> Any:
    return [str(each) for each in value] if isinstance(value, list | tuple) else value


def _checked(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: checked_parameter(name, value) for name, value in parameters.items()}


def _channel(value: Any) -> Any:
    if isinstance(value, str) or callable(value) or hasattr(value, "on_message_received"):
        return value
    raise ValueError("should be a side channel, its class, or a string such as 'file.py:MyChannel'")


class UnitySettings(Section):
    """The options of `rs.Unity`."""

    file_name: Annotated[str | None, BeforeValidator(_build_path)] = None
    """The build. None waits for the Editor."""
    no_graphics: bool = False
    """Run a build with no window and no rendering. Camera sensors then see nothing."""
    time_scale: Annotated[Positive, Field(le=100)] | None = 20.0
    """How much faster than real time the game runs. Unity allows up to 100."""
    parameters: Annotated[dict[str, Any], AfterValidator(_checked)] = Field(default_factory=dict)
    """Environment parameters: name to a number or a sampler."""
    episode_horizon: Size | None = None
    """Reset the whole scene after this many steps."""
    side_channels: tuple[Annotated[Any, BeforeValidator(_channel)], ...] = ()
    """Your own channels. A class or factory is called for each copy."""
    additional_args: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    """More words for the build's command line."""
    base_port: Annotated[Size, Field(le=MAX_PORT)] | None = None
    """Copy i listens on this plus i. By default a build takes any free port, and the Editor 5004."""
    timeout_s: Positive | None = None
    """How long the player may be silent. The default is 60 for a build and 600 for the Editor."""
    log_dir: Annotated[str | None, BeforeValidator(_absolute)] = None
    """A folder for each player's log."""
    num_areas: Annotated[Size, Field(lt=2**31)] = 1
    """How many areas a Training Area Replicator makes."""
    resolution: tuple[Size, Size] | None = None
    """The window's width and height."""
    quality_level: Count | None = None
    """One of the project's quality levels."""
    target_frame_rate: Annotated[int, Field(ge=-1)] | None = None
    """Unity's Application.targetFrameRate."""
    capture_frame_rate: Count | None = 60
    """Unity's Time.captureFramerate. 0 ties the game to the clock, for watching it."""
    max_message_mb: Positive = MAX_MESSAGE_MB
    """The limit on what the player sends in one step."""


class Unity:
    """A Unity ML-Agents game, as the `env` setting: a build, or with no `file_name`, the scene in the Editor.

    The options are those of `UnitySettings`. `env_config` overrides them, and adds to `parameters`.
    """

    # A copy is a whole program, and usually holds many agents.
    one_per_worker = True

    def __init__(self, file_name: str | os.PathLike[str] | None = None, **options: Any) -> None:
        options["file_name"] = file_name
        self.settings = UnitySettings(**options)
        # Names the run folder.
        self.__name__ = Path(self.settings.file_name or EDITOR).stem

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options().items())
        return f"Unity({self.settings.file_name!r}{options})"

    def _options(self) -> dict[str, Any]:
        given = self.settings.model_fields_set - {"file_name"}
        return {name: value for name, value in self.settings if name in given}

    @property
    def reference(self) -> str | None:
        """The `unity:` string that stands for this game, or None if a side channel cannot be named."""
        options = self._options()
        if "side_channels" in options:
            options["side_channels"] = list(map(reference_to, options["side_channels"]))
            if any(isinstance(each, Missing) for each in options["side_channels"]):
                return None
        return f"unity:{self.settings.file_name or EDITOR}{'?' + json.dumps(options) if options else ''}"

    def settle(self, config: Config) -> Config:
        """Check a run's settings, and return them with this game's paths made absolute."""
        self._check(config)
        evaluation = config.evaluation.replace(env_config=self._with_full_paths(config.evaluation.env_config))
        return config.replace(env_config=self._with_full_paths(config.env_config), evaluation=evaluation)

    def _with_full_paths(self, changes: dict[str, Any]) -> dict[str, Any]:
        settings = self.settings.replace(**changes)
        paths = {"file_name": settings.file_name, "log_dir": settings.log_dir}
        return {name: paths.get(name) or value for name, value in changes.items()}

    def _check(self, config: Config) -> None:
        """Refuse a run's settings that would hang, or fail only after a long time, with this game."""
        settings, video = self.settings.replace(**config.env_config), config.video
        evaluated = settings.replace(**config.evaluation.env_config)
        if not (settings.episode_horizon or config.rollout.max_episode_steps):
            films = video.every and video.source == "training"
            if config.rollout.whole_episodes or films:
                raise ConfigError(
                    f"{'A video of training' if films else 'rollout.whole_episodes'} waits for an episode to end, "
                    "and a Unity scene never ends by itself. Give it an episode_horizon."
                )
        one_editor = not (settings.file_name or evaluated.file_name) and settings.base_port == evaluated.base_port
        evaluates = config.evaluation.every and config.evaluation.episodes
        if one_editor and (evaluates or (video.every and video.source == "evaluation")):
            raise ConfigError(_EDITOR_IS_BUSY)

    def __call__(self, context: Context | None = None, render_mode: str | None = None, **changes: Any) -> Scene:
        """Launch one copy, which the caller closes."""
        context = context or Context()
        settings = self.settings.replace(**changes)
        channels = [_make_channel(each) for each in settings.side_channels]
        scene = _open(settings, context, channels)
        try:
            scene.engine.send(
                settings.resolution,
                settings.quality_level,
                settings.time_scale,
                settings.target_frame_rate,
                settings.capture_frame_rate,
            )
            scene.set_parameters(self.settings.parameters | settings.parameters)
        except BaseException:
            scene.close()
            raise
        return scene


def _make_channel(spec: Any) -> Any:
    found = resolve(spec)
    is_instance = hasattr(found, "on_message_received") and not isinstance(found, type)
    return found() if callable(found) and not is_instance else found


def _open(settings: UnitySettings, context: Context, channels: list[Any]) -> Scene:
    try:
        return Scene(_launch(settings, context), channels, settings.episode_horizon, context.evaluation)
    except PortBusyError:
        if settings.file_name or not context.evaluation:
            raise
        raise PortBusyError(_EDITOR_IS_BUSY) from None


def _launch(settings: UnitySettings, context: Context) -> Launch:
    editor = settings.file_name is None
    if editor and context.env_index and not context.evaluation:
        raise ConfigError(
            "The Unity Editor plays one scene. Set rollout.envs to 1, with at most one worker, or train on a build."
        )
    if editor:
        port = settings.base_port or EDITOR_PORT
    else:
        port = settings.base_port + context.env_index if settings.base_port else 0
    # A rebuilt player must not replay the game that crashed it, nor overwrite the log that says why.
    again = f"-restart{context.restarts}" if context.restarts else ""
    return Launch(
        settings.file_name,
        port,
        derive(context.seed, context.restarts) if context.restarts and not context.evaluation else context.seed,
        settings.timeout_s or (_EDITOR_SECONDS if editor else _BUILD_SECONDS),
        settings.no_graphics,
        settings.additional_args,
        Path(settings.log_dir, f"Player-{context.env_index}{again}.log") if settings.log_dir else None,
        settings.num_areas,
        settings.max_message_mb,
    )


def from_reference(text: str) -> Unity:
    """Return the game for what follows `unity:`, which is a path or `editor`, then perhaps `?` and options in JSON."""
    path, mark, rest = text.partition("?{")
    if not path.strip():
        raise ConfigError("Say which Unity game: unity:PATH for a build, or unity:editor.")
    try:
        options = json.loads("{" + rest) if mark else {}
    except (ValueError, RecursionError):
        raise ConfigError(
            f"Cannot read the options in {brief('unity:' + text, 200)}. "
            """Write them as JSON, as in unity:Game?{"no_graphics": true}, or put them in env_config."""
        ) from None
    return Unity(**{"file_name": path, **options})

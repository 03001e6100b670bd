"""`rs.Unity`: a game with its options, which launches one scene for each copy of the env."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.config import Config
from rollscope.envs.adapters.base import Context
from rollscope.errors import ConfigError, brief
from rollscope.unity.errors import PortBusyError
from rollscope.unity.player import EDITOR_PORT, Launch
from rollscope.unity.router import Channel
from rollscope.unity.scene import Scene
from rollscope.unity.settings import EDITOR, UnitySettings
from rollscope.unity.standard_channels import check_time_scale
from rollscope.utils.imports import Missing, reference_to, resolve
from rollscope.utils.seeding import derive

# The defaults of `timeout_s`. The Editor has to wait for someone to press Play.
_BUILD_TIMEOUT_S = 60.0
_EDITOR_TIMEOUT_S = 600.0
# In a run folder, where its players' logs go.
_LOGS = "unity_logs"
_EDITOR_IS_BUSY = (
    "An evaluation or its video needs a player of its own, and the Editor's port is taken. While the Editor trains, "
    "set evaluation.env_config.file_name to a build, or evaluate afterwards."
)


class Unity:
    """A Unity ML-Agents game, to be given as the `env` setting.

    Args:
        file_name: A build's executable, with or without its suffix, or the folder that holds it. By default the
            scene in the Editor is played.
        **options: Any fields of `UnitySettings`, such as `no_graphics` and `time_scale`. A run's `env_config`
            overrides them, and adds to `parameters`.

    Raises:
        ConfigError: An option is unknown, or its value cannot be used.
    """

    # Makes `rollout.envs` default to one copy a worker. A copy is a whole program, and usually holds many agents.
    one_per_worker = True

    def __init__(self, file_name: str | os.PathLike[str] | None = None, **options: Any) -> None:
        options["file_name"] = file_name
        self.settings = _checked(UnitySettings(**options))
        self.run_dir: Path | None = None
        """The folder of the run that this object belongs to. A trainer sets it, on its own copy of the game."""
        # Names the run folder.
        self.__name__ = Path(self.settings.file_name or EDITOR).stem

    def __repr__(self) -> str:
        arguments = [repr(self.settings.file_name)]
        arguments += [f"{name}={value!r}" for name, value in self._given_options().items()]
        return f"Unity({', '.join(arguments)})"

    def _given_options(self) -> dict[str, Any]:
        """Return the options that the user gave, other than `file_name`."""
        given_names = self.settings.model_fields_set - {"file_name"}
        return {name: value for name, value in self.settings if name in given_names}

    @property
    def reference(self) -> str | None:
        """The `unity:` string that stands for this game, or None if a side channel cannot be named."""
        options = self._given_options()
        if "side_channels" in options:
            references = [reference_to(channel) for channel in options["side_channels"]]
            if any(isinstance(reference, Missing) for reference in references):
                return None
            options["side_channels"] = references
        text = f"unity:{self.settings.file_name or EDITOR}"
        if options:
            text += f"?{json.dumps(options)}"
        return text

    def settle(self, config: Config) -> Config:
        """Check a run's settings against this game, and return them with the game's paths made absolute.

        Raises:
            ConfigError: The run would hang, or would fail only after a long time.
        """
        training_settings = _checked(self.settings.replace(**config.env_config))
        evaluation_settings = _checked(training_settings.replace(**config.evaluation.env_config))
        _check_nothing_waits_for_ever(config, training_settings)
        _check_editor_is_not_shared(config, training_settings, evaluation_settings)

        evaluation = config.evaluation.replace(env_config=self._with_absolute_paths(config.evaluation.env_config))
        return config.replace(env_config=self._with_absolute_paths(config.env_config), evaluation=evaluation)

    def _with_absolute_paths(self, env_config: dict[str, Any]) -> dict[str, Any]:
        settings = self.settings.replace(**env_config)
        env_config = dict(env_config)
        if "file_name" in env_config and settings.file_name:
            env_config["file_name"] = settings.file_name
        if "log_dir" in env_config and settings.log_dir:
            env_config["log_dir"] = settings.log_dir
        return env_config

    def is_started_by_hand(self, env_config: Mapping[str, Any]) -> bool:
        """Say whether these options play the Editor, in which someone has to press Play for each copy that is made."""
        return self.settings.replace(**env_config).file_name is None

    def __call__(self, context: Context | None = None, render_mode: str | None = None, **changes: Any) -> Scene:
        """Launch one copy of the game.

        Args:
            context: Which copy this is, which decides its port, its seed and its log's name.
            render_mode: Ignored. A scene renders whenever it has a PNG sensor.
            **changes: Options that override the game's own. `parameters` adds to them.

        Returns:
            The scene, which the caller closes.
        """
        settings = _checked(self.settings.replace(**changes))
        # The run folder may have been moved since, and a worker on another machine may not have it.
        if settings.log_dir is None and self.run_dir is not None and self.run_dir.is_dir():
            settings = settings.replace(log_dir=self.run_dir / _LOGS)
        scene = _open_scene(settings, context or Context())
        try:
            scene.engine.send(
                resolution=settings.resolution,
                quality_level=settings.quality_level,
                time_scale=settings.time_scale,
                target_frame_rate=settings.target_frame_rate,
                capture_frame_rate=settings.capture_frame_rate,
            )
            scene.set_parameters(self.settings.parameters | settings.parameters)
        except BaseException:
            scene.close()
            raise
        return scene


def from_reference(text: str) -> Unity:
    """Return the game for what follows `unity:`, which is a path or `editor`, then perhaps `?` and options in JSON."""
    # A path may hold a question mark, so the options' opening brace is part of the separator.
    path, separator, rest = text.partition("?{")
    if not path.strip():
        raise ConfigError("Say which Unity game: unity:PATH for a build, or unity:editor.")
    options: dict[str, Any] = {"file_name": path}
    if separator:
        try:
            options.update(json.loads("{" + rest))
        except (ValueError, RecursionError):
            raise ConfigError(
                f"Cannot read the options in {brief('unity:' + text, 200)}. "
                """Write them as JSON, as in unity:Game?{"no_graphics": true}, or put them in env_config."""
            ) from None
    return Unity(**options)


def _checked(settings: UnitySettings) -> UnitySettings:
    if settings.time_scale is not None:
        check_time_scale(settings.time_scale, in_editor=settings.file_name is None)
    return settings


def _check_nothing_waits_for_ever(config: Config, settings: UnitySettings) -> None:
    """Refuse settings that wait for the end of a training episode, if the scene has no end."""
    if settings.episode_horizon or config.rollout.max_episode_steps:
        return
    if config.video.every and config.video.source == "training":
        what_waits = "A video of training"
    elif config.rollout.whole_episodes:
        what_waits = "rollout.whole_episodes"
    else:
        return
    raise ConfigError(
        f"{what_waits} waits for an episode to end, and a Unity scene never ends by itself. Give it an episode_horizon."
    )


def _check_editor_is_not_shared(config: Config, training: UnitySettings, evaluation: UnitySettings) -> None:
    """Refuse a run that would evaluate in the Editor in which it trains."""
    both_use_editor = not training.file_name and not evaluation.file_name
    if not both_use_editor or training.base_port != evaluation.base_port:
        return
    evaluates = config.evaluation.every and config.evaluation.episodes
    records_evaluation = config.video.every and config.video.source == "evaluation"
    if evaluates or records_evaluation:
        raise ConfigError(_EDITOR_IS_BUSY)


def _open_scene(settings: UnitySettings, context: Context) -> Scene:
    channels = [_make_channel(spec) for spec in settings.side_channels]
    launch = _plan_launch(settings, context)
    try:
        return Scene(launch, channels, settings.episode_horizon, context.evaluation)
    except PortBusyError:
        if settings.file_name is None and context.evaluation:
            raise PortBusyError(_EDITOR_IS_BUSY) from None
        raise


def _make_channel(spec: object) -> Channel:
    """Return the channel for an item of `side_channels`: a channel, its class or factory, or a reference to one."""
    source = resolve(spec)
    is_channel = hasattr(source, "on_message_received") and not isinstance(source, type)
    if callable(source) and not is_channel:
        return source()
    return source


def _plan_launch(settings: UnitySettings, context: Context) -> Launch:
    default_timeout_s = _EDITOR_TIMEOUT_S if settings.file_name is None else _BUILD_TIMEOUT_S
    return Launch(
        file_name=settings.file_name,
        port=_port(settings, context),
        seed=_seed(context),
        timeout_s=settings.timeout_s or default_timeout_s,
        no_graphics=settings.no_graphics,
        arguments=settings.additional_args,
        log_file=_log_file(settings, context),
        areas=settings.num_areas,
        max_message_mb=settings.max_message_mb,
    )


def _port(settings: UnitySettings, context: Context) -> int:
    """Return the port for a copy, or 0 for any free one."""
    if settings.file_name is None:
        if context.env_index > 0 and not context.evaluation:
            raise ConfigError(
                "The Unity Editor plays one scene. Set rollout.envs to 1, with at most one worker, or train on a build."
            )
        return settings.base_port or EDITOR_PORT
    if settings.base_port:
        return settings.base_port + context.env_index
    return 0


def _seed(context: Context) -> int:
    if context.restarts and not context.evaluation:
        # A relaunched player must not replay the game that crashed it.
        return derive(context.seed, context.restarts)
    return context.seed


def _log_file(settings: UnitySettings, context: Context) -> Path | None:
    if not settings.log_dir:
        return None
    name = f"Player-{context.env_index}"
    if context.restarts:
        # A relaunched player must not overwrite the log that says why it crashed.
        name += f"-restart{context.restarts}"
    return Path(settings.log_dir, f"{name}.log")

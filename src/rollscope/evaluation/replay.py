"""Rendering a past episode to a video."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.config.overrides import refuse_training_settings
from rollscope.errors import ConfigError, EnvError, RollscopeWarning
from rollscope.evaluation.kept_episode import KeptEpisode
from rollscope.evaluation.replay_lines import IterationChoice, find_line
from rollscope.storage.files import output_path, safe_name, write_atomically
from rollscope.storage.stored_settings import stored_settings
from rollscope.utils import notebook_html


@dataclass(frozen=True)
class Replay:
    """An episode that was played again, with exactly the observations and the return that it had before."""

    id: str
    length: int
    total_reward: float
    video: Path

    def _repr_html_(self) -> str:
        caption = f"Episode {self.id}: {self.length:,} steps, return {notebook_html.number(self.total_reward)}"
        return notebook_html.paragraph(caption) + notebook_html.media(self.video)


def replay(
    run: str | os.PathLike[str],
    episode: str = "best",
    *,
    iteration: IterationChoice = None,
    evaluation: bool = False,
    output: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Replay:
    """Play a past episode again from its seed and actions, and save a video of it.

    Args:
        run: The run's folder.
        episode: An id from `episodes.jsonl`, "best" or "worst" for the kept episode with the highest or the
            lowest return, or "latest".
        iteration: Picks only among the episodes of this iteration, or with "latest", of the last that has any.
        evaluation: Picks only among evaluation episodes.
        output: A file that ends in .mp4 or .webm, or a folder. The default is the run's `videos/`.
        **settings: Changes to the run's, as in `env=MyEnv` or `video={"scale": 0.5}`.

    Returns:
        The episode's id, length and return, and the path of its video.

    Raises:
        ConfigError: If the episode's actions were not kept, a setting is one that only training uses, or the video
            cannot be written to `output`.
        EnvError: If the env does not repeat the episode, or does not render.
    """
    refuse_training_settings(settings, "a replay")
    run = Path(run).expanduser()
    # This refuses a folder that holds no run.
    stored_settings(run)
    line = find_line(run, episode, iteration, evaluation)
    kept = KeptEpisode(run, line, settings)
    path = _video_path(run, output, f"replay-{safe_name(line['id'])}.{kept.config.video.format}")
    kept.config = kept.config.replace(video={"format": path.suffix[1:]})

    result = kept.play_again(record_video=True)

    assert result.clip is not None
    video = result.clip.video
    media = video.pop_media()
    if media is None:
        raise EnvError(
            f"Episode {line['id']} repeats, with return {line['return']:g}, but has no video: {video.failure}."
        )
    if video.blank_warning:
        warnings.warn(video.blank_warning, RollscopeWarning, stacklevel=2)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, media.data)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another place with --output.") from None
    return Replay(line["id"], result.record.length, result.record.total_reward, path)


def _video_path(run: Path, output: str | os.PathLike[str] | None, default_name: str) -> Path:
    path = output_path(output, run, default_name) if output else run / "videos" / default_name
    if path.suffix.lower() not in (".mp4", ".webm"):
        raise ConfigError(f"A replay is a video, so {path} should be a folder, or end in .mp4 or .webm.")
    return path

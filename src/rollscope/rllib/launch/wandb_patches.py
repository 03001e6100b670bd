"""Patches to Tune's W&B logger: its old name, RLlib's layout of images, and videos without moviepy."""

import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.rllib.envs.monitor import Recorder
from rollscope.rllib.launch.tune.loggers import WandbLogger
from rollscope.video.frames import channels_last


def apply(integration: Any) -> None:
    """Patch the imported `ray.air.integrations.wandb`."""
    integration.WandbLogger = WandbLogger
    wandb_video: Any = getattr(integration, "Video", None)
    wandb_image: Any = getattr(integration, "Image", None)
    if not (isinstance(wandb_video, type) and isinstance(wandb_image, type)):
        # W&B is not installed.
        return
    folder = tempfile.TemporaryDirectory(prefix="rollscope-wandb-")

    # These are classes because Tune also passes them to `isinstance`.
    class Image:
        def __new__(cls, picture: np.ndarray, **options: Any) -> Any:
            return wandb_image(channels_last(picture), **options)

    class Video:
        def __new__(cls, frames: np.ndarray, fps: float = 20, **options: Any) -> Any:
            path = Path(folder.name, f"{uuid.uuid4().hex}.mp4")
            _write_video(path, frames, fps)
            if not path.exists():
                return None
            return wandb_video(str(path), **{**options, "format": "mp4"})

    integration.Image = Image
    integration.Video = Video


def _write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    recorder = Recorder()
    recorder.start(path, fps)
    for frame in frames:
        recorder.capture(frame.copy)
    recorder.finish()

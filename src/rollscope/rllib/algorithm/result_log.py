"""Each result's copy in the log folder: TensorBoard events, images, videos, `result.json` and `progress.csv`."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.config import VideoConfig
from rollscope.loggers.tensorboard import TensorBoardWriter
from rollscope.metrics.collector import MAX_DEPTH, Histogram
from rollscope.metrics.results import Result
from rollscope.rllib.algorithm.log_files import append_row
from rollscope.training.result_writer import ResultWriter
from rollscope.utils.readable_json import json_line
from rollscope.video.hook_metrics import Metrics

_VIDEO_FPS = 20
# Tune's own logger puts this before every TensorBoard tag.
_TAG_PREFIX = "ray/tune/"


class ResultLog:
    """Saves a result's images and videos as files, and shows them in TensorBoard."""

    def __init__(self, folder: Path, result_writer: ResultWriter, *, writes_numbers: bool) -> None:
        """Open the event file.

        Args:
            folder: The log folder.
            result_writer: The trainer's, which stores images and videos.
            writes_numbers: Whether to log the numbers too. Under Tune, its own loggers do that.
        """
        self._folder = folder
        self._result_writer = result_writer
        self._writes_numbers = writes_numbers
        self._tensorboard = TensorBoardWriter(folder)

    def write(self, result: Mapping[str, Any], iteration: int, env_steps: int) -> None:
        """Log one result."""
        shown = {key: value for key, value in result.items() if key not in ("config", "sampler_results")}
        record = Result(env_steps=env_steps)
        media = Metrics(VideoConfig())
        # One array may stand at the top level and under env_runners too.
        seen_pictures = set()
        for name, value in _leaves(shown):
            items = value if isinstance(value, list) else [value]
            if items and _is_picture(items[0]):
                for item in items:
                    if _is_picture(item) and id(item) not in seen_pictures:
                        seen_pictures.add(id(item))
                        _add_picture(media, name, item)
            elif self._writes_numbers:
                _add_numbers(record, _TAG_PREFIX + name, value)

        files = self._result_writer.save_media_and_warn(media.collector, "train", iteration, env_steps)
        record.media = [dataclasses.replace(file, key=_TAG_PREFIX + file.key.partition("/")[2]) for file in files]
        if self._writes_numbers or files:
            self._tensorboard.log(record)
        if self._writes_numbers:
            plain = _without_pictures(shown)
            with (self._folder / "result.json").open("a") as file:
                file.write(json_line(plain))
            append_row(self._folder, dict(_leaves(plain)))

    def close(self) -> None:
        """Close the event file."""
        self._tensorboard.close()


def _leaves(tree: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each value of nested dicts, under a name such as `a/b`."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and depth < MAX_DEPTH:
            yield from _leaves(value, f"{prefix}{key}/", depth + 1)
        else:
            yield f"{prefix}{key}", value


def _is_picture(value: object) -> bool:
    """Say whether a value is an image (3 axes), a batch of images (4) or a batch of videos (5)."""
    return isinstance(value, np.ndarray) and 3 <= value.ndim <= 5 and value.dtype.kind in "biuf"


def _without_pictures(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _without_pictures(item) for key, item in value.items()}
    if isinstance(value, list) and value and _is_picture(value[0]):
        return [_without_pictures(item) for item in value]
    return f"<array of shape {value.shape}>" if _is_picture(value) else value


def _add_picture(media: Metrics, name: str, array: np.ndarray) -> None:
    if array.ndim == 3:
        media.image(name, array)
    elif array.ndim == 4:
        for image in array:
            media.image(name, image)
    else:
        for video in array:
            media.video(name, video, _VIDEO_FPS)


def _add_numbers(record: Result, tag: str, value: object) -> None:
    """Add a number as a scalar, and a list of numbers as a histogram."""
    if isinstance(value, int | float | np.number):
        record[tag] = float(value)
    elif isinstance(value, list):
        numbers = [float(item) for item in value if isinstance(item, int | float | np.number)]
        finite = [number for number in numbers if abs(number) < 1e150]
        if finite:
            record.histograms[tag] = Histogram.of(finite)

"""The names of a run folder's files, and the version of their format."""

import contextlib
import functools
import importlib.metadata
import platform
from pathlib import Path

FORMAT = 2

CONFIG = "config.toml"
CHECKPOINTS = "checkpoints"
TENSORBOARD = "tensorboard"
VIDEOS = "videos"
IMAGES = "images"
REPORT = "report.html"
# What a run had done after the checkpoint that training went on from.
DISCARDED = "discarded"

METRICS = "metrics.jsonl"
EPISODES = "episodes.jsonl"
EVALUATIONS = "evaluations.jsonl"
REPLAYS = "replays.jsonl"
MEDIA = "media.jsonl"
HISTOGRAMS = "histograms.jsonl"
STEPS = "steps.jsonl"
LOGS = (METRICS, EPISODES, EVALUATIONS, REPLAYS, MEDIA, HISTOGRAMS, STEPS)


@functools.cache
def versions() -> dict[str, str]:
    """Return the versions that a run's results depend on."""
    found = {"python": platform.python_version()}
    for package in ("rollscope", "numpy", "gymnasium", "torch", "pettingzoo", "ray"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def newer_format(path: Path, found: object) -> str | None:
    """Return the message for a file that this release cannot read, or None if it can."""
    if isinstance(found, int) and found <= FORMAT:
        return None
    return f"{path} has format {found}, from a newer release; this one reads format {FORMAT}. Upgrade rollscope."

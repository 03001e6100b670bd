"""The names of a run folder's files, and the version of their format."""

import contextlib
import functools
import importlib.metadata
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

# The version of what this release writes. `migrations` reads the earlier ones.
FORMAT = 2

CONFIG = "config.toml"
CHECKPOINTS = "checkpoints"
TENSORBOARD = "tensorboard"
VIDEOS = "videos"
IMAGES = "images"
REPORT = "report.html"
STATUS = ".status.json"
# Holds what a rewind has set aside.
DISCARDED = "discarded"

# Logs, with one JSON object a line.
METRICS = "metrics.jsonl"
EPISODES = "episodes.jsonl"
EVALUATIONS = "evaluations.jsonl"
REPLAYS = "replays.jsonl"
MEDIA = "media.jsonl"
HISTOGRAMS = "histograms.jsonl"
STEPS = "steps.jsonl"
CROSS_TABLES = "cross_tables.jsonl"
CHANGES = "changes.jsonl"
LOGS = (METRICS, EPISODES, EVALUATIONS, REPLAYS, MEDIA, HISTOGRAMS, STEPS, CROSS_TABLES, CHANGES)
# Like `REPLAYS`, for the games of `rollscope match`. No trainer writes to it.
MATCH_REPLAYS = "match_replays.jsonl"


class AboutRun(TypedDict, total=False):
    """The `[rollscope]` table of a run's `config.toml`. An earlier format, or an edited file, may lack any key."""

    format: int
    folder: str
    """Where the run was when this was written, which shows whether it has been moved."""
    roots: list[str]
    """The folders from which the user's own code was imported."""
    versions: dict[str, str]
    parent: Mapping[str, object]
    """The path and the iteration of the checkpoint that `init_from` led to."""


@functools.cache
def versions() -> dict[str, str]:
    """Return the versions of Python and of the installed packages that a run's results depend on."""
    installed = {"python": platform.python_version()}
    for package in ("rollscope", "numpy", "gymnasium", "torch", "pettingzoo", "ray"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            installed[package] = importlib.metadata.version(package)
    return installed


def explain_newer_format(file: Path, stored_format: object) -> str | None:
    """Return the message for a file whose format this release cannot read, or None if it can."""
    if isinstance(stored_format, int) and stored_format <= FORMAT:
        return None
    return (
        f"{file} has format {stored_format}, from a newer release; this one reads format {FORMAT}. Upgrade rollscope."
    )

"""Weights & Biases: settings, scalars, histograms, images and videos, with env steps as the step axis."""

import json
import math
import os
import secrets
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, TypedDict

from rollscope.config.encoding import ABOUT_TABLE
from rollscope.errors import ConfigError, import_extra, suggest
from rollscope.loggers.base import Logger, RunInfo
from rollscope.metrics.results import MediaFile, Result
from rollscope.storage.files import safe_name, write_atomically
from rollscope.storage.stored_settings import stored_settings

# These two files lie in the run folder, beside the client's own. The id ties a resumed run to its W&B run.
_RUN_ID_FILE = Path("wandb", "run-id.txt")
# The folder that the id was given to, by which a copy of the folder is told from the original.
_RUN_FOLDER_FILE = Path("wandb", "run-folder.json")
_MODES = ("online", "offline", "disabled")


class WandB(Logger):
    """Logs to Weights & Biases. A resumed run goes on in the same W&B run.

    The arguments are those of `wandb.init`. One that is left out comes from W&B's own `WANDB_*` variables.

    Args:
        project: The project that holds the run. The default is "rollscope".
        entity: The user or organisation that owns the project.
        name: The run's name in W&B. The default is the run folder's name.
        group: The group that the run is listed under, such as one experiment's seeds.
        job_type: The run's role within its group, such as "train".
        tags: Labels for the run.
        notes: A description of the run.
        mode: "online", "offline" or "disabled".

    Raises:
        ConfigError: `mode` is unknown, or the `wandb` package is not installed.
    """

    def __init__(
        self,
        project: str | None = None,
        *,
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        job_type: str | None = None,
        tags: Sequence[str] | None = None,
        notes: str | None = None,
        mode: str | None = None,
    ) -> None:
        if mode is not None and mode not in _MODES:
            raise ConfigError(f"W&B has no mode {mode!r}. {suggest(mode, _MODES)}")
        # Imported here, so that a missing extra is reported before training and not from the logger's thread.
        import_extra("wandb", "wandb", "The W&B logger")
        options = {
            "project": project,
            "entity": entity,
            "name": name,
            "group": group,
            "job_type": job_type,
            "tags": [tags] if isinstance(tags, str) else tags,
            "notes": notes,
            "mode": mode,
        }
        self._options: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        # A `wandb.Run`. The package is optional, so its types are not named here.
        self._run: Any = None

    def init_arguments(self) -> dict[str, Any]:
        """Return the arguments that `config.toml` records, so that a resume can build this logger again."""
        return dict(self._options)

    def start(self, run: RunInfo) -> None:
        """Open a new W&B run, or go on with the one that this run folder had."""
        import wandb

        options = dict(self._options)
        if "WANDB_PROJECT" not in os.environ:
            options.setdefault("project", "rollscope")
        if "WANDB_NAME" not in os.environ:
            options.setdefault("name", run.path.name)
        run_id = _choose_run_id(run)
        _record_run_id(run.path, run_id)
        self._run = wandb.init(
            **options,
            id=run_id,
            resume="allow",
            dir=run.path,
            config=dict(run.settings),
            allow_val_change=True,
            # Leaves alone any run that the user's own code has open.
            reinit="create_new",
            # Capturing the console would wrap the progress view's stream from another thread.
            # W&B's record of the command line, and of uncommitted changes, would hold any secret that is there.
            settings=wandb.Settings(console="off", quiet=True, x_disable_meta=True, disable_git=True),
        )
        # W&B's own step must never fall, and env steps do when a run goes back to a checkpoint.
        self._run.define_metric("env_steps")
        self._run.define_metric("*", step_metric="env_steps")

    def log(self, result: Result) -> None:
        """Send a result's finite numbers, its histograms, and those of its images and videos that still exist."""
        import wandb

        row: dict[str, object] = {}
        for key, value in result.items():
            if isinstance(value, int | float) and math.isfinite(value):
                row[str(key)] = value
        for key, histogram in result.histograms.items():
            histogram_key = f"{key}_hist" if key in row else key
            counts_and_edges: Any = (histogram.counts, histogram.edges)
            row[histogram_key] = wandb.Histogram(np_histogram=counts_and_edges)
        row.update(_media_by_key(result.media, taken_keys=row))
        self._run.log(row)

    def close(self) -> None:
        """Finish the W&B run."""
        wandb_run = self._run
        self._run = None
        if wandb_run is not None:
            wandb_run.finish()


def _media_by_key(files: Sequence[MediaFile], taken_keys: Container[str]) -> dict[str, object]:
    """Return W&B's object for each file, or a list of them where several files share a key."""
    grouped: dict[str, list[object]] = {}
    for file in files:
        if not file.path.is_file():
            continue
        # The client makes a file name of the key.
        key = "/".join(safe_name(part) for part in file.key.split("/"))
        if key in taken_keys:
            key += "_media"
        grouped.setdefault(key, []).append(_wandb_media(file))
    return {key: media[0] if len(media) == 1 else media for key, media in grouped.items()}


def _wandb_media(file: MediaFile) -> object:
    import wandb

    if file.is_video:
        video_format: Any = file.path.suffix.removeprefix(".")
        return wandb.Video(str(file.path), caption=file.episode_id, format=video_format)
    return wandb.Image(str(file.path), caption=file.episode_id)


class _FolderIdentity(TypedDict):
    """What tells one run folder from another. A renamed folder keeps its inode, and a restored one its path."""

    path: str | None
    inode: int | None


def _choose_run_id(run: RunInfo) -> str:
    """Return the id of this folder's W&B run. A copy of a run folder is a branch, and gets an id of its own."""
    id_file = run.path / _RUN_ID_FILE
    stored_id = id_file.read_text().strip() if id_file.is_file() else None
    if run.resumed and stored_id and _is_original_folder(run.path):
        return stored_id
    requested_id = os.environ.get("WANDB_RUN_ID")
    if requested_id and requested_id != stored_id:
        return requested_id
    return secrets.token_hex(6)


def _is_original_folder(folder: Path) -> bool:
    """Say whether `folder` is the one that its stored id was given to, and not a copy of that one."""
    identity_file = folder / _RUN_FOLDER_FILE
    original: _FolderIdentity
    if identity_file.is_file():
        original = json.loads(identity_file.read_bytes())
    else:
        # Runs of format 1 have no such file.
        original = {"path": stored_settings(folder).get(ABOUT_TABLE, {}).get("folder"), "inode": None}
    current = _identity_of(folder)
    return original["path"] == current["path"] or original["inode"] == current["inode"]


def _record_run_id(folder: Path, run_id: str) -> None:
    id_file = folder / _RUN_ID_FILE
    id_file.parent.mkdir(exist_ok=True)
    write_atomically(id_file, run_id.encode())
    write_atomically(folder / _RUN_FOLDER_FILE, json.dumps(_identity_of(folder)).encode())


def _identity_of(folder: Path) -> _FolderIdentity:
    return {"path": str(folder), "inode": folder.stat().st_ino}

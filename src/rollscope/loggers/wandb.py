"""Weights & Biases: settings, scalars, histograms, images and videos, on the env-step axis."""

import json
import math
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollscope.config.encoding import ABOUT
from rollscope.errors import ConfigError, import_extra, suggest
from rollscope.loggers.base import Logger, RunInfo
from rollscope.metrics.results import MediaFile, Result
from rollscope.storage.files import safe_name, write_atomically
from rollscope.storage.stored_settings import stored_settings

# In the run folder, beside the client's own files. It is what ties a resumed run to its W&B run.
RUN_ID = Path("wandb", "run-id.txt")
# Where that folder was, and which it is on its disk.
_OWNER = Path("wandb", "run-folder.json")
_MODES = ("online", "offline", "disabled")


class WandB(Logger):
    """Logs to W&B. The arguments are `wandb.init`'s, and those left out come from the WANDB_* variables."""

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
        given = {"project": project, "entity": entity, "name": name, "group": group, "job_type": job_type}
        options = {**given, "tags": [tags] if isinstance(tags, str) else tags, "notes": notes, "mode": mode}
        self._options: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        self._run: Any = None

    def init_arguments(self) -> dict[str, Any]:
        """Return what `config.toml` records, so that a resume can make this logger again."""
        return dict(self._options)

    def start(self, run: RunInfo) -> None:
        """Open the W&B run, or go on with the one that this run folder had."""
        import wandb

        defaults = {"project": "rollscope", "name": run.path.name}
        options: dict[str, Any] = {k: v for k, v in defaults.items() if f"WANDB_{k.upper()}" not in os.environ}
        self._run = wandb.init(
            **options | self._options,
            id=_run_id(run),
            resume="allow",
            dir=run.path,
            config=dict(run.settings),
            allow_val_change=True,
            # Leaves alone any run that the user's own code has open.
            reinit="create_new",
            # Capturing the console would wrap the progress view's stream from another thread.
            # Its record of the command line, and of uncommitted changes, would hold any secret that is there.
            settings=wandb.Settings(console="off", quiet=True, x_disable_meta=True, disable_git=True),
        )
        # W&B's own step must never fall, and env steps do when a run goes back to a checkpoint.
        self._run.define_metric("env_steps")
        self._run.define_metric("*", step_metric="env_steps")

    def log(self, result: Result) -> None:
        """Send one result. A file that cannot be read costs only itself."""
        import wandb

        row: dict[str, Any] = {
            str(key): value for key, value in result.items() if isinstance(value, int | float) and math.isfinite(value)
        }
        for key, each in result.histograms.items():
            histogram: Any = each.counts, each.edges
            row[f"{key}_hist" if key in row else key] = wandb.Histogram(np_histogram=histogram)
        shown: dict[str, list[Any]] = {}
        for file in result.media:
            if file.path.is_file():
                shown.setdefault(_media_key(file, row), []).append(_media(file))
        self._run.log(row | {key: files[0] if len(files) == 1 else files for key, files in shown.items()})

    def close(self) -> None:
        """Finish the W&B run."""
        run, self._run = self._run, None
        if run is not None:
            run.finish()


def _run_id(run: RunInfo) -> str:
    """Return the id of this folder's W&B run. A copy of a run folder is a branch, and gets one of its own."""
    id_file, owner_file = run.path / RUN_ID, run.path / _OWNER
    earlier = id_file.read_text().strip() if id_file.is_file() else None
    here = {"path": str(run.path), "inode": run.path.stat().st_ino}
    if owner_file.is_file():
        owner = json.loads(owner_file.read_bytes())
    else:
        # Format 1 kept no such file.
        owner = {"path": stored_settings(run.path).get(ABOUT, {}).get("folder"), "inode": None}
    if run.resumed and earlier and (owner["path"] == here["path"] or owner["inode"] == here["inode"]):
        run_id = earlier
    else:
        asked = os.environ.get("WANDB_RUN_ID")
        run_id = asked if asked and asked != earlier else secrets.token_hex(6)
    id_file.parent.mkdir(exist_ok=True)
    write_atomically(id_file, run_id.encode())
    write_atomically(owner_file, json.dumps(here).encode())
    return run_id


def _media_key(file: MediaFile, taken: dict[str, Any]) -> str:
    # The client makes a file name of the key.
    key = "/".join(map(safe_name, file.key.split("/")))
    return f"{key}_media" if key in taken else key


def _media(file: MediaFile) -> Any:
    import wandb

    if file.is_video:
        kind: Any = file.path.suffix.removeprefix(".")
        return wandb.Video(str(file.path), caption=file.episode_id, format=kind)
    return wandb.Image(str(file.path), caption=file.episode_id)

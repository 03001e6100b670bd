"""Weights & Biases: settings, scalars, histograms, images and videos, on the env-step axis."""

import math
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollscope.errors import ConfigError, import_extra, suggest
from rollscope.loggers.base import Logger, RunInfo
from rollscope.results import MediaFile, Result
from rollscope.storage.run_folder import safe_name, write_atomically

# In the run folder, beside the client's own files. It is what ties a resumed run to its W&B run.
RUN_ID = Path("wandb", "run-id.txt")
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

        id_file = run.path / RUN_ID
        if not (run.resumed and id_file.is_file()):
            id_file.parent.mkdir(exist_ok=True)
            write_atomically(id_file, (os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)).encode())
        defaults = {"project": "rollscope", "name": run.path.name}
        options: dict[str, Any] = {k: v for k, v in defaults.items() if f"WANDB_{k.upper()}" not in os.environ}
        self._run = wandb.init(
            **options | self._options,
            id=id_file.read_text().strip(),
            resume="allow",
            dir=run.path,
            config=dict(run.settings),
            allow_val_change=True,
            # Leaves alone any run that the user's own code has open.
            reinit="create_new",
            # Capturing the console would wrap the progress view's stream from another thread.
            settings=wandb.Settings(console="off", quiet=True),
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

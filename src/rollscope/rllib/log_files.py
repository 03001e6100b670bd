"""The files that RLlib's own logger leaves in a log folder, and that later scripts read."""

import csv
import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.ipc import pickling
from rollscope.rllib.secret_settings import without_secrets
from rollscope.utils.readable_json import for_reading
from rollscope.utils.redaction import HIDDEN


def write_params(folder: Path, settings: Mapping[str, Any]) -> None:
    """Write the config as `params.json` and `params.pkl`. Neither holds a secret, and rollscope reads neither."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "params.json").write_text(json.dumps(for_reading(settings), indent=2), encoding="utf-8")
    try:
        pickled = pickling.dumps(without_secrets(dict(settings), lambda place, value: HIDDEN))
    except (TypeError, AttributeError, RuntimeError, pickle.PicklingError):
        # Without workers a config may hold what cannot be pickled, such as an open connection.
        return
    (folder / "params.pkl").write_bytes(pickled)


def append_row(folder: Path, figures: Mapping[str, Any]) -> None:
    """Add a result to `progress.csv`. As in RLlib, the first result decides the columns."""
    with (folder / "progress.csv").open("a+", newline="", encoding="utf-8") as file:
        file.seek(0)
        header = next(csv.reader(file), None)
        file.seek(0, 2)
        writer = csv.DictWriter(file, header or list(figures), extrasaction="ignore")
        if header is None:
            writer.writeheader()
        writer.writerow(figures)

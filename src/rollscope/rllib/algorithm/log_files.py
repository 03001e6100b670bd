"""The files that RLlib's own logger leaves in a log folder, and that later scripts read."""

import csv
import json
import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.rllib.algorithm import params_pickle
from rollscope.storage.files import write_atomically
from rollscope.utils.readable_json import to_readable

# The modules in the `repr` of one of this package's classes or objects.
_MODULES_IN_REPR = re.compile(r"(?<=rollscope\.rllib)(\.[a-z_0-9]+)+(?=\.\w)")


def write_params(folder: Path, settings: Mapping[str, Any]) -> None:
    """Write the config as `params.json` and `params.pkl`. Neither holds a secret, and rollscope reads neither."""
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(to_readable(settings), indent=2)
    write_atomically(folder / "params.json", _MODULES_IN_REPR.sub("", text).encode())
    try:
        pickled = params_pickle.dumps(settings)
    except (TypeError, AttributeError, RuntimeError, pickle.PicklingError):
        # Without workers a config may hold what cannot be pickled, such as an open connection.
        return
    write_atomically(folder / "params.pkl", pickled)


def append_row(folder: Path, values: Mapping[str, Any]) -> None:
    """Add a result to `progress.csv`. As in RLlib, the first result decides the columns."""
    with (folder / "progress.csv").open("a+", newline="", encoding="utf-8") as file:
        file.seek(0)
        header = next(csv.reader(file), None)
        file.seek(0, os.SEEK_END)
        writer = csv.DictWriter(file, header or list(values), extrasaction="ignore")
        if header is None:
            writer.writeheader()
        writer.writerow(values)

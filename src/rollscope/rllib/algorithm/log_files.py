"""The files that RLlib's own logger leaves in a log folder, and that later scripts read."""

import csv
import io
import json
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.ipc import pickling
from rollscope.rllib.algorithm.public_pickles import public_reduction
from rollscope.rllib.config.secret_settings import without_secrets
from rollscope.utils.readable_json import for_reading
from rollscope.utils.redaction import HIDDEN

# The modules in the `repr` of one of this package's classes or objects.
_MODULES_IN_REPR = re.compile(r"(?<=rollscope\.rllib)(\.[a-z_0-9]+)+(?=\.\w)")


class _PublicNamesPickler(pickling.Pickler):
    """Pickles this package's classes and functions by their public names, so that a later release can load them."""

    def reducer_override(self, value: Any) -> Any:
        return public_reduction(value) or super().reducer_override(value)


def write_params(folder: Path, settings: Mapping[str, Any]) -> None:
    """Write the config as `params.json` and `params.pkl`. Neither holds a secret, and rollscope reads neither."""
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(for_reading(settings), indent=2)
    (folder / "params.json").write_text(_MODULES_IN_REPR.sub("", text), encoding="utf-8")
    shareable = without_secrets(dict(settings), lambda place, value: HIDDEN)
    pickled = io.BytesIO()
    try:
        _PublicNamesPickler(pickled, protocol=5).dump(shareable)
    except (TypeError, AttributeError, RuntimeError, pickle.PicklingError):
        # Without workers a config may hold what cannot be pickled, such as an open connection.
        return
    (folder / "params.pkl").write_bytes(pickled.getvalue())


def append_row(folder: Path, values: Mapping[str, Any]) -> None:
    """Add a result to `progress.csv`. As in RLlib, the first result decides the columns."""
    with (folder / "progress.csv").open("a+", newline="", encoding="utf-8") as file:
        file.seek(0)
        header = next(csv.reader(file), None)
        file.seek(0, 2)
        writer = csv.DictWriter(file, header or list(values), extrasaction="ignore")
        if header is None:
            writer.writeheader()
        writer.writerow(values)

"""The files that RLlib's own logger leaves in a log folder, and that later scripts read."""

import csv
import io
import json
import pickle
import pkgutil
import re
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.ipc import pickling
from rollscope.rllib.config.secret_settings import without_secrets
from rollscope.rllib.data.unsupported import is_stand_in, stand_in
from rollscope.rllib.envs.classes import copied_env, make_multi_agent
from rollscope.rllib.names import PACKAGE, stored_reference
from rollscope.utils.readable_json import to_readable
from rollscope.utils.redaction import HIDDEN

# The modules in the `repr` of one of this package's classes or objects.
_MODULES_IN_REPR = re.compile(r"(?<=rollscope\.rllib)(\.[a-z_0-9]+)+(?=\.\w)")


class _PublicNamesPickler(pickling.Pickler):
    """Pickles this package's classes and functions by their public names, so that a later release can load them."""

    def reducer_override(self, value: Any) -> Any:
        if is_stand_in(value):
            return stand_in, (value.__rllib_name__,)
        if copied_env(value):
            return make_multi_agent, (copied_env(value),)
        if isinstance(value, type | types.FunctionType) and str(value.__module__).startswith(f"{PACKAGE}."):
            reference = stored_reference(value)
            if reference is not None:
                return pkgutil.resolve_name, (reference,)
        return super().reducer_override(value)


def write_params(folder: Path, settings: Mapping[str, Any]) -> None:
    """Write the config as `params.json` and `params.pkl`. Neither holds a secret, and rollscope reads neither."""
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(to_readable(settings), indent=2)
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

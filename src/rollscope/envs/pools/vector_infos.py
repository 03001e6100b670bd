"""Reading one copy's info out of the infos of a vector env."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollscope.errors import EnvError

# Where Gymnasium 1, Gymnasium 0 and other libraries put an episode's last observation.
_FINAL_OBS_KEYS = ("final_obs", "final_observation", "terminal_observation")


def info_of_copy(infos: Any, index: int) -> dict[Any, Any]:
    """Return a new dict with the info of one copy.

    Args:
        infos: A list of infos, or a dict of arrays with an entry for each copy. In such a dict, the booleans under
            `_key` say which copies have `key`.
        index: The copy's place in the vector env.
    """
    if not isinstance(infos, Mapping):
        if infos is None or len(infos) == 0:
            return {}
        return dict(infos[index] or {})

    presence_keys = {f"_{key}" for key in infos}
    info: dict[Any, Any] = {}
    for key, values in infos.items():
        if key in presence_keys:
            continue
        presence_key = f"_{key}"
        if presence_key in infos and not infos[presence_key][index]:
            continue

        if isinstance(values, Mapping):
            info[key] = info_of_copy(values, index)
            continue
        is_sequence = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim > 0)
        if is_sequence and index < len(values):
            info[key] = values[index]
        else:
            # It has no entry for each copy, so it holds for all of them.
            info[key] = values
    return info


def pop_final_obs_and_info(info: dict[Any, Any]) -> tuple[Any, Any]:
    """Remove and return an episode's last observation and info, from the info of the step that reset the copy."""
    for key in _FINAL_OBS_KEYS:
        if key in info:
            return info.pop(key), info.pop("final_info", {})
    raise EnvError(
        "A vector env with SAME_STEP autoreset must give an episode's last observation in info['final_obs']. "
        "Add it, or pass one env for rollscope to copy."
    )

"""What `import ray` offers where Ray is not installed: enough to build and train an algorithm, but not to tune."""

import json
from collections.abc import Mapping
from typing import Any

from rollscope.errors import ConfigError
from rollscope.utils.readable_json import to_readable

TRAINING_ITERATION = "training_iteration"


def init(*args: Any, **kwargs: Any) -> None:
    """Start nothing: workers are local processes."""


shutdown = init


def is_initialized() -> bool:
    """Say that there is no cluster."""
    return False


def put(value: Any) -> Any:
    """Return a value as the handle that `get` takes."""
    from rollscope.rllib.runners.env_runner_group import Done

    return Done(value)


def get(handles: Any, **options: Any) -> Any:
    """Return the value of a call on a worker, or of each in a list."""
    if isinstance(handles, list):
        return [handle.value for handle in handles]
    return handles.value


def pretty_print(result: Mapping[str, Any]) -> str:
    """Return a result as indented text, without its config and histograms."""
    shown = {key: value for key, value in result.items() if key not in ("config", "hist_stats")}
    return json.dumps(to_readable(shown), indent=2)


def flatten_dict(tree: Mapping[str, Any], delimiter: str = "/") -> dict[str, Any]:
    """Turn nested dicts into `a/b` keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            for inner_key, leaf in flatten_dict(value, delimiter).items():
                flat[f"{key}{delimiter}{inner_key}"] = leaf
        else:
            flat[key] = value
    return flat


def _needs_ray(*args: Any, **kwargs: Any) -> None:
    raise ConfigError('Tune needs Ray, which is not installed. In your clone of rollscope, run: pip install ".[ray]"')


CheckpointConfig = _needs_ray
RunConfig = _needs_ray
TuneConfig = _needs_ray
Tuner = _needs_ray
choice = _needs_ray
grid_search = _needs_ray
loguniform = _needs_ray
remote = _needs_ray
run = _needs_ray
uniform = _needs_ray

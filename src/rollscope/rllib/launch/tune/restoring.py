"""Patches that let Tune restore an experiment that another release of rollscope began."""

import functools
from collections.abc import Mapping
from typing import Any

from rollscope.rllib.config.keys import DEFAULTS
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS
from rollscope.rllib.launch import pickle_patches
from rollscope.rllib.names import load


@functools.cache
def patch_tune() -> None:
    """Have Tune read the first release's experiments, and write its own in a form that later releases can read."""
    pickle_patches.read_old_pickles()
    pickle_patches.write_public_names()
    tuner_class = load("ray.tune.impl.tuner_internal:TunerInternal")
    # Tune has no public form of this check.
    validate = tuner_class._validate_param_space_on_restore  # noqa: SLF001

    @functools.wraps(validate)
    def validate_known_keys(tuner: Any, new_param_space: Any, flattened_param_space_keys: list[str] | None) -> None:
        stored_keys = flattened_param_space_keys
        if stored_keys is not None:
            stored_keys = sorted({*stored_keys, *_keys_at_default(new_param_space)})
        validate(tuner, new_param_space, stored_keys)

    tuner_class._validate_param_space_on_restore = validate_known_keys  # noqa: SLF001


def _keys_at_default(param_space: Mapping[str, Any]) -> list[str]:
    """Return the flat keys of the settings that a program has left alone.

    Tune wants the keys that the experiment began with, and the same config has more of these in a later release.
    """
    keys = _names_at_default(param_space, DEFAULTS)
    model = param_space.get("model")
    if isinstance(model, Mapping):
        keys += [f"model/{name}" for name in _names_at_default(model, MODEL_DEFAULTS)]
    return keys


def _names_at_default(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    names = []
    for name, value in settings.items():
        is_default = name in defaults and type(value) is type(defaults[name])
        # Tune has no flat key for a dict itself.
        if is_default and not isinstance(value, dict) and value == defaults[name]:
            names.append(name)
    return names

"""Patches that let the pickles in an experiment's folder outlive the layout of this package.

Tune and programs call `pickle` and `ray.cloudpickle` directly, so those are the only places to step in.
"""

import functools
import io
import pickle
import pkgutil
import sys
from collections.abc import Callable
from typing import IO, Any

from rollscope.rllib.algorithm.old_pickles import OldUnpickler, is_about_moved_code
from rollscope.rllib.names import PACKAGE

_PLAIN_LOAD = pickle.load
_PLAIN_LOADS = pickle.loads
# Classes that have a public name only among Tune's, by their names here.
_TUNE_NAMES = {"LegacyLoggerCallback": "ray.tune.logger:LegacyLoggerCallback"}


def _load(file: IO[bytes], **options: Any) -> Any:
    try:
        start = file.tell() if file.seekable() else None
    except (AttributeError, OSError):
        start = None
    if start is None:
        # A stream cannot be read twice.
        return OldUnpickler(file, **options).load()
    try:
        return _PLAIN_LOAD(file, **options)
    except (ImportError, AttributeError) as error:
        if not is_about_moved_code(error):
            raise
    file.seek(start)
    return OldUnpickler(file, **options).load()


def _loads(data: bytes, /, **options: Any) -> Any:
    try:
        return _PLAIN_LOADS(data, **options)
    except (ImportError, AttributeError) as error:
        if not is_about_moved_code(error):
            raise
    return OldUnpickler(io.BytesIO(data), **options).load()


class _LikeBuiltIn:
    """Replaces a built-in function of `pickle`. Like that, it is pickled by name and never binds as a method."""

    def __init__(self, built_in: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, built_in)
        self._name = built_in.__name__
        self._replacement = replacement

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._replacement(*args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"pickle:{self._name}",)


@functools.cache
def read_old_pickles() -> None:
    """Have `load` and `loads` try a pickle again with today's names if it fails on one of the first release's."""
    # A module that is imported later takes these two from `pickle`.
    for module_name in ("pickle", "cloudpickle", "ray.cloudpickle"):
        if module_name in sys.modules:
            members = vars(sys.modules[module_name])
            members["load"] = _LikeBuiltIn(_PLAIN_LOAD, _load)
            members["loads"] = _LikeBuiltIn(_PLAIN_LOADS, _loads)


@functools.cache
def write_public_names() -> None:
    """Have Ray's pickler, which writes all of Tune's pickles, name this package's code by its public names."""
    from ray.cloudpickle import CloudPickler

    from rollscope.rllib.algorithm.public_pickles import public_reduction

    reduce_as_ray_does = CloudPickler.reducer_override

    def reducer_override(pickler: Any, value: Any) -> Any:
        return public_reduction(value) or _tune_reduction(value) or reduce_as_ray_does(pickler, value)

    CloudPickler.reducer_override = reducer_override  # type: ignore[method-assign]


def _tune_reduction(value: object) -> tuple[Any, ...] | None:
    if isinstance(value, type) and value.__name__ in _TUNE_NAMES and value.__module__.startswith(f"{PACKAGE}."):
        return pkgutil.resolve_name, (_TUNE_NAMES[value.__name__],)
    return None

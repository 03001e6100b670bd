"""The supported spaces, and walking through those that nest others.

A Dict or Tuple space is a tree. Its leaves are called *fields*, and a *path* is the keys that lead to one.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError, brief

MAX_DEPTH = 16
SUPPORTED_SPACES_ADVICE = "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of these."

# The keys of Dicts and the indices of Tuples, from the outermost space inwards.
Path = tuple[Any, ...]


class Spaces(NamedTuple):
    """One agent's observation space and action space."""

    observation: gym.Space
    action: gym.Space


def is_numeric(space: object) -> bool:
    """Say whether a field holds a fixed count of numbers. Any other field, such as text, can only be ignored."""
    return isinstance(space, gym.Box | gym.Discrete | gym.MultiDiscrete | gym.MultiBinary)


def as_gymnasium(space: Any, depth: int = 0) -> gym.Space:
    """Return a supported Gymnasium space, given one or its equivalent from the old `gym`.

    Args:
        space: The env's space. The old gym's classes are recognised by name, so that `gym` need not be installed.
        depth: How many Dicts and Tuples enclose this space.

    Raises:
        ConfigError: If the space is not supported, or nests too deeply. A field inside a Dict or Tuple may be of any
            type, since `model.inputs` can leave it out.
    """
    if depth > MAX_DEPTH:
        raise ConfigError(f"A space nests more than {MAX_DEPTH} levels deep. Flatten it.")
    if is_numeric(space):
        return space

    class_names = {base.__name__ for base in type(space).__mro__}
    if "Dict" in class_names:
        entries = [(key, as_gymnasium(child, depth + 1)) for key, child in space.spaces.items()]
        return space if isinstance(space, gym.Dict) else gym.Dict(entries)
    if "Tuple" in class_names:
        children = [as_gymnasium(child, depth + 1) for child in space.spaces]
        return space if isinstance(space, gym.Tuple) else gym.Tuple(children)
    if "Box" in class_names:
        return gym.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in class_names:
        return gym.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in class_names:
        return gym.MultiDiscrete(space.nvec)
    if "MultiBinary" in class_names:
        return gym.MultiBinary(space.n)

    if depth == 0:
        raise ConfigError(f"The space {brief(space)} is not supported. {SUPPORTED_SPACES_ADVICE}")
    return space if isinstance(space, gym.Space) else gym.Space()


def _children(space: gym.Dict | gym.Tuple) -> Iterable[tuple[Any, gym.Space]]:
    """Return the spaces directly inside a Dict or Tuple, each with its key or index."""
    if isinstance(space, gym.Dict):
        return space.spaces.items()
    return enumerate(space.spaces)


def leaves(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and the space of every field, in the space's order. `path` leads to `space` itself."""
    if not isinstance(space, gym.Dict | gym.Tuple):
        yield path, space
        return
    for key, child in _children(space):
        yield from leaves(child, (*path, key))


def nest(space: gym.Space, fields: Iterator[Any]) -> Any:
    """Arrange one value for each field, given in the order of `leaves`, in dicts and tuples as the space does."""
    if isinstance(space, gym.Dict):
        return {key: nest(child, fields) for key, child in space.spaces.items()}
    if isinstance(space, gym.Tuple):
        return tuple(nest(child, fields) for child in space.spaces)
    return next(fields)


def pruned(space: gym.Space, kept: Collection[Path], path: Path = ()) -> gym.Space:
    """Return a space that has only the fields at the `kept` paths. `path` leads to `space` itself."""
    if all(leaf_path in kept for leaf_path, _ in leaves(space, path)):
        return space

    assert isinstance(space, gym.Dict | gym.Tuple)
    entries: list[tuple[Any, gym.Space]] = []
    for key, child in _children(space):
        child_path = (*path, key)
        if any(leaf_path in kept for leaf_path, _ in leaves(child, child_path)):
            entries.append((key, pruned(child, kept, child_path)))

    if isinstance(space, gym.Dict):
        return gym.Dict(entries)
    return gym.Tuple([child for _, child in entries])


def field_name(root: str, path: Path) -> str:
    """Return a field's name as Python would index it, such as `obs['arm'][0]` for the root "obs"."""
    return root + "".join(f"[{key!r}]" for key in path)


def blank_value(space: gym.Space) -> Any:
    """Return a stand-in for an observation that has not come: zeros, or a discrete field's first value."""
    fields = []
    for _, leaf in leaves(space):
        if is_numeric(leaf):
            fields.append(np.zeros(leaf.shape, leaf.dtype) + getattr(leaf, "start", 0))
        else:
            fields.append(None)
    return nest(space, iter(fields))

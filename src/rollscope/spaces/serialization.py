"""Spaces as data: JSON for checkpoints, and a signature for comparing them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.spaces.fields import ImageBox, flat_width, is_image, lay_out_fields
from rollscope.spaces.nesting import Spaces
from rollscope.spaces.simplex import Simplex
from rollscope.utils.serialization import decode, encode


def signature(spaces: Spaces) -> str:
    """Return text that is equal for spaces that one policy can serve. Bounds on observations do not matter.

    The default names of some policies are hashes of this text, so it must not change.
    """
    fields, _ = lay_out_fields(spaces.observation, "obs", flat_width, is_image)
    observation_layout = [(field.path, field.space.shape, field.span, field.image) for field in fields]
    return repr((observation_layout, to_json(spaces.action)))


def to_json(space: gym.Space) -> dict[str, Any]:
    """Describe a space in strict JSON. A field that is not numeric becomes "Other"."""
    if isinstance(space, gym.Dict):
        # A list of pairs, since a key need not be text.
        entries = [[encode(key), to_json(child)] for key, child in space.spaces.items()]
        return {"kind": "Dict", "spaces": entries}
    if isinstance(space, gym.Tuple):
        return {"kind": "Tuple", "spaces": [to_json(child) for child in space.spaces]}
    if isinstance(space, gym.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, gym.MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, gym.MultiDiscrete):
        return {
            "kind": "MultiDiscrete",
            "nvec": space.nvec.tolist(),
            "start": space.start.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, Simplex):
        return {
            "kind": "Simplex",
            "shape": list(space.shape),
            "concentration": space.concentration.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, gym.Box):
        return _box_to_json(space)
    return {"kind": "Other"}


def _box_to_json(space: gym.Box) -> dict[str, Any]:
    data: dict[str, Any] = {
        "kind": "Box",
        "shape": list(space.shape),
        "dtype": str(space.dtype),
        "low": _bound_to_json(space.low),
        "high": _bound_to_json(space.high),
    }
    if isinstance(space, ImageBox):
        data["height_axis"] = space.height_axis
    return data


def _bound_to_json(bound: np.ndarray) -> list[float | str]:
    """Return a Box's bound as a flat list, with one value if all are equal. Infinity, which JSON lacks, is text."""
    values = bound.ravel()
    if (values == values[:1]).all():
        values = values[:1]
    return [value if math.isfinite(value) else str(value) for value in values.tolist()]


def from_json(data: Mapping[str, Any]) -> gym.Space:
    """Return the space that `to_json` described."""
    match data["kind"]:
        case "Dict":
            return gym.Dict([(decode(key), from_json(child)) for key, child in data["spaces"]])
        case "Tuple":
            return gym.Tuple([from_json(child) for child in data["spaces"]])
        case "Discrete":
            return gym.Discrete(data["n"], start=data["start"])
        case "MultiBinary":
            return gym.MultiBinary(data["n"])
        case "MultiDiscrete":
            return gym.MultiDiscrete(data["nvec"], start=data["start"], dtype=data["dtype"])
        case "Simplex":
            return Simplex(data["shape"], data["concentration"], data["dtype"])
        case "Other":
            return gym.Space()
        case _:
            return _box_from_json(data)


def _box_from_json(data: Mapping[str, Any]) -> gym.Box:
    shape = data["shape"]
    dtype = data["dtype"]
    # `resize` repeats a bound that was stored as one value.
    low = np.resize(np.array(data["low"], dtype), shape)
    high = np.resize(np.array(data["high"], dtype), shape)
    if "height_axis" in data:
        return ImageBox(low, high, tuple(shape), dtype, data["height_axis"])
    return gym.Box(low, high, shape, dtype)

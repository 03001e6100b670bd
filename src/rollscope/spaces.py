"""Observations and actions between an env's nested values and the flat arrays that the loop stores."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError, EnvError, brief, listing
from rollscope.utils.serialization import decode, encode

MAX_DEPTH = 16
MASK_KEY = "action_mask"
# Float32 holds every whole number up to this one.
FLOAT32_WHOLE = 2**24
FLOAT32_MAX = float(np.finfo(np.float32).max)
# The shortest side that a picture can have.
PICTURE_SIDE = 8
# The column of encoded observations that holds everything but images.
VECTOR = "vector"
Columns = dict[str, np.ndarray]
Path = tuple[Any, ...]
_USE_NUMBERS = "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of these."


class Spaces(NamedTuple):
    """What one agent sees and does."""

    observation: gym.Space
    action: gym.Space


class PictureBox(gym.Box):
    """A Box that is known to be a picture, with its height on `height_axis` and its width on the next axis."""

    def __init__(self, low: float, high: float, shape: tuple[int, ...], dtype: Any, height_axis: int) -> None:
        super().__init__(low, high, shape, dtype)
        self.height_axis = height_axis


def is_numeric(space: Any) -> bool:
    """Say whether a field holds a fixed count of numbers. Any other, such as text, can only be ignored."""
    return isinstance(space, gym.Box | gym.Discrete | gym.MultiDiscrete | gym.MultiBinary)


def as_gymnasium(space: Any, depth: int = 0) -> gym.Space:
    """Return a supported Gymnasium space, given one or its twin from the old `gym`.

    A field of a Dict or Tuple may be of any kind, since `model.inputs` can leave it out.
    """
    if depth > MAX_DEPTH:
        raise ConfigError(f"A space nests more than {MAX_DEPTH} levels deep. Flatten it.")
    if is_numeric(space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Dict" in kinds:
        entries = [(key, as_gymnasium(each, depth + 1)) for key, each in space.spaces.items()]
        return space if isinstance(space, gym.Dict) else gym.Dict(entries)
    if "Tuple" in kinds:
        parts = [as_gymnasium(each, depth + 1) for each in space.spaces]
        return space if isinstance(space, gym.Tuple) else gym.Tuple(parts)
    if "Box" in kinds:
        return gym.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return gym.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        return gym.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return gym.MultiBinary(space.n)
    if depth:
        return space if isinstance(space, gym.Space) else gym.Space()
    raise ConfigError(f"The space {brief(space)} is not supported. {_USE_NUMBERS}")


def leaves(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and space of every field, in the space's order."""
    if isinstance(space, gym.Dict | gym.Tuple):
        for key, each in space.spaces.items() if isinstance(space, gym.Dict) else enumerate(space.spaces):
            yield from leaves(each, (*path, key))
    else:
        yield path, space


def nest(space: gym.Space, fields: Iterator[Any]) -> Any:
    """Arrange values, given in the order of `leaves`, as the space nests them."""
    if isinstance(space, gym.Dict):
        return {key: nest(each, fields) for key, each in space.spaces.items()}
    if isinstance(space, gym.Tuple):
        return tuple(nest(each, fields) for each in space.spaces)
    return next(fields)


def pruned(space: gym.Space, kept: Collection[Path], path: Path = ()) -> gym.Space:
    """Return a space with only the fields at the `kept` paths."""
    if all(each in kept for each, _ in leaves(space, path)):
        return space
    assert isinstance(space, gym.Dict | gym.Tuple)
    parts: list[tuple[Any, gym.Space]] = []
    for key, each in space.spaces.items() if isinstance(space, gym.Dict) else enumerate(space.spaces):
        if any(inner in kept for inner, _ in leaves(each, (*path, key))):
            parts.append((key, pruned(each, kept, (*path, key))))
    return gym.Dict(parts) if isinstance(space, gym.Dict) else gym.Tuple([part for _, part in parts])


def field_name(root: str, path: Path) -> str:
    """Return a field's name as Python would index it: `obs['arm'][0]`."""
    return root + "".join(f"[{key!r}]" for key in path)


def _is_stored_as_bytes(space: gym.Space) -> bool:
    """Say whether a space is a uint8 picture or a stack of them: up to 255, and at least 8x8."""
    if not isinstance(space, gym.Box) or space.dtype != np.uint8 or len(space.shape) < 2:
        return False
    return sorted(space.shape)[-2] >= PICTURE_SIDE and bool(space.high.max() == 255)


def is_image(space: Any) -> bool:
    """Say whether a space is a single uint8 picture, with or without channels."""
    return _is_stored_as_bytes(space) and len(space.shape) <= 3


def needs_float64(space: gym.Space) -> bool:
    """Say whether float32 could lose the differences between a field's values, as it does for a Unix time."""
    if not isinstance(space, gym.Box) or np.can_cast(space.dtype, np.float32) or not space.low.size:
        return False
    reach = max(abs(float(space.low.min())), abs(float(space.high.max())))
    if space.dtype.kind != "f":
        return reach > FLOAT32_WHOLE
    holds_pixels = len(space.shape) >= 2 and reach in (1, 255)
    return not holds_pixels


def choices(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return how many values each entry of a discrete space takes, and the lowest of each."""
    if isinstance(space, gym.Discrete):
        return np.array([space.n]), np.array([space.start])
    if isinstance(space, gym.MultiDiscrete):
        return space.nvec.ravel().astype(np.int64), space.start.ravel().astype(np.int64)
    return np.full(math.prod(space.shape), 2), np.zeros(math.prod(space.shape), np.int64)


@dataclass(frozen=True)
class Field:
    """One leaf of a space, and where it is stored: a slice of the flat vector, or its own column for an image."""

    name: str
    path: Path
    space: Any
    span: slice
    image: bool = False

    def pick(self, value: Any) -> np.ndarray:
        """Return this field of a nested value, checked to be numbers of the right shape."""
        for key in self.path:
            try:
                value = value[key]
            except (KeyError, IndexError, TypeError):
                has = f"has the keys {listing(value)}" if isinstance(value, Mapping) else f"is {brief(value)}"
                raise EnvError(f"{self.name} is missing: what should hold it {has}.") from None
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.empty(0, object)
        if array.dtype.kind not in "biuf":
            raise EnvError(f"{self.name} should be numbers, as in {brief(self.space)}, but is {brief(value)}.")
        if array.shape != self.space.shape:
            if array.size != 1 or math.prod(self.space.shape) != 1:
                raise EnvError(f"{self.name} has shape {array.shape}, but its space declares {self.space.shape}.")
            return array.reshape(self.space.shape)
        return array


def _fields(
    space: gym.Space, root: str, width: Callable[[Any], int], has_own_column: Callable[[Any], bool]
) -> tuple[list[Field], int]:
    """Return the numeric fields of a space, and the size of the vector that they share."""
    fields, size = [], 0
    for path, leaf in leaves(space):
        if is_numeric(leaf):
            image = has_own_column(leaf)
            stop = size if image else size + width(leaf)
            fields.append(Field(field_name(root, path), path, leaf, slice(size, stop), image))
            size = stop
    if not fields:
        raise ConfigError(f"The {root} space {space} is empty of numbers. {_USE_NUMBERS}")
    return fields, size


def is_one_hot(space: gym.Space) -> bool:
    """Say whether a field's values are stored one-hot."""
    return isinstance(space, gym.Discrete | gym.MultiDiscrete)


def flat_width(space: Any) -> int:
    """Return how many numbers a field takes in a vector, with choices one-hot."""
    return int(choices(space)[0].sum()) if is_one_hot(space) else math.prod(space.shape)


def fits_float32(values: np.ndarray) -> np.ndarray:
    """Return which values are finite, and would be as float32."""
    return np.abs(values) <= FLOAT32_MAX


class ObservationCodec:
    """Stores observations as one vector, with discrete fields one-hot, plus a column for each uint8 picture.

    The vector is float32, unless a field needs float64. It has `spare` more entries at its end, which are the
    caller's to fill. The layout depends on the space alone, whatever a network then does with each field.
    """

    def __init__(self, space: gym.Space, spare: int = 0) -> None:
        self.space, self.spare = space, spare
        self.fields, self.size = _fields(space, "obs", flat_width, _is_stored_as_bytes)
        self.dtype = np.float64 if any(needs_float64(field.space) for field in self.fields) else np.float32
        self.width = self.size + spare
        self.images = [field for field in self.fields if field.image]
        self._has_stacks = not all(is_image(field.space) for field in self.images)
        self.has_mask = isinstance(space, gym.Dict) and MASK_KEY in space.spaces
        # The shape of an observation that can be stored as it is, with one assignment.
        self.plain_shape = space.shape if isinstance(space, gym.Box) and len(space.shape) == 1 and not spare else None
        self._choices = {
            f.name: [each.tolist() for each in choices(f.space)] for f in self.fields if is_one_hot(f.space)
        }

    def allocate(self, rows: int) -> Columns:
        """Return columns for `rows` observations."""
        columns: Columns = {field.name: np.empty((rows, *field.space.shape), np.uint8) for field in self.images}
        return {VECTOR: np.zeros((rows, self.width), self.dtype), **columns}

    def write(self, columns: Columns, row: int, obs: Any) -> None:
        """Copy one observation into a row. Finiteness is checked for many rows at once, by `check_finite`."""
        vector = columns[VECTOR][row]
        for field in self.fields:
            value = field.pick(obs)
            if field.image:
                if value.dtype != np.uint8 and not ((value >= 0) & (value <= 255)).all():
                    raise EnvError(f"{field.name} is a uint8 image, but holds NaN or values outside 0..255.")
                columns[field.name][row] = value
            elif field.name in self._choices:
                self._write_one_hot(vector, field, value)
            else:
                vector[field.span] = value.ravel()

    def _write_one_hot(self, vector: np.ndarray, field: Field, value: np.ndarray) -> None:
        vector[field.span] = 0.0
        offset = field.span.start
        for entry, count, start in zip(value.ravel().tolist(), *self._choices[field.name], strict=True):
            if not start <= entry < start + count or entry != int(entry):
                raise EnvError(f"{field.name} is {brief(value.tolist())}, which is outside {field.space}.")
            vector[offset + int(entry) - start] = 1.0
            offset += count

    def check_finite(self, vector: np.ndarray) -> None:
        """Raise if one stored observation holds NaN or infinity, naming the field."""
        for field in self.fields:
            bad = np.flatnonzero(~fits_float32(vector[field.span]))
            if bad.size:
                value = "NaN" if np.isnan(vector[field.span][bad[0]]) else "infinity (or a number beyond float32)"
                raise EnvError(f"{field.name} holds {value} at index {bad[0]}. Observations must be finite.")

    def encode(self, observations: Sequence[Any]) -> Columns:
        """Return checked columns for some observations."""
        columns = self.allocate(len(observations))
        for row, obs in enumerate(observations):
            self.write(columns, row, obs)
        for vector in columns[VECTOR][~fits_float32(columns[VECTOR]).all(axis=1)]:
            self.check_finite(vector)
        return columns

    def decode(self, columns: Columns) -> Any:
        """Return stored observations nested as the space is, each field with a leading axis of rows.

        A field that is not numeric is not stored, and comes back as None.
        """
        decoded = {field.path: self.decode_field(field, columns) for field in self.fields}
        return nest(self.space, (decoded.get(path) for path, _ in leaves(self.space)))

    @staticmethod
    def decode_field(field: Field, columns: Columns) -> np.ndarray:
        """Return one field of stored observations, in its space's shape and dtype."""
        if field.image:
            return columns[field.name]
        values = columns[VECTOR][:, field.span]
        if is_one_hot(field.space):
            counts, starts = choices(field.space)
            parts = np.split(values, np.cumsum(counts)[:-1], axis=1)
            values = np.stack([part.argmax(axis=1) for part in parts], axis=1) + starts
        return values.reshape(len(values), *field.space.shape).astype(field.space.dtype)

    def for_checksum(self, columns: Columns, rows: list[int]) -> Columns:
        """Return some rows as replays sum them: each single picture apart, and all else in one float32 vector.

        Stored runs hold checksums of this layout, so it must not change when the storage does.
        """
        vector = columns[VECTOR][rows, : self.size]
        if self._has_stacks:
            parts = [
                columns[each.name][rows].reshape(len(rows), flat_width(each.space))
                if each.image
                else vector[:, each.span]
                for each in self.fields
                if not is_image(each.space)
            ]
            vector = np.concatenate(parts, axis=1)
        summed = {VECTOR: vector.astype(np.float32, copy=False)}
        for field in self.images:
            if is_image(field.space):
                summed[field.name] = columns[field.name][rows]
        return summed


def _is_bound(limits: np.ndarray) -> np.ndarray:
    # Envs write the largest float to mean "no bound".
    return np.abs(limits) < 1e18


class ActionCodec:
    """Actions as flat rows: *sampled* in the network's units, or *sent* in the env's.

    With `scale`, -1..1 is mapped onto a Box's bounds. With `shift` too, it is moved inside a lone bound.
    """

    def __init__(self, space: gym.Space, *, scale: bool = True, shift: bool = True) -> None:
        for path, leaf in leaves(space):
            if not is_numeric(leaf):
                raise ConfigError(f"{field_name('action', path)} is {brief(leaf)}, not supported. {_USE_NUMBERS}")
        self.space = space
        self.fields, self.size = _fields(space, "action", lambda leaf: math.prod(leaf.shape), lambda leaf: False)
        self.low, self.high = np.empty(self.size), np.empty(self.size)
        self._gain, self._offset = np.ones(self.size), np.zeros(self.size)
        self._whole, self.bounded_box = np.zeros(self.size, bool), np.zeros(self.size, bool)
        counts: list[int] = []
        for field in self.fields:
            if isinstance(field.space, gym.Box):
                self._lay_out_box(field, scale)
                if scale and shift:
                    self._move_inside_lone_bounds(field)
            else:
                sizes, starts = choices(field.space)
                self.low[field.span] = self._offset[field.span] = starts
                self.high[field.span] = starts + sizes - 1
                counts += sizes.tolist()
        self.mask_size = sum(counts)
        self._mask_starts = np.cumsum([0, *counts[:-1]])
        self._plain = isinstance(space, gym.Discrete) and space.start == 0
        self._rounds = bool(self._whole.any())

    def _lay_out_box(self, field: Field, scale: bool) -> None:
        low, high = field.space.low.ravel().astype(float), field.space.high.ravel().astype(float)
        self.low[field.span], self.high[field.span] = low, high
        self._whole[field.span] = field.space.dtype.kind != "f"
        bounded = self.bounded_box[field.span] = scale & _is_bound(low) & _is_bound(high)
        # Whole numbers get half a step more at each end, so that rounding gives each value an equal stretch.
        margin = 0.5 * (field.space.dtype.kind != "f")
        low, high = np.where(bounded, low - margin, -1.0), np.where(bounded, high + margin, 1.0)
        self._gain[field.span], self._offset[field.span] = (high - low) / 2, (high + low) / 2

    def _move_inside_lone_bounds(self, field: Field) -> None:
        """Centre each action that has one bound a unit inside it, unless zero already is."""
        low, high = self.low[field.span], self.high[field.span]
        only_low = _is_bound(low) & ~_is_bound(high) & (low > -1)
        only_high = _is_bound(high) & ~_is_bound(low) & (high < 1)
        moved = only_low | only_high
        bound = np.where(only_low, low, high)[moved]
        # Beside a large bound, a step of 1 would be rounded away.
        resolution = float(np.finfo(field.space.dtype).eps) if field.space.dtype.kind == "f" else 0.0
        unit = np.maximum(1.0, 256 * resolution * np.abs(bound))
        self._gain[field.span][moved] = unit
        self._offset[field.span][moved] = bound + np.where(only_low[moved], unit, -unit)

    def to_sent(self, sampled: np.ndarray) -> np.ndarray:
        """Return a scaled and clipped copy of sampled actions, shape [rows, size]."""
        if self._plain:
            return sampled
        sent = np.minimum(np.maximum(sampled * self._gain + self._offset, self.low), self.high)
        return np.where(self._whole, np.rint(sent), sent) if self._rounds else sent

    def decode(self, sent: np.ndarray) -> Any:
        """Return sent actions nested as the space is, each field with a leading axis of rows."""
        return nest(self.space, (self._decode_field(field, sent) for field in self.fields))

    def split(self, sent: np.ndarray) -> list[Any]:
        """Return one action for `env.step` from each row, in the space's own types, as its `sample` gives them."""
        if self._plain:
            return list(sent[:, 0].astype(self.space.dtype, copy=False))
        columns = [list(self._decode_field(field, sent)) for field in self.fields]
        if not self.fields[0].path:
            return columns[0]
        return [nest(self.space, iter(row)) for row in zip(*columns, strict=True)]

    @staticmethod
    def _decode_field(field: Field, sent: np.ndarray) -> np.ndarray:
        return sent[:, field.span].reshape(len(sent), *field.space.shape).astype(field.space.dtype)

    def flatten(self, action: Any) -> np.ndarray:
        """Return the sent row for an action that a user's function chose. Box fields are clipped to their bounds."""
        row = np.concatenate([field.pick(action).ravel() for field in self.fields], dtype=float)
        clipped = np.minimum(np.maximum(row, self.low), self.high)
        for field in self.fields:
            value = row[field.span]
            exact = isinstance(field.space, gym.Box) or (np.rint(clipped[field.span]) == value).all()
            if not exact or not np.isfinite(value).all():
                raise EnvError(f"{field.name} is {brief(field.pick(action).tolist())}, which is outside {field.space}.")
        return clipped

    def flatten_mask(self, mask: Any) -> np.ndarray:
        """Return a mask as one flag per choice, from a flat array or from one nested as the actions are."""
        flat = self._flat_mask(mask, self.space)
        if flat.size != self.mask_size:
            raise EnvError(
                f"{MASK_KEY} has {flat.size} entries, but {brief(self.space)} has {self.mask_size} choices. "
                "If it is not a mask of legal actions, set model.action_masks to false."
            )
        if flat.dtype.kind not in "biuf" or (flat.dtype.kind == "f" and np.isnan(flat).any()):
            raise EnvError(f"{MASK_KEY} should be 1 for a legal action and 0 for the rest, but is {brief(mask)}.")
        return flat > 0

    def _flat_mask(self, mask: Any, space: Any) -> np.ndarray:
        if isinstance(mask, Mapping) and isinstance(space, gym.Dict):
            parts = [self._flat_mask(mask.get(key), each) for key, each in space.spaces.items()]
        elif mask is None:
            parts = [np.ones(choices(leaf)[0].sum(), bool) for _, leaf in leaves(space) if type(leaf) is not gym.Box]
        elif isinstance(mask, tuple | list) and not all(np.isscalar(each) for each in mask[:1]):
            nested = isinstance(space, gym.Tuple) and len(space) == len(mask)
            parts = [self._flat_mask(each, space[i] if nested else space) for i, each in enumerate(mask)]
        else:
            return np.asarray(mask).ravel()
        return np.concatenate([np.empty(0, bool), *parts])

    def stuck_rows(self, masks: np.ndarray) -> np.ndarray:
        """Return the rows in which some discrete choice has no legal value."""
        return np.flatnonzero(~np.logical_or.reduceat(masks, self._mask_starts, axis=1).all(axis=1))


def signature(spaces: Spaces) -> str:
    """Return text that is equal for spaces that one policy can serve. Bounds on observations do not matter."""
    fields, _ = _fields(spaces.observation, "obs", flat_width, is_image)
    seen = [(field.path, field.space.shape, field.span, field.image) for field in fields]
    return repr((seen, to_json(spaces.action)))


def find_mask(obs: Any, info: Any) -> Any:
    """Return the action mask that came with an observation, or None."""
    for holder in (obs, info):
        if isinstance(holder, Mapping) and holder.get(MASK_KEY) is not None:
            return holder[MASK_KEY]
    return None


def to_json(space: Any) -> dict[str, Any]:
    """Describe a space in strict JSON."""
    if isinstance(space, gym.Dict):
        return {"kind": "Dict", "spaces": [[encode(key), to_json(each)] for key, each in space.spaces.items()]}
    if isinstance(space, gym.Tuple):
        return {"kind": "Tuple", "spaces": [to_json(each) for each in space.spaces]}
    if not is_numeric(space):
        return {"kind": "Other"}
    if isinstance(space, gym.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, gym.MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, gym.MultiDiscrete):
        starts = space.start.tolist()
        return {"kind": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": starts, "dtype": str(space.dtype)}
    low, high = (_bound_to_json(bound) for bound in (space.low, space.high))
    return {"kind": "Box", "shape": list(space.shape), "dtype": str(space.dtype), "low": low, "high": high}


def _bound_to_json(bound: np.ndarray) -> list[Any]:
    flat = bound.ravel()
    values = (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    return [value if math.isfinite(value) else str(value) for value in values]


def from_json(data: Mapping[str, Any]) -> gym.Space:
    """Undo `to_json`."""
    match data["kind"]:
        case "Dict":
            return gym.Dict([(decode(key), from_json(each)) for key, each in data["spaces"]])
        case "Tuple":
            return gym.Tuple([from_json(each) for each in data["spaces"]])
        case "Other":
            return gym.Space()
        case "Discrete":
            return gym.Discrete(data["n"], start=data["start"])
        case "MultiBinary":
            return gym.MultiBinary(data["n"])
        case "MultiDiscrete":
            return gym.MultiDiscrete(data["nvec"], start=data["start"], dtype=data["dtype"])
    low, high = (np.resize(np.array(data[bound], data["dtype"]), data["shape"]) for bound in ("low", "high"))
    return gym.Box(low, high, data["shape"], data["dtype"])

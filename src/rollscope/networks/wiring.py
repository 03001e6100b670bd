"""How a policy meets its spaces. It is found once, from the spaces and settings, and then stored with the weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces as gym

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, brief, suggest
from rollscope.networks.images import Picture, find_height_axis, looks_like_picture, plan_picture, sides
from rollscope.spaces import (
    FLOAT32_WHOLE,
    MASK_KEY,
    Path,
    Spaces,
    field_name,
    flat_width,
    is_image,
    is_numeric,
    is_one_hot,
    leaves,
)

_MOST_FIELDS_SHOWN = 8


@dataclass(frozen=True)
class Feed:
    """How one field reaches the network. `kind` is vector, image, raw or ignore, and only an image has a `picture`."""

    kind: str
    picture: Picture | None = None


@dataclass(frozen=True)
class Wiring:
    """All that was decided about a policy's inputs and actions. A stored policy keeps its own, whatever is set now."""

    # One for each field of the observation space, in the order of `leaves`.
    feeds: tuple[Feed, ...]
    robust_normalizer: bool
    shift_actions: bool

    @property
    def has_pictures(self) -> bool:
        """Whether any field is fed as an image."""
        return any(feed.picture for feed in self.feeds)


def dotted(path: Path) -> str:
    """Return the name by which `model.inputs` knows a field. An observation without fields is `obs`."""
    return ".".join(map(str, path)) if path else "obs"


def _names_of(path: Path) -> list[str]:
    """Return a field's name, and then those of the groups that hold it, innermost first."""
    return [dotted(path), *(dotted(path[:depth]) for depth in range(len(path) - 1, 0, -1))]


def input_names(space: gym.Space) -> list[str]:
    """Return every name that `model.inputs` can use for a space: those of its fields, and of the groups of them."""
    return list(dict.fromkeys(name for path, _ in leaves(space) for name in _names_of(path)))


def refuse_unknown_input(name: str, known: list[str]) -> None:
    """Raise if `model.inputs` names a field that is not among those known."""
    if name not in known:
        raise ConfigError(f"model.inputs names {name!r}, which the observation does not have. {suggest(name, known)}")


def find_wiring(spaces: Spaces, config: ModelConfig) -> Wiring:
    """Decide how each field is fed. Raises ConfigError for a field that cannot be fed as the settings ask."""
    feeds = tuple(_feed(path, space, config) for path, space in leaves(spaces.observation))
    if all(feed.kind == "ignore" for feed in feeds):
        raise ConfigError("model.inputs ignores the whole observation. Leave the policy at least one field.")
    return Wiring(feeds, config.robust_normalizer, config.shift_actions)


def _feed(path: Path, space: Any, config: ModelConfig) -> Feed:
    kind = _asked_kind(path, config) or _found_kind(path, space, config)
    name = field_name("obs", path)
    if kind != "ignore" and not is_numeric(space):
        raise ConfigError(
            f"{name} is {brief(space)}, which a network cannot take. Leave it out with model.inputs, as in "
            f"--model.inputs.{dotted(path)} ignore, or wrap the env to turn it into numbers."
        )
    if kind in ("vector", "raw", "ignore"):
        return Feed(kind)
    if is_one_hot(space) or len(space.shape) < 2:
        raise ConfigError(f"model.inputs feeds {name} as an image, but {brief(space)} has no height and width.")
    box = space if isinstance(space, gym.Box) else gym.Box(0, 1, space.shape, space.dtype)
    stated = {"channels_first": len(box.shape) - 2, "channels_last": max(len(box.shape) - 3, 0)}
    return Feed("image", plan_picture(box, stated.get(kind, find_height_axis(box)), config))


def _asked_kind(path: Path, config: ModelConfig) -> str | None:
    """Return what `model.inputs` says of a field, or of the nearest group that holds it."""
    if not isinstance(config.inputs, dict):
        return config.inputs
    return next((config.inputs[name] for name in _names_of(path) if name in config.inputs), None)


def _found_kind(path: Path, space: Any, config: ModelConfig) -> str:
    if not config.guess_inputs:
        return "image" if is_image(space) else "vector"
    # A uint8 picture that is too thin to convolve is still 0 to 1 for a user's module.
    if MASK_KEY not in path and (looks_like_picture(space) or (config.module is not None and is_image(space))):
        return "image"
    return "raw" if config.module is not None and _may_hold_ids(space) else "vector"


def _may_hold_ids(space: Any) -> bool:
    """Say whether a field is whole numbers within a vocabulary. A count or a time has no such bound."""
    if not isinstance(space, gym.Box) or space.dtype.kind not in "iu" or not space.low.size:
        return False
    return bool(space.low.min() >= -1 and space.high.max() <= FLOAT32_WHOLE)


def describe_inputs(spaces: Spaces, config: ModelConfig) -> str:
    """Return one line that says how a new policy would feed each field. Raises ConfigError if it could not."""
    return describe_wiring(spaces, find_wiring(spaces, config))


def describe_wiring(spaces: Spaces, wiring: Wiring) -> str:
    """Return a line such as `camera: image 84x84 with 3 channels; speed: vector of 2; mission: ignored`."""
    phrases = list(_phrases(spaces.observation, wiring))
    if len(phrases) > _MOST_FIELDS_SHOWN:
        # Plain vectors are the least surprising, so they are the ones to leave out.
        others = [phrase for phrase, feed in zip(phrases, wiring.feeds, strict=True) if feed.kind != "vector"]
        vectors = len(phrases) - len(others)
        phrases = [*others, f"{vectors} fields: vector"] if vectors else others
    return "; ".join(phrases)


def _phrases(space: gym.Space, wiring: Wiring) -> Iterator[str]:
    for (path, leaf), feed in zip(leaves(space), wiring.feeds, strict=True):
        if feed.picture:
            channels, height, width = sides(leaf.shape, feed.picture.height_axis)
            how = f"image {height}x{width} with {channels} {'channel' if channels == 1 else 'channels'}"
        elif feed.kind == "vector":
            how = f"{'one-hot ' if is_one_hot(leaf) else ''}vector of {flat_width(leaf):,}"
        else:
            how = "raw" if feed.kind == "raw" else "ignored"
        yield f"{dotted(path)}: {how}"

"""How each field of an observation is fed to a network.

This is decided once, from the spaces and the settings, and is then stored with the weights. So a saved policy goes on
being fed as it was trained, whatever a new one would get.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, brief, suggest
from rollscope.networks.images import ImagePlan, find_height_axis, image_size, looks_like_image, plan_image
from rollscope.spaces import (
    FLOAT32_WHOLE,
    MASK_KEY,
    Path,
    Spaces,
    field_name,
    flat_width,
    from_json,
    is_image,
    is_numeric,
    is_one_hot,
    leaves,
    to_json,
)

_MAX_FIELDS_DESCRIBED = 8


@dataclass(frozen=True)
class Feed:
    """How one field reaches the network. Checkpoints store these fields by name."""

    kind: str
    """One of vector, image, raw and ignore."""
    picture: ImagePlan | None = None
    """How it is read, if it is an image."""


@dataclass(frozen=True)
class CriticWiring:
    """The inputs of a central critic. Checkpoints store these fields by name."""

    feeds: tuple[Feed, ...]
    """One for each field of the observation, and then for each of the global state."""
    state_space: dict[str, Any] | None
    """As `to_json` gives it. None if the critic reads no state, or the env has yet to show one."""


@dataclass(frozen=True)
class Wiring:
    """All that was decided about a policy's inputs and actions. Checkpoints store these fields by name."""

    feeds: tuple[Feed, ...]
    """One for each field of the observation space, in the order of `leaves`."""
    robust_normalizer: bool
    shift_actions: bool
    critic: CriticWiring | None = None

    @property
    def has_images(self) -> bool:
        """Whether any field is fed as an image."""
        return any(feed.picture for feed in self.feeds)


# The names that `model.inputs` uses.


def _input_name(path: Path) -> str:
    """Return a field's name, such as `arm.1`. An observation without fields is `obs`."""
    if not path:
        return "obs"
    return ".".join(str(key) for key in path)


def _own_and_group_names(path: Path) -> list[str]:
    """Return a field's name, and then those of the groups that hold it, innermost first."""
    names = [_input_name(path)]
    for depth in reversed(range(1, len(path))):
        names.append(_input_name(path[:depth]))
    return names


def input_names(space: gym.Space) -> list[str]:
    """Return every name that `model.inputs` can use for a space: those of its fields, and of the groups of them."""
    names = []
    for path, _ in leaves(space):
        names += _own_and_group_names(path)
    return list(dict.fromkeys(names))


def refuse_unknown_input(name: str, known: list[str]) -> None:
    """Raise ConfigError if `model.inputs` names a field that is not among those known."""
    if name not in known:
        raise ConfigError(f"model.inputs names {name!r}, which the observation does not have. {suggest(name, known)}")


# Deciding.


def find_wiring(spaces: Spaces, config: ModelConfig) -> Wiring:
    """Decide how each field is fed. Raises ConfigError for a field that cannot be fed as the settings ask."""
    feeds = tuple(_find_feed(path, space, config) for path, space in leaves(spaces.observation))
    if all(feed.kind == "ignore" for feed in feeds):
        raise ConfigError("model.inputs ignores the whole observation. Leave the policy at least one field.")
    return Wiring(feeds, config.robust_normalizer, config.shift_actions)


def find_critic_wiring(spaces: Spaces, config: ModelConfig, state_space: gym.Space | None) -> Wiring:
    """Decide how each field is fed to a policy, and to its central critic."""
    hidden_paths = critic_only_paths(spaces.observation, config)
    fields = list(leaves(spaces.observation))
    feeds = [Feed("ignore") if path in hidden_paths else _find_feed(path, space, config) for path, space in fields]
    if all(feed.kind == "ignore" for feed in feeds):
        raise ConfigError("model.critic and model.inputs leave the policy nothing to see. Leave it at least one field.")

    # The critic is always a built-in network.
    built_in = config.replace(module=None)
    critic_feeds = [_find_feed(path, space, built_in) for path, space in fields]
    for path, space in leaves(state_space) if state_space is not None else ():
        critic_feeds.append(
            _find_feed(path, space, built_in.replace(inputs=None)) if is_numeric(space) else Feed("ignore")
        )
    critic = CriticWiring(tuple(critic_feeds), None if state_space is None else to_json(state_space))
    return Wiring(tuple(feeds), config.robust_normalizer, config.shift_actions, critic)


def critic_only_paths(space: gym.Space, config: ModelConfig) -> list[Path]:
    """Return the fields that `model.critic` keeps from the policy. Raises ConfigError if it names others."""
    if isinstance(config.critic, str):
        return []
    known = input_names(space)
    for name in config.critic:
        if name not in known:
            hint = suggest(name, [*known, "own", "state"])
            raise ConfigError(f"model.critic names {name!r}, which the observation does not have. {hint}")
    paths = [path for path, _ in leaves(space) if not set(config.critic).isdisjoint(_own_and_group_names(path))]
    if (MASK_KEY,) in paths:
        raise ConfigError(f"model.critic names {MASK_KEY}, which acting needs. Leave it out.")
    return paths


def _find_feed(path: Path, space: gym.Space, config: ModelConfig) -> Feed:
    kind = _kind_from_settings(path, config) or _kind_from_space(path, space, config)
    if kind == "ignore":
        return Feed(kind)

    name = field_name("obs", path)
    if not is_numeric(space):
        raise ConfigError(
            f"{name} is {brief(space)}, which a network cannot take. Leave it out with model.inputs, as in "
            f"--model.inputs.{_input_name(path)} ignore, or wrap the env to turn it into numbers."
        )
    if kind in ("vector", "raw"):
        return Feed(kind)

    shape = space.shape or ()
    if is_one_hot(space) or len(shape) < 2:
        raise ConfigError(f"model.inputs feeds {name} as an image, but {brief(space)} has no height and width.")
    # What is not a Box by now is a MultiBinary.
    box = space if isinstance(space, gym.Box) else gym.Box(0, 1, shape, np.int8)
    return Feed("image", plan_image(box, _height_axis(box, kind), config))


def _height_axis(box: gym.Box, kind: str) -> int:
    if kind == "channels_first":
        return len(box.shape) - 2
    if kind == "channels_last":
        return max(len(box.shape) - 3, 0)
    return find_height_axis(box)


def _kind_from_settings(path: Path, config: ModelConfig) -> str | None:
    """Return what `model.inputs` says of a field, or of the nearest group that holds it."""
    if not isinstance(config.inputs, dict):
        return config.inputs
    for name in _own_and_group_names(path):
        if name in config.inputs:
            return config.inputs[name]
    return None


def _kind_from_space(path: Path, space: gym.Space, config: ModelConfig) -> str:
    if not config.guess_inputs:
        return "image" if is_image(space) else "vector"

    has_user_module = config.module is not None
    if MASK_KEY not in path:
        if looks_like_image(space):
            return "image"
        # A uint8 image that is too thin to convolve is still scaled to 0..1 for a user's module.
        if has_user_module and is_image(space):
            return "image"
    if has_user_module and _may_hold_ids(space):
        return "raw"
    return "vector"


def _may_hold_ids(space: gym.Space) -> bool:
    """Say whether a field is whole numbers within a vocabulary. A count or a time has no such bound."""
    if not isinstance(space, gym.Box) or not np.issubdtype(space.dtype, np.integer) or not space.low.size:
        return False
    return bool(space.low.min() >= -1 and space.high.max() <= FLOAT32_WHOLE)


# Describing.


def describe_inputs(spaces: Spaces, config: ModelConfig) -> str:
    """Return one line that says how a new policy would feed each field. Raises ConfigError if it could not."""
    wiring = find_wiring(spaces, config) if config.critic == "own" else find_critic_wiring(spaces, config, None)
    return describe_wiring(spaces, wiring)


def describe_wiring(spaces: Spaces, wiring: Wiring) -> str:
    """Return a line such as `camera: image 84x84 with 3 channels; speed: vector of 2; mission: ignored`."""
    is_too_long = len(wiring.feeds) > _MAX_FIELDS_DESCRIBED
    phrases = []
    vectors_left_out = 0
    critic_feeds = wiring.critic.feeds if wiring.critic else wiring.feeds
    for (path, space), feed, critic_feed in zip(leaves(spaces.observation), wiring.feeds, critic_feeds, strict=False):
        # Plain vectors are the least surprising, so they are the ones to leave out.
        if is_too_long and feed.kind == "vector":
            vectors_left_out += 1
        elif feed.kind == "ignore" and critic_feed.kind != "ignore":
            phrases.append(f"{_input_name(path)}: {_describe_feed(space, critic_feed)}, for the value only")
        else:
            phrases.append(f"{_input_name(path)}: {_describe_feed(space, feed)}")
    if vectors_left_out:
        phrases.append(f"{vectors_left_out} fields: vector")
    if wiring.critic and wiring.critic.state_space:
        state_fields = leaves(from_json(wiring.critic.state_space))
        numbers = sum(flat_width(space) for _, space in state_fields if is_numeric(space))
        phrases.append(f"global state: {numbers:,} numbers, for the value only")
    return "; ".join(phrases)


def _describe_feed(space: gym.Space, feed: Feed) -> str:
    if feed.picture:
        size = image_size(space.shape or (), feed.picture.height_axis)
        noun = "channel" if size.channels == 1 else "channels"
        return f"image {size.height}x{size.width} with {size.channels} {noun}"
    if feed.kind == "vector":
        noun = "one-hot vector" if is_one_hot(space) else "vector"
        return f"{noun} of {flat_width(space):,}"
    if feed.kind == "raw":
        return "raw"
    return "ignored"

"""One policy's entry in a checkpoint's JSON, in every released format."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from rollscope import spaces
from rollscope.config import ModelConfig
from rollscope.config.encoding import encode_section
from rollscope.networks.base import Arrays
from rollscope.networks.images import LARGE_FILTERS, LARGE_SIDE, SMALL_FILTERS, Convolution, ImagePlan, image_size
from rollscope.networks.wiring import CriticWiring, Feed, Wiring
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.policies.network import PolicySnapshot

# A policy of format 1 keeps that format's wiring, whatever these `model` settings say.
NOT_IN_FORMAT_1 = ("guess_inputs", "robust_normalizer", "shift_actions")


def describe(snapshot: PolicySnapshot) -> dict[str, Any]:
    """Return everything about a policy but its weights, as strict JSON."""
    return {
        "kind": snapshot.kind,
        "observation_space": spaces.to_json(snapshot.spaces.observation),
        "action_space": spaces.to_json(snapshot.spaces.action),
        "model": encode_section(snapshot.config),
        "seed": snapshot.seed,
        "wiring": dataclasses.asdict(snapshot.wiring),
    }


def read(entry: Mapping[str, Any], model: ModelConfig, weights: Arrays, version: int) -> PolicySnapshot:
    """Return the policy of an entry that was written in format `version`, with the `model` settings to build it by."""
    both = spaces.Spaces(spaces.from_json(entry["observation_space"]), spaces.from_json(entry["action_space"]))
    wiring = _format_1_wiring(both, model) if version == 1 else _read_wiring(entry["wiring"])
    # Format 1 had one kind of policy, and did not name it.
    kind = entry.get("kind", ActorCriticPolicy.kind)
    return PolicySnapshot(kind, both, model, weights, entry["seed"], wiring)


def _read_wiring(data: Mapping[str, Any]) -> Wiring:
    critic = data.get("critic")
    if critic is not None:
        critic = CriticWiring(_read_feeds(critic["feeds"]), critic["state_space"])
    return Wiring(_read_feeds(data["feeds"]), data["robust_normalizer"], data["shift_actions"], critic)


def _read_feeds(data: Sequence[Mapping[str, Any]]) -> tuple[Feed, ...]:
    feeds = []
    for feed in data:
        picture = feed["picture"]
        if picture is not None:
            convolutions = tuple(Convolution(*layer) for layer in picture["convolutions"])
            picture = ImagePlan(**{**picture, "convolutions": convolutions})
        feeds.append(Feed(feed["kind"], picture))
    return tuple(feeds)


def _format_1_wiring(both: spaces.Spaces, model: ModelConfig) -> Wiring:
    """Format 1 stored no wiring, since it had one rule for all policies."""
    feeds = [
        Feed("image", _format_1_picture(leaf.shape, model)) if spaces.is_image(leaf) else Feed("vector")
        for _, leaf in spaces.leaves(both.observation)
    ]
    return Wiring(tuple(feeds), robust_normalizer=False, shift_actions=False)


def _format_1_picture(shape: tuple[int, ...], model: ModelConfig) -> ImagePlan:
    """The shorter end was the channels, and no convolution was padded."""
    height_axis = 1 if len(shape) == 3 and shape[2] > shape[0] else 0
    large = min(image_size(shape, height_axis)[1:]) >= LARGE_SIDE
    filters = model.conv or (LARGE_FILTERS if large else SMALL_FILTERS)
    convolutions = tuple(Convolution(*layer) for layer in filters)
    return ImagePlan(
        height_axis, 0.0, 255.0, stretched=False, convolutions=convolutions, features=512 if large else 128
    )

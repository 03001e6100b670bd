"""One policy's entry in a checkpoint's JSON, in every released format."""

from collections.abc import Mapping
from typing import Any

from rollscope import spaces
from rollscope.config import ModelConfig
from rollscope.config.encoding import encode_section
from rollscope.networks.base import Arrays
from rollscope.policies import Snapshot


def describe(snapshot: Snapshot) -> dict[str, Any]:
    """Return everything about a policy but its weights, as strict JSON."""
    return {
        "observation_space": spaces.to_json(snapshot.spaces.observation),
        "action_space": spaces.to_json(snapshot.spaces.action),
        "model": encode_section(snapshot.config),
        "seed": snapshot.seed,
    }


def read(entry: Mapping[str, Any], model: ModelConfig, weights: Arrays, version: int) -> Snapshot:
    """Return the policy of an entry that was written in format `version`, with the `model` settings to build it by."""
    both = spaces.Spaces(spaces.from_json(entry["observation_space"]), spaces.from_json(entry["action_space"]))
    return Snapshot(both, model, weights, entry["seed"])

"""What a checkpoint keeps of the connectors, so that a program without the config's connector function can run them."""

from collections.abc import Mapping
from typing import Any

from rollscope.errors import CheckpointError, brief
from rollscope.rllib.config.serialization import describe_settings, recall_settings, remember_code
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.connectors.base import ConnectorV2
from rollscope.rllib.connectors.chain import Chain, EnvSpaces
from rollscope.rllib.connectors.planning import chain_of
from rollscope.rllib.models.connectors import FlattenObservations
from rollscope.spaces import from_json, to_json
from rollscope.utils.serialization import CodeFinder

_PIECES = "connector_pieces"


def describe(translated: TranslatedConfig) -> dict[str, Any]:
    """Return, as strict JSON, each piece's class and arguments, the env's spaces, and what each module takes."""
    own_modules = {name: each for name, each in translated.policy_configs.items() if each.module is not None}
    described: dict[str, Any] = {
        "is_known": translated.config.env is not None,
        "own_modules": {name: {"flattens": each.flattens} for name, each in own_modules.items()},
    }
    chain = chain_of(translated.maker)
    if chain is not None:
        pieces = {_PIECES: [(type(piece), *piece.get_ctor_args_and_kwargs()) for piece in chain.pieces]}
        remember_code(pieces)
        described["pieces"] = describe_settings(pieces)
        spaces = chain.env_spaces
        described["env_spaces"] = [to_json(spaces.observation), to_json(spaces.action), spaces.by_agent]
    return described


def exist(described: Mapping[str, Any]) -> bool:
    """Say whether `describe` was given connectors that change observations."""
    return "pieces" in described


def recall_chain(described: Mapping[str, Any], finder: CodeFinder) -> Chain | None:
    """Return new connectors like those that `describe` was given, or None if none changed the observations."""
    if not described.get("is_known", True):
        raise CheckpointError(
            "This checkpoint was saved by an algorithm with no env, so its connectors are unknown. Load them from a "
            "checkpoint that training saved."
        )
    if not exist(described):
        return None
    found, lost = recall_settings(described["pieces"], lambda setting: finder)
    if lost:
        raise CheckpointError(
            f"The checkpoint's connectors use {lost[_PIECES]}, which this program lacks. Define it before loading, or "
            "have the connector's get_ctor_args_and_kwargs return plain values."
        )
    observation, action, by_agent = described["env_spaces"]
    pieces = [_rebuilt(*call) for call in found[_PIECES]]
    return Chain(pieces, EnvSpaces(from_json(observation), from_json(action), by_agent))


def _rebuilt(kind: Any, args: Any, kwargs: Any) -> Any:
    # The checkpoint may be a stranger's, so it must not get to call any function that it names.
    if not (isinstance(kind, type) and issubclass(kind, ConnectorV2 | FlattenObservations)):
        raise CheckpointError(f"The checkpoint's connectors name {brief(kind)}, which is no connector class.")
    return kind(*args, **kwargs)

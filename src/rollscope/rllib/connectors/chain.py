"""The connectors that change one env's observations, in their order."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from gymnasium import spaces as gym

from rollscope.envs.adapters.agent_spaces import entries_of
from rollscope.envs.adapters.base import ANY_AGENT, SOLE_AGENT, Adapter
from rollscope.errors import ConfigError, listing
from rollscope.rllib.connectors.base import ConnectorV2, MultiAgentObservationPreprocessor
from rollscope.rllib.connectors.pieces import EachAgent, Flattening, FrameStackingEnvToModule, FrameStackingLearner
from rollscope.rllib.data.built_episode import refuse_connector_edit
from rollscope.rllib.data.overrides import is_overridden
from rollscope.rllib.data.unsupported import describe, refuse
from rollscope.rllib.models.connectors import FlattenObservations, MeanStdFilter
from rollscope.spaces import Spaces, as_gymnasium


class EnvSpaces(NamedTuple):
    """An env's spaces as connectors see them."""

    observation: Any
    action: Any
    by_agent: bool
    """Whether both are Dicts with an entry for each agent. Otherwise all agents share them."""

    @classmethod
    def of(cls, adapter: Adapter) -> "EnvSpaces":
        """Return the spaces of an env that has not been reset."""
        declared = adapter.declared_spaces()
        if not adapter.multi_agent:
            return cls(*adapter.spaces(SOLE_AGENT), by_agent=False)
        if ANY_AGENT in declared:
            return cls(*declared[ANY_AGENT], by_agent=False)
        agents: list[Any] = list(declared or entries_of(getattr(adapter.env, "action_space", None)))
        if not agents:
            raise ConfigError("Connectors need each agent's spaces before the first reset. Set possible_agents.")
        observation = gym.Dict([(agent, adapter.spaces(agent).observation) for agent in agents])
        action = gym.Dict([(agent, adapter.spaces(agent).action) for agent in agents])
        return cls(observation, action, by_agent=True)

    def of_agent(self, agent: Hashable) -> Spaces:
        """Return one agent's spaces."""
        if not self.by_agent:
            return Spaces(self.observation, self.action)
        if agent not in self.observation.spaces:
            known = listing(self.observation.spaces)
            raise ConfigError(f"The connectors give no space for agent {agent!r}. They give spaces for: {known}.")
        return Spaces(self.observation[agent], self.action[agent])


def changing_pieces(pieces: Sequence[Any]) -> list[Any]:
    """Return the pieces that must run on each observation, and refuse those that cannot be followed.

    The others come last, and are part of the policy: it flattens and standardises its own observations.
    """
    changing = list(pieces)
    while changing and _is_left_to_the_policy(changing[-1]):
        changing.pop()
    for piece in changing:
        _check(piece)
    for piece, following in itertools.pairwise(changing):
        if isinstance(piece, FrameStackingEnvToModule):
            refuse(f"{type(following).__name__} after FrameStackingEnvToModule", "Put the frame stacking after it.")
    return changing


def _is_left_to_the_policy(piece: Any) -> bool:
    return type(piece) is MeanStdFilter or (type(piece) is FlattenObservations and not piece.keys_to_remove)


def _check(piece: Any) -> None:
    name = describe(type(piece))
    if type(piece) is FlattenObservations:
        return
    if type(piece) is MeanStdFilter:
        refuse("MeanStdFilter before a connector that changes observations", "Put it last: the policy applies it.")
    if not isinstance(piece, ConnectorV2) or isinstance(piece, FrameStackingLearner):
        refuse(f"the connector {name}", "Derive it from SingleAgentObservationPreprocessor, or use an env wrapper.")
    if isinstance(piece, FrameStackingEnvToModule) and is_overridden(piece, "__call__"):
        refuse_connector_edit(f"writes to the batch ({name})")
    if is_overridden(piece, "get_state"):
        refuse(
            f"a connector with state to share and save ({name}.get_state)",
            "Use MeanStdFilter for running statistics. Without get_state, each worker keeps its own state, unsaved.",
        )


class Chain:
    """Runs what `changing_pieces` returned.

    Attributes:
        pieces: Those pieces.
        env_spaces: The spaces before them.
        spaces: The spaces after them.
        steps_back: How many earlier steps RLlib's own pieces read.
    """

    def __init__(self, pieces: Sequence[Any], env_spaces: EnvSpaces) -> None:
        self.pieces = list(pieces)
        self.env_spaces = env_spaces
        connectors = [Flattening(piece) if type(piece) is FlattenObservations else piece for piece in pieces]
        self.spaces = env_spaces
        for connector in connectors:
            self.spaces = _spaces_after(connector, self.spaces)
        self.steps_back = max(each.steps_back if isinstance(each, EachAgent) else 0 for each in connectors)
        self._stacking = connectors.pop() if isinstance(connectors[-1], FrameStackingEnvToModule) else None
        self._connectors = connectors

    def run(self, episodes: Sequence[Any], **arguments: Any) -> None:
        """Replace the latest observations of some episodes. Each connector also gets `arguments`."""
        for connector in self._connectors:
            batch: dict[str, Any] = {}
            returned = connector(batch=batch, episodes=episodes, **arguments)
            if batch or returned:
                refuse_connector_edit(f"writes to the batch ({type(connector).__name__})")

    def latest_observation(self, episode: Any) -> Any:
        """Return what the policy sees of a single-agent episode, after `run`."""
        return episode.get_observations(-1) if self._stacking is None else self._stacking.stack(episode)


def _spaces_after(connector: ConnectorV2, spaces: EnvSpaces) -> EnvSpaces:
    """Tell a connector its input spaces, and return its output spaces."""
    name = type(connector).__name__
    if isinstance(connector, EachAgent):
        connector.multi_agent = spaces.by_agent
    if isinstance(connector, MultiAgentObservationPreprocessor) and not spaces.by_agent:
        raise ConfigError(f"{name} needs a multi-agent env that lists its possible_agents.")
    connector.input_action_space = spaces.action
    connector.input_observation_space = spaces.observation
    if connector.action_space is not None and connector.action_space != spaces.action:
        refuse_connector_edit(f"changes the action space ({name})")

    observation = connector.observation_space
    if observation is None:
        raise ConfigError(f"{name}.recompute_output_observation_space should return a space, but returned None.")
    if isinstance(observation, dict):
        observation = gym.Dict(list(observation.items()))
    observation = as_gymnasium(observation)
    if spaces.by_agent and entries_of(observation).keys().isdisjoint(spaces.action.spaces):
        # It has answered with the space that all agents share.
        observation = gym.Dict([(agent, observation) for agent in spaces.action.spaces])
    return spaces._replace(observation=observation)

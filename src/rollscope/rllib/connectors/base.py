"""The classes that a program's own connectors derive from."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from rollscope.rllib.data.built_episode import refuse_connector_edit
from rollscope.rllib.data.multi_agent_episode import MultiAgentEpisode
from rollscope.rllib.data.unsupported import Partial, refuse


class ConnectorV2(Partial):
    """A step between the env and the module. Here it may replace the latest observation of each episode.

    A subclass implements `__call__`, and `recompute_output_observation_space` if the observations leave their space.
    """

    # Defaults for a subclass whose constructor does not call this one's.
    _input_observation_space: Any = None
    _input_action_space: Any = None
    _observation_space: Any = None
    _action_space: Any = None
    _constructor_call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        connector = super().__new__(cls)
        connector._constructor_call = args, kwargs
        return connector

    def __init__(self, input_observation_space: Any = None, input_action_space: Any = None, **kwargs: Any) -> None:
        self.input_action_space = input_action_space
        self.input_observation_space = input_observation_space

    @abc.abstractmethod
    def __call__(self, *, rl_module: Any, batch: Any, episodes: Sequence[Any], **kwargs: Any) -> Any:
        """Replace the latest observation of each episode, and return `batch` as it came."""

    def recompute_output_observation_space(self, input_observation_space: Any, input_action_space: Any) -> Any:
        """Return the space of the observations that this gives. With many agents, spaces are Dicts by agent."""
        return self.recompute_observation_space_from_input_spaces()

    def recompute_observation_space_from_input_spaces(self) -> Any:
        """Return the same, from `input_observation_space`. Subclasses for earlier releases override this."""
        return self.input_observation_space

    def recompute_output_action_space(self, input_observation_space: Any, input_action_space: Any) -> Any:
        """Return the action space, which must stay as it is."""
        return input_action_space

    @property
    def input_observation_space(self) -> Any:
        """The space of the observations that this gets. Assigning it recomputes `observation_space`."""
        return self._input_observation_space

    @input_observation_space.setter
    def input_observation_space(self, space: Any) -> None:
        self._input_observation_space = space
        if space is not None:
            self._observation_space = self.recompute_output_observation_space(space, self.input_action_space)

    @property
    def input_action_space(self) -> Any:
        """The env's action space. Assigning it recomputes `action_space`."""
        return self._input_action_space

    @input_action_space.setter
    def input_action_space(self, space: Any) -> None:
        self._input_action_space = space
        if space is not None:
            self._action_space = self.recompute_output_action_space(self.input_observation_space, space)

    @property
    def observation_space(self) -> Any:
        """The space of the observations that this gives."""
        return self._observation_space

    @property
    def action_space(self) -> Any:
        """The action space after this connector."""
        return self._action_space

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments with which a checkpoint makes this connector again."""
        return self._constructor_call

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return nothing. A connector that has state to share and save is refused."""
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take what `get_state` returned."""

    def reset_state(self) -> None:
        """Do nothing, as there is no state."""

    @staticmethod
    def single_agent_episode_iterator(
        episodes: Sequence[Any], agents_that_stepped_only: bool = True, zip_with_batch_column: Any = None
    ) -> Iterator[Any]:
        """Yield each single-agent episode, and from a multi-agent one those of its agents."""
        if zip_with_batch_column is not None:
            refuse("single_agent_episode_iterator(zip_with_batch_column=...)", "Read the episodes' own getters.")
        for episode in episodes:
            if not isinstance(episode, MultiAgentEpisode):
                yield episode
                continue
            stepped = episode.get_agents_that_stepped()
            for agent, own_episode in episode.agent_episodes.items():
                if agent in stepped or not agents_that_stepped_only:
                    yield own_episode

    @staticmethod
    def add_batch_item(*args: Any, **kwargs: Any) -> None:
        """Refuse, as there is no batch to add to."""
        refuse_connector_edit("writes to the batch")

    add_n_batch_items = add_batch_item
    foreach_batch_item_change_in_place = add_batch_item


class SingleAgentObservationPreprocessor(ConnectorV2):
    """Replaces each agent's observation with what `preprocess` returns for it."""

    @abc.abstractmethod
    def preprocess(self, observation: Any, episode: Any) -> Any:
        """Return the new observation. In `episode`, the earlier ones have been replaced already."""

    def __call__(self, *, rl_module: Any, batch: Any, episodes: Sequence[Any], **kwargs: Any) -> Any:
        for episode in self.single_agent_episode_iterator(episodes):
            observation = self.preprocess(observation=episode.get_observations(-1), episode=episode)
            episode.set_observations(new_data=observation, at_indices=-1)
        return batch


class MultiAgentObservationPreprocessor(ConnectorV2):
    """Replaces the observations of one env step with what `preprocess` returns for them all."""

    @abc.abstractmethod
    def preprocess(self, observations: dict[Any, Any], episode: Any) -> Mapping[Any, Any]:
        """Return the new observations by agent. An agent that is left out keeps its own."""

    def __call__(self, *, rl_module: Any, batch: Any, episodes: Sequence[Any], **kwargs: Any) -> Any:
        for episode in episodes:
            observations = self.preprocess(observations=episode.get_observations(-1), episode=episode)
            for agent, observation in observations.items():
                episode.agent_episodes[agent].set_observations(new_data=observation, at_indices=-1)
        return batch
